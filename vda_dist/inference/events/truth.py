"""Reading a timed list as the true events of the recordings that are searched."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from vda_dist.core.errors import UserError, suggest
from vda_dist.core.events import Listener, warning
from vda_dist.core.storage import Location
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.finder import is_absolute, path_parts, shared_ending
from vda_dist.data.sources.numbering import check_numbering
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tables import loosely
from vda_dist.data.sources.video_lists import VideoList
from vda_dist.evaluation.event_merging import Event


def read_truth(file: Location, split: str | None) -> list[Row]:
    """A row with only a path is a recording in which nothing happens. `split` applies if the list has that column."""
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
    """`places` says where each recording lies, by its path. It is empty text for a stream."""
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
    return list({(each.path, each.label, each.start, each.end): each for each in events}.values())


def _recordings(listed: Collection[str], places: Mapping[str, str], listen: Listener) -> dict[str, str]:
    """The recording that each listed path means: the one with that path, or else the one whose path ends alike."""
    if list(places.values()) == [""] and len(listed) == 1:
        return dict(zip(listed, places, strict=True))
    by_name, found, users = defaultdict(list), {}, dict[str, str]()
    for path, place in places.items():
        by_name[path_parts(path)[-1]].append((path, path_parts(place)))
    folders = {folder for path in places for folder in path_parts(path)[-2:-1]}
    for name in sorted(listed):
        parts = path_parts(re.sub(r"^(\.\./)+", "", name))
        named = by_name[parts[-1]]
        alike = (
            [path for path, _ in named if path == name]
            or [path for path, _ in named if path_parts(path) == parts]
            or [path for path, place in named if place[-len(parts) :] == parts]
            or (_moved(parts, named, folders) if is_absolute(name) else [])
        )
        if len(alike) > 1:
            raise UserError(f"--truth: '{name}' could be {alike[0]} or {alike[1]}. Write its whole path.")
        if alike:
            found[name] = alike[0]
            if is_absolute(name) and is_absolute(other := users.setdefault(alike[0], name)) and other != name:
                raise UserError(f"--truth names {other} and {name}, and there is only {alike[0]} for both.")
    if not found:
        raise UserError(f"--truth names {min(listed)}, and no recording that is searched, such as {min(places)}.")
    if others := set(listed) - found.keys():
        listen(warning(f"--truth names {len(others)} recordings that are not searched, such as {min(others)}."))
    return found


def _moved(parts: tuple[str, ...], named: Sequence[tuple[str, tuple[str, ...]]], folders: Collection[str]) -> list[str]:
    """The recordings that end most like a path from another machine. If its folder is here, they must be in it."""
    shared = {path: shared_ending(parts, place) for path, place in named}
    most = max([2 if set(parts[-2:-1]) & set(folders) else 1, *shared.values()])
    return [path for path, count in shared.items() if count == most]


def _labels(listed: set[str], classes: Sequence[str], class_map: ClassMap | None, listen: Listener) -> dict[str, str]:
    """The model's class for each listed label that has one."""
    renaming = class_map.renaming(frozenset(listed)) if class_map else {}
    known = {loosely(name): name for name in classes}
    found = {label: known[key] for label in listed if (key := loosely(renaming.get(label, label))) in known}
    if unknown := sorted(listed - found.keys()):
        lacking = f"--truth has classes that the model lacks: {', '.join(unknown[:10])}.{suggest(unknown[0], classes)}"
        if not found:
            raise UserError(f"{lacking} Classes are matched by name.")
        listen(warning(f"{lacking} They count as time in which nothing happens."))
    return found
