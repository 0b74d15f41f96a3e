"""Labelled videos of the target domain: those of `target_labels`, `validation`, `test` and `vda evaluate`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.hashing import digest
from vda_dist.core.skipped import Skipped
from vda_dist.data.footage import Footage
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import Listing, Selection
from vda_dist.data.sources.tables import loosely

NONE_OF_THESE = "none of these"  # The label of a video that shows none of the classes


def find_labelled(
    key: str,
    path: str,
    packing: Packing,
    selection: Selection,
    classes: Sequence[str],
    open_set: bool = False,
    how: str | None = None,
) -> DataInput:
    """Find videos that are each labelled with one of `classes`, or as "none of these".

    The rows of a list that have no label yet are left out. With `open_set`, other classes are allowed too. `how` is
    what a user types to ask for an open set.
    """
    class_map = selection.classes
    if class_map and NONE_OF_THESE not in class_map.classes:
        rest = None if key == "target_labels" else class_map.rest  # A misspelt label must not be learned as background.
        pairs = (*class_map.pairs, (NONE_OF_THESE, NONE_OF_THESE))
        selection = replace(selection, classes=ClassMap(pairs, rest=rest))
    videos = DataInput.find(key, path, packing, selection, open_set)
    if isinstance(videos.content, Listing):
        listing = videos.content
        if selection.video_list or listing.root != videos.location:
            answered = [entry for entry in listing.entries if entry.label is not None]
            if not answered:
                raise UserError(f"{key}: no video of {videos.location} has a label yet. Fill in the label column.")
            videos = replace(videos, unanswered=len(listing.entries) - len(answered))
            listing = replace(listing, entries=answered)
        videos = replace(videos, content=_with_one_spelling(listing, classes))
    videos.require_labels([*classes, NONE_OF_THESE], open_set, how)
    if key != "target_labels" and not set(videos.content.classes) & set(classes):
        raise UserError(f"{key}: {videos.location} has none of the source's classes. They are matched by name.")
    return videos


def _with_one_spelling(listing: Listing, classes: Sequence[str]) -> Listing:
    """Respell variants of "none of these", to which a spreadsheet may have given a capital."""
    variants = {name for name in listing.classes if loosely(name) == loosely(NONE_OF_THESE)} - {*classes, NONE_OF_THESE}
    if not variants:
        return listing
    entries = [replace(entry, label=NONE_OF_THESE) if entry.label in variants else entry for entry in listing.entries]
    names = dict.fromkeys(NONE_OF_THESE if name in variants else name for name in listing.classes)
    return replace(listing, entries=entries, classes=list(names))


def few_of_each_class(videos: DataInput, count: int, seed: int) -> DataInput:
    """Draw `count` videos of each class.

    The draw goes by the videos' names, so a list's order does not matter, and a larger draw contains a smaller one.
    """
    content = videos.content
    if isinstance(content, Listing):
        named = [(entry.path, entry.span.start if entry.span else None, entry.label) for entry in content.entries]
    else:
        named = list(zip(*(content.column(name) for name in ("path", "start", "label")), strict=True))
    by_class = defaultdict(list)
    for row in sorted(range(len(named)), key=lambda row: digest(seed, named[row])):
        by_class[named[row][2]].append(row)
    for label, rows in by_class.items():
        if len(rows) < count and label != NONE_OF_THESE:
            raise UserError(
                f"{videos.key}: {videos.location} has only {len(rows)} of the {count} videos of '{label}' that "
                "lists.labels_per_class asks for. Lower that, or label more."
            )
    return videos.take([row for rows in by_class.values() for row in rows[:count]])


def without_footage(videos: DataInput, learned_from: Footage, listen: Listener) -> DataInput:
    """Return `videos`, with those that share frames with a video in `learned_from` marked as skipped."""
    content = videos.content
    names = [entry.name for entry in content.entries] if isinstance(content, Listing) else content.column("path")
    known = Footage.of(content, listen).among(learned_from)
    if known.all():
        raise UserError(f"{videos.key}: the model has learned from every video of {videos.location}. Give others.")
    skipped = content.skipped + [
        Skipped(name, "the model has learned from its label") for name in compress(names, known)
    ]
    if isinstance(content, Listing):
        return replace(
            videos, content=replace(content, entries=list(compress(content.entries, ~known)), skipped=skipped)
        )
    return replace(videos, content=replace(content.take(np.flatnonzero(~known)), skipped=skipped))
