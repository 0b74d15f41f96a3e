"""Warnings about a job's data, and refusing to score a model on videos whose labels it has learned from."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, first_few, warning
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.domains import kind_of
from vda_dist.data.footage import Footage
from vda_dist.data.inputs import DataInput

_MIN_CLASS_SIZE = 5  # A class with fewer videos is warned of, as is one with under a twentieth of the median class's.
_SCORED_ROLES = ("test", "validation")


def review_class_map(data: dict[str, DataInput], listen: Listener) -> None:
    """Warn of a mapped label that no video has, as a misspelt one would otherwise just be dropped."""
    class_map = data["source"].class_map if "source" in data else None
    seen = set().union(*(given.labels for given in data.values()))
    renamed = [label for label, name in class_map.pairs if label != name] if class_map else []
    unseen = [label for label in renamed if label not in seen]
    if unseen and seen & set(renamed):
        listen(warning(f"classes has labels that no video has: {first_few(unseen)}."))


def review_sources(sources: Sequence[Dataset], classes: Sequence[str], listen: Listener) -> None:
    """Refuse a class that has no readable source video, and warn of classes that have very few."""
    counts = Counter[str]()
    for source in sources:
        for batch in source.batches("label"):
            counts.update(batch["label"].to_pylist())
    empty = [name for name in classes if not counts[name]]
    if empty:
        raise UserError(f"source: no video of the class '{empty[0]}' can be read. Replace its files, or remove it.")
    enough = max(_MIN_CLASS_SIZE, np.median(list(counts.values())) / 20)
    few = [f"{name} ({counts[name]})" for name in classes if counts[name] < enough]
    if few:
        listen(warning(f"the source has very few videos of {first_few(few)}. Expect these classes to be missed."))


def review_overlaps(datasets: dict[str, Dataset], learned_before: Footage | None, listen: Listener) -> None:
    """Check whether the test and validation videos are also used for training or for choosing a trial.

    An overlap with labelled target videos is refused, and any other is warned of. `learned_before` are the labelled
    target videos that the model of `init` has learned from.
    """
    footage = cache(lambda role: Footage.of(datasets[role], listen))

    def overlapping(scored: str, seen: Footage) -> list[str]:
        """Return the paths of the videos of the role `scored` that overlap `seen`."""
        return list(datasets[scored].table("path")["path"].filter(footage(scored).among(seen)).to_pylist())

    for scored in (role for role in _SCORED_ROLES if role in datasets):
        paths = overlapping(scored, learned_before) if learned_before else []
        if paths:
            raise _trained_on(paths, scored, "the target_labels that init has learned from")
        for seen in datasets:
            kind = kind_of(seen)
            if kind not in ("source", "target_labels") and (seen, scored) != ("validation", "test"):
                continue
            paths = overlapping(scored, footage(seen))
            if paths and kind == "target_labels":
                raise _trained_on(paths, scored, "target_labels")
            if paths:
                overlap = f"{len(paths)} {scored} videos are also in the {kind}, or overlap one that is"
                listen(warning(f"{overlap}, which flatters the score: {first_few(paths)}."))


def _trained_on(names: list[str], scored: str, where: str) -> UserError:
    return UserError(
        f"{scored}: {len(names)} of its videos are also in {where}, or overlap one that is: {first_few(names)}. "
        f"A model cannot be scored on what it has learned from. Take them out of {scored}."
    )
