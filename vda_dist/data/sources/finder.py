"""Finding a list's videos on disk: at their paths or, where the list gives only names, wherever they are."""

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
from vda_dist.data.sources.entries import VIDEO_SUFFIXES, Entry, suffix
from vda_dist.data.sources.folders import scan
from vda_dist.data.sources.probing import why_no_video
from vda_dist.data.sources.rows import Row

_ABSOLUTE = re.compile(r"/|~/|[a-z]:/|[a-z][a-z0-9+]+://", re.IGNORECASE)


def find_listed(root: Location, rows: list[Row], video_list: Location) -> tuple[list[Entry], list[Skipped]]:
    """The listed videos that are on disk, and those that are missing."""
    finder, rows = _Finder(root), sorted(rows, key=lambda row: (row.path, row.span.start if row.span else 0))
    placed = {path: finder.at(path) for path in dict.fromkeys(row.path for row in rows)}
    found = placed | finder.elsewhere(placed, video_list.parent)
    entries, missing = [], []
    users: dict[tuple[str, object], Row] = {}
    start = os.path.join(root.path, "")
    for row in rows:
        entry, span = found[row.path], None if row.or_else else row.span
        if not entry and row.or_else:
            entry, span = finder.named(row.or_else), row.span
        if not entry:
            missing.append(Skipped(row.path, "there is no such file"))
        elif (other := users.setdefault((entry.path.removeprefix(start), span), row)) is row:
            entries.append(replace(entry, label=row.label, group=row.group, span=span))
        elif other.label != row.label or not (placed[other.path] and placed[row.path] and is_absolute(other.path)):
            raise UserError(
                f"{video_list} lists {other.path} and {row.path}, and {root} has only {entry.path} for both."
            )
    if len(missing) > len(entries):
        alike = finder.any_named(missing[0].path)
        raise UserError(
            f"{len(missing)} of the {len(rows)} videos in {video_list} do not exist, such as "
            f"{missing[0].path}. They were looked for in {root}; give the folder that holds them."
            + (f" It has {alike.path}, which may be another video." if alike else "")
        )
    return entries, missing


def is_absolute(path: str) -> bool:
    """Whether a path is a whole one on some machine, or an address."""
    return bool(_ABSOLUTE.match(path))


def path_parts(path: str) -> tuple[str, ...]:
    """A path's folders and name, without a video's ending. An address loses its escapes and its query."""
    if "?d=" in path:  # Label Studio's address for a local file
        path = unquote(path.partition("?d=")[2])
    elif re.match("https?://", path):
        path = unquote(path.partition("?")[0])
    path = os.path.normpath(unicodedata.normalize("NFC", path))
    return tuple((os.path.splitext(path)[0] if suffix(path) in VIDEO_SUFFIXES else path).split("/"))


def shared_ending(parts: Sequence[str], others: Sequence[str]) -> int:
    """How many last parts two paths have in common."""
    return sum(takewhile(bool, map(str.__eq__, reversed(parts), reversed(others))))


class _Finder:
    def __init__(self, root: Location) -> None:
        self._root, self._root_parts = root, tuple(unicodedata.normalize("NFC", root.path).split("/"))

    def at(self, path: str) -> Entry | None:
        """The video at `path` in its own folder, where it may have been converted or cut into frames."""
        # One listing of an object store is far cheaper than a request for each video.
        if not self._root.scheme:
            # A list and a disk may compose the same accents differently.
            for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
                is_named_so = suffix(path) in VIDEO_SUFFIXES
                stamp = (self._root / spelling).stamp() if is_named_so or path.startswith(("/", "..")) else None
                if stamp and (is_named_so or not why_no_video(self._root, spelling)):
                    return Entry(spelling, stamp)
        return self._only(path, self._known.get(("path", *path_parts(path)), []))

    def elsewhere(self, placed: dict[str, Entry | None], list_folder: Location) -> dict[str, Entry | None]:
        """The videos that are not at their paths.

        If some of a list's paths hold, a video that is not at its own is missing, whatever else has its name.
        """
        lost = [path for path, entry in placed.items() if not entry]
        held = [path for path, entry in placed.items() if entry] if lost else []
        found: dict[str, Entry | None] = {}
        if not any(map(is_absolute, held)):
            found |= self._moved([path for path in lost if is_absolute(path)])
        relative = [path for path in held if not is_absolute(path)]
        folders_count = any("/" in path for path in relative)
        for path in lost:
            if is_absolute(path):
                continue
            if suffix(path) not in VIDEO_SUFFIXES:
                found[path] = None if folders_count and "/" in path else self.named(path)
            elif not relative:
                found[path] = self._ending_in(path, list_folder)
        return found

    def named(self, path: str) -> Entry | None:
        """The video with this name. It may be anywhere, unless a folder has its folder's name."""
        parts = path_parts(path)
        if len(parts) > 1 and ("folder", parts[-2]) in self._known:
            alike = self._known.get(("in", *parts[-2:]), [])
        else:
            alike = self._known.get(("name", parts[-1]), [])
        if is_absolute(path) and len(alike) > 1:
            shared = [shared_ending(parts, self._whole(each)) for each in alike]
            most = max(shared)
            alike = [each for each, count in zip(alike, shared, strict=True) if count == most]
        return self._only(path, alike)

    def any_named(self, path: str) -> Entry | None:
        return next(iter(self._known.get(("name", path_parts(path)[-1]), [])), None)

    def _moved(self, paths: Collection[str]) -> dict[str, Entry | None]:
        """Paths from another machine, by their names. If some have kept their folder, all must have."""
        # Label Studio puts eight digits before the name of a file that is uploaded.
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
        """The video of a relative path that starts from the list's folder, or from one above or below the root."""
        parts = path_parts(path)
        alike = self._known.get(("in", *parts[-2:]) if len(parts) > 1 else ("name", *parts), [])
        beside = path_parts((list_folder / path).path)
        return self._only(
            path,
            [each for each in alike if self._whole(each) == beside]
            or [each for each in alike if self._whole(each)[-len(parts) :] == parts],
        )

    def _whole(self, entry: Entry) -> tuple[str, ...]:
        return self._root_parts + path_parts(entry.path)

    def _only(self, path: str, alike: list[Entry]) -> Entry | None:
        if len({path_parts(each.path) for each in alike}) == 1:
            alike = [each for each in alike if suffix(each.path) == suffix(path) and not each.is_frames] or alike
        alike = [each for each in alike if not each.is_frames] or alike
        if len(alike) > 1:
            raise UserError(
                f"'{path}' could be {alike[0].path} or {alike[1].path} in {self._root}. "
                "Write its path from that folder, or keep one of them."
            )
        return alike[0] if alike else None

    @cached_property
    def _known(self) -> dict[tuple[str, ...], list[Entry]]:
        known: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in scan(self._root, for_a_list=True)[0]:
            parts = path_parts(entry.path)
            last, name = (*self._root_parts, *parts)[-2:]
            keys = [("path", *parts), ("in", last, name), ("name", name)]
            if len(parts) > 1:
                keys.append(("folder", last))
            if not entry.is_frames and suffix(entry.path) not in ("", *VIDEO_SUFFIXES):  # It is listed without it.
                keys.append(("name", os.path.splitext(name)[0]))
            for key in keys:
                known[key].append(entry)
        return known
