"""Finding a list's videos on disk: at their paths or, where the list gives only names, wherever they are.

A path that is not there is looked for in its folder under any ending, and a name with no ending in any subfolder. If
none of the list's absolute paths exists, they are looked for by name. If none of its relative paths exists, they are
tried from the list's folder, and then as the end of a video's path. A name that fits two videos is an error.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from urllib.parse import unquote

from vda_dist.core.errors import UserError
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.sources.folders import scan
from vda_dist.data.sources.rows import Row
from vda_dist.video.entries import VIDEO_SUFFIXES, Entry, suffix
from vda_dist.video.probing import why_no_video

_ABSOLUTE = re.compile(r"/|~/|[a-z]:/|[a-z][a-z0-9+]+://", re.IGNORECASE)


def find_listed(root: Location, rows: list[Row], video_list: Location) -> tuple[list[Entry], list[Skipped]]:
    """Return the listed videos that are on disk, and those that are missing. If most are missing, that is refused."""
    finder = _Finder(root)
    rows = sorted(rows, key=lambda row: (row.path, row.span.start if row.span else 0))
    placed = {path: finder.at(path) for path in dict.fromkeys(row.path for row in rows)}
    found = placed | finder.elsewhere(placed, video_list.parent)
    entries = []
    missing = []
    first_rows: dict[tuple[str, object], Row] = {}
    root_prefix = os.path.join(root.path, "")
    for row in rows:
        entry = found[row.path]
        span = None if row.uncut_path else row.span
        if not entry and row.uncut_path:
            entry = finder.named(row.uncut_path)
            span = row.span
        if not entry:
            missing.append(Skipped(row.path, "there is no such file"))
            continue
        other = first_rows.setdefault((entry.path.removeprefix(root_prefix), span), row)
        if other is row:
            entries.append(replace(entry, label=row.label, group=row.group, span=span))
            continue
        # One video may be listed both by its absolute and by its relative path.
        is_same_file = placed[other.path] and placed[row.path] and is_absolute(other.path)
        if other.label != row.label or not is_same_file:
            raise UserError(
                f"{video_list} lists {other.path} and {row.path}, and {root} has only {entry.path} for both."
            )
    if len(missing) > len(entries):
        namesake = finder.any_named(missing[0].path)
        raise UserError(
            f"{len(missing)} of the {len(rows)} videos in {video_list} do not exist, such as "
            f"{missing[0].path}. They were looked for in {root}; give the folder that holds them."
            + (f" It has {namesake.path}, which may be another video." if namesake else "")
        )
    return entries, missing


def is_absolute(path: str) -> bool:
    """Return whether a path is absolute on some operating system, or is a URI."""
    return bool(_ABSOLUTE.match(path))


def path_parts(path: str) -> tuple[str, ...]:
    """Return a path's folders and name, without a video's ending. An address loses its escapes and its query."""
    if "?d=" in path:  # This is Label Studio's address for a local file.
        path = unquote(path.partition("?d=")[2])
    elif re.match("https?://", path):
        path = unquote(path.partition("?")[0])
    path = os.path.normpath(unicodedata.normalize("NFC", path))
    return tuple((os.path.splitext(path)[0] if suffix(path) in VIDEO_SUFFIXES else path).split("/"))


def shared_ending(parts: Sequence[str], others: Sequence[str]) -> int:
    """Return how many last parts two paths have in common."""
    return sum(takewhile(bool, map(str.__eq__, reversed(parts), reversed(others))))


class _Finder:
    """Looks for listed paths below a root folder, which it scans only if some video is not at its path."""

    def __init__(self, root: Location) -> None:
        self._root = root
        self._root_parts = tuple(unicodedata.normalize("NFC", root.path).split("/"))

    def at(self, path: str) -> Entry | None:
        """Return the video at `path` in that very folder, where it may have been converted or cut into frames."""
        # One listing of an object store is far cheaper than a request for each video.
        if not self._root.scheme:
            has_video_ending = suffix(path) in VIDEO_SUFFIXES
            is_outside = path.startswith(("/", ".."))  # A scan of the root would not find it.
            # A list and a disk may compose the same accents differently.
            for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
                stamp = (self._root / spelling).stamp() if has_video_ending or is_outside else None
                if stamp and (has_video_ending or not why_no_video(self._root, spelling)):
                    return Entry(spelling, stamp)
        return self._only_one(path, self._index.get(("path", *path_parts(path)), []))

    def elsewhere(self, placed: dict[str, Entry | None], list_folder: Location) -> dict[str, Entry | None]:
        """Look for the videos that `placed` did not find at their paths, and return them by listed path.

        If some of a list's paths are right, a video that is not at its path is missing, whatever else has its name.
        """
        lost = [path for path, entry in placed.items() if not entry]
        right = [path for path, entry in placed.items() if entry] if lost else []
        found: dict[str, Entry | None] = {}
        if not any(map(is_absolute, right)):
            found |= self._moved([path for path in lost if is_absolute(path)])
        relative = [path for path in right if not is_absolute(path)]
        folders_are_right = any("/" in path for path in relative)
        for path in lost:
            if is_absolute(path):
                continue
            if suffix(path) not in VIDEO_SUFFIXES:
                found[path] = None if folders_are_right and "/" in path else self.named(path)
            elif not relative:
                found[path] = self._ending_in(path, list_folder)
        return found

    def named(self, path: str) -> Entry | None:
        """Return the video with this path's name. If the root has a folder named as the path's, it must be in that."""
        parts = path_parts(path)
        if len(parts) > 1 and ("folder", parts[-2]) in self._index:
            candidates = self._index.get(("in", *parts[-2:]), [])
        else:
            candidates = self._index.get(("name", parts[-1]), [])
        if is_absolute(path) and len(candidates) > 1:
            shared = [shared_ending(parts, self._absolute_parts(entry)) for entry in candidates]
            most = max(shared)
            candidates = [entry for entry, count in zip(candidates, shared, strict=True) if count == most]
        return self._only_one(path, candidates)

    def any_named(self, path: str) -> Entry | None:
        """Return any video with this path's name, in whatever folder."""
        return next(iter(self._index.get(("name", path_parts(path)[-1]), [])), None)

    def _moved(self, paths: Collection[str]) -> dict[str, Entry | None]:
        """Find paths from another machine by their names. If some have kept their last folder, only those count."""
        # Label Studio puts eight hexadecimal digits before the name of a file that is uploaded.
        found = {
            path: self.named(path) or self.named(re.sub(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)", "", path)) for path in paths
        }
        kept = {
            path: entry
            for path, entry in found.items()
            if entry and "/" in entry.path and path_parts(path)[-2:-1] == path_parts(entry.path)[-2:-1]
        }
        return dict(kept or found)

    def _ending_in(self, path: str, list_folder: Location) -> Entry | None:
        """Return the video of a relative path that starts from the list's folder, or above or below the root."""
        parts = path_parts(path)
        candidates = self._index.get(("in", *parts[-2:]) if len(parts) > 1 else ("name", *parts), [])
        beside = path_parts((list_folder / path).path)
        from_the_list = [entry for entry in candidates if self._absolute_parts(entry) == beside]
        return self._only_one(
            path,
            from_the_list or [entry for entry in candidates if self._absolute_parts(entry)[-len(parts) :] == parts],
        )

    def _absolute_parts(self, entry: Entry) -> tuple[str, ...]:
        return self._root_parts + path_parts(entry.path)

    def _only_one(self, path: str, candidates: list[Entry]) -> Entry | None:
        """Return the one candidate for `path`, preferring its own ending and a file to frames. Several are refused."""
        files = [entry for entry in candidates if not entry.is_frames]
        if len({path_parts(entry.path) for entry in candidates}) == 1:
            files = [entry for entry in files if suffix(entry.path) == suffix(path)] or files
        candidates = files or candidates
        if len(candidates) > 1:
            raise UserError(
                f"'{path}' could be {candidates[0].path} or {candidates[1].path} in {self._root}. "
                "Write its path from that folder, or keep one of them."
            )
        return candidates[0] if candidates else None

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[Entry]]:
        """The root's videos under four kinds of key: whole "path", "in" a folder by name, "name", and "folder"."""
        index: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in scan(self._root, for_a_list=True)[0]:
            parts = path_parts(entry.path)
            folder, name = (*self._root_parts, *parts)[-2:]
            keys = [("path", *parts), ("in", folder, name), ("name", name)]
            if len(parts) > 1:
                keys.append(("folder", folder))
            # A list may leave out an unusual ending too.
            if not entry.is_frames and suffix(entry.path) not in ("", *VIDEO_SUFFIXES):
                keys.append(("name", os.path.splitext(name)[0]))
            for key in keys:
                index[key].append(entry)
        return index
