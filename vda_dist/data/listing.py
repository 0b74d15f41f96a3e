"""Which videos a folder or a list holds, found without decoding any."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vda_dist.data.class_map import ClassMap
from vda_dist.data.entries import VIDEO_SUFFIXES, Entry, Skipped, suffix
from vda_dist.data.folders import scan, scan_shard
from vda_dist.data.video_lists import Row, read_video_list
from vda_dist.errors import UserError
from vda_dist.storage import Location

MISSING = "there is no such file"
_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".lst", ".pkl")


@dataclass(frozen=True)
class Listing:
    """`labels` are all that the data had, before a class map."""

    root: Location
    entries: list[Entry]
    classes: list[str]
    skipped: list[Skipped]
    labels: frozenset[str] = frozenset()

    @property
    def first_unlabelled(self) -> str | None:
        return next((entry.path for entry in self.entries if entry.label is None), None)


def list_videos(
    location: Location, video_list: Location | None = None, classes: ClassMap | None = None, split: str | None = None
) -> Listing:
    """`location` is a folder, a list, one video or one shard."""
    if location.is_folder():
        root = location
    elif not location.is_file():
        raise UserError(f"There is no file or folder {location}. Check the path.")
    elif video_list:
        raise UserError(f"{location} is a file. With a list, name the folder that its paths start from.")
    else:
        root = location.parent
        video_list = location if suffix(location.name) in _LIST_SUFFIXES else None
    if split and not video_list:
        raise UserError(f"The split '{split}' is a part of a list, and {location} has been given none.")

    skipped: list[Skipped] = []
    found: Sequence[Entry | Row]
    if video_list:
        found = read_video_list(video_list, split)
    elif root == location:
        found, skipped = scan(root)
    elif suffix(location.name) == ".tar":
        found = scan_shard(root, location.name, skipped)
    else:
        found = [Entry(location.name, str(location.stamp()))]
    if not found:
        cause = f" For one, {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise UserError(f"{video_list or location} holds no videos.{cause} Give video files such as .mp4 or .avi.")

    labels = frozenset(each.label for each in found if each.label is not None)
    if classes and labels:  # Before the search on disk, as a user may have fetched only the classes that they need.
        renaming = classes.renaming(labels)
        classes.present(renaming, video_list or location)
        kept = (each for each in found if each.label is None or each.label in renaming)
        found = [replace(each, label=renaming.get(each.label or "")) for each in kept]
    entries = [each for each in found if isinstance(each, Entry)]
    if video_list:
        entries, skipped = _Finder(root).all([each for each in found if isinstance(each, Row)], video_list)
    present = {entry.label for entry in entries if entry.label is not None}
    order = [name for name in classes.classes if name in present] if classes else sorted(present)
    return Listing(root, entries, order, skipped, labels)


class _Finder:
    """Finds a list's videos below `root`: at their paths, or else by name."""

    def __init__(self, root: Location) -> None:
        self._root = root

    def all(self, rows: list[Row], video_list: Location) -> tuple[list[Entry], list[Skipped]]:
        entries, missing = [], []
        for row in sorted(rows, key=lambda row: (row.path, row.span.start if row.span else 0)):
            entry, span = self._find(row.path), None if row.or_else else row.span
            if not entry and row.or_else:
                entry, span = self._find(row.or_else), row.span
            if entry:
                entries.append(replace(entry, label=row.label, group=row.group, span=span))
            else:
                missing.append(Skipped(row.path, MISSING))
        if len(missing) > len(entries):
            raise UserError(
                f"{len(missing)} of the {len(rows)} videos in {video_list} do not exist, such as "
                f"{missing[0].path}. They were looked for in {self._root}; give the folder that holds them."
            )
        return entries, missing

    def _find(self, path: str) -> Entry | None:
        folder, name = os.path.split(unicodedata.normalize("NFC", path))
        is_file = suffix(name) in VIDEO_SUFFIXES
        # One listing of an object store is far cheaper than a request for each video.
        if is_file and (not self._root.scheme or os.path.isabs(path)):
            # A list and a disk may compose the same accents differently.
            for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
                if stamp := (self._root / spelling).stamp():
                    return Entry(spelling, stamp)

        alike = self._by_name.get(os.path.splitext(name)[0] if is_file else name, [])
        beside = [each for each in alike if unicodedata.normalize("NFC", os.path.dirname(each.path)) == folder]
        if beside or is_file:  # A file may have been converted or cut into frames, but stays in its folder.
            alike = [each for each in beside if suffix(each.path) == suffix(name)] or beside
        elif (last := os.path.basename(folder)) in self._folders:
            alike = [each for each in alike if os.path.basename(os.path.dirname(each.path)) == last]
        if len(alike) > 1:
            raise UserError(f"'{path}' could be {alike[0].path} or {alike[1].path} in {self._root}. Keep one of them.")
        return alike[0] if alike else None

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for entry in scan(self._root)[0]:
            name = unicodedata.normalize("NFC", os.path.basename(entry.path))
            found[name if entry.is_frames else os.path.splitext(name)[0]].append(entry)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        paths = (entry.path for entries in self._by_name.values() for entry in entries)
        return {os.path.basename(os.path.dirname(path)) for path in paths} - {""}
