"""Reading a timed list as the true events of the recordings that are searched."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from vda_dist.core.errors import UserError, suggest
from vda_dist.core.events import Listener, Note, warning
from vda_dist.core.storage import Location
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.finder import is_absolute, path_parts, shared_ending
from vda_dist.data.sources.numbering import check_numbering
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tables import loosely
from vda_dist.data.sources.video_lists import VideoList
from vda_dist.evaluation.event_merging import Event


def read_truth(file: Location, split: str | None) -> list[Row]:
    """Read and check a timed list. A row with only a path is a recording in which nothing happens.

    `split` applies only if the list has such a column.
    """
    listed = VideoList.read(file, split, split_if_any=True)
    if listed.no_labels and any(row.span for row in listed.rows):
        raise UserError(f"--truth: {listed.no_labels} Give the columns path, label, start and end.")
    rows = listed.rows
    for row in rows:
        if bool(row.span) != bool(row.label):
            raise UserError(
                f"--truth: {file} has a row for {row.path} with no {'label' if row.span else 'times'}. "
                "Give the columns path, label, start and end."
            )
    if not rows:
        raise UserError(f"--truth: {file} names no recording. Give the columns path, label, start and end.")
    return rows


def true_events(
    rows: Sequence[Row], places: Mapping[str, str], classes: Sequence[str], class_map: ClassMap | None, listen: Listener
) -> list[Event]:
    """Return the listed events of the recordings that are searched, with the model's class names.

    `places` says where each recording lies, by its path. A stream's place is an empty string.
    """
    paths = _recordings({row.path for row in rows}, places, listen)
    rows = [row for row in rows if row.path in paths]
    listed = {row.label for row in rows if row.label}
    if class_map:
        check_numbering(rows, class_map.numbering(listed), "--truth", "The run's class map")
    labels = _labels(listed, classes, class_map, listen)
    events = (
        Event(paths[row.path], labels[row.label], 1.0, row.span.start, row.span.end)
        for row in rows
        if row.span and row.label in labels
    )
    return list({(event.path, event.label, event.start, event.end): event for event in events}.values())


def _recordings(listed: Collection[str], places: Mapping[str, str], listen: Listener) -> dict[str, str]:
    """Return the recording that each listed path means: the one with that path, or one whose path ends alike."""
    if list(places.values()) == [""] and len(listed) == 1:
        return dict(zip(listed, places, strict=True))
    by_name = defaultdict(list)
    found = {}
    absolute_names: dict[str, str] = {}  # The first absolute name in the list for each recording
    for path, place in places.items():
        by_name[path_parts(path)[-1]].append((path, path_parts(place)))
    folders = {folder for path in places for folder in path_parts(path)[-2:-1]}
    for name in sorted(listed):
        parts = path_parts(re.sub(r"^(\.\./)+", "", name))
        named = by_name[parts[-1]]
        matches = (
            [path for path, _ in named if path == name]
            or [path for path, _ in named if path_parts(path) == parts]
            or [path for path, place in named if place[-len(parts) :] == parts]
            or (_moved(parts, named, folders) if is_absolute(name) else [])
        )
        if len(matches) > 1:
            raise UserError(f"--truth: '{name}' could be {matches[0]} or {matches[1]}. Write its whole path.")
        if matches:
            found[name] = matches[0]
            if not is_absolute(name):
                continue
            other = absolute_names.setdefault(matches[0], name)
            if other != name:
                raise UserError(f"--truth names {other} and {name}, and there is only {matches[0]} for both.")
    if not found:
        raise UserError(f"--truth names {min(listed)}, and no recording that is searched, such as {min(places)}.")
    if others := set(listed) - found.keys():
        listen(warning(f"--truth names {len(others)} recordings that are not searched, such as {min(others)}."))
    return found


def _moved(parts: tuple[str, ...], named: Sequence[tuple[str, tuple[str, ...]]], folders: Collection[str]) -> list[str]:
    """Return the recordings whose paths end most like one from another machine.

    If a folder of the same name is among the `folders` here, they must be in it.
    """
    shared = {path: shared_ending(parts, place) for path, place in named}
    required = 2 if set(parts[-2:-1]) & set(folders) else 1
    most = max([required, *shared.values()])
    return [path for path, count in shared.items() if count == most]


def _labels(listed: set[str], classes: Sequence[str], class_map: ClassMap | None, listen: Listener) -> dict[str, str]:
    """Return the model's class for each listed label that has one."""
    renaming = replace(class_map, rest=None).renaming(frozenset(listed)) if class_map else {}
    known = {loosely(name): name for name in classes}
    keys = {label: loosely(renaming.get(label, label)) for label in listed}
    found = {label: known[key] for label, key in keys.items() if key in known}
    if not found and class_map and class_map.rest:
        found = _label_in_the_phrase(listed, class_map.classes[0], listen)
    if unknown := sorted(listed - found.keys()):
        lacking = f"--truth has classes that the model lacks: {', '.join(unknown[:10])}.{suggest(unknown[0], classes)}"
        if not found:
            raise UserError(f"{lacking} Classes are matched by name.")
        listen(warning(f"{lacking} They count as time in which nothing happens."))
    return found


def _label_in_the_phrase(listed: set[str], action: str, listen: Listener) -> dict[str, str]:
    """Match the one label whose words are all in the name of a model's one action, as "fall" is in "a person falls"."""

    def stems(name: str) -> set[str]:
        return {word.removesuffix("s") for word in re.split(r"[\W_]+", name.lower())}

    matches = [label for label in listed if stems(label) <= stems(action)]
    if len(matches) != 1:
        return {}
    listen(Note(f"--truth: its class '{matches[0]}' is taken for the model's '{action}'."))
    return {matches[0]: action}
