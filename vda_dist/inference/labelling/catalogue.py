"""The videos that a user has given to label, and which of them a row of the list means."""

import unicodedata
from collections import defaultdict
from dataclasses import replace

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.members import packed_videos
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.named_folders import part_of_member
from vda_dist.inference.labelling.label_file import real
from vda_dist.inference.labelling.sheet import SheetRow
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original, picture_span
from vda_dist.video.windows.cutting import Window


class Catalogue:
    """An index of the videos by path. `root` is the folder that their paths start from.

    `list_folder` is the folder that holds the list of labels.
    """

    def __init__(self, videos: DataInput, list_folder: Location) -> None:
        self.videos = videos
        self._list_folder = list_folder
        content = videos.content
        self._is_packed = isinstance(content, Dataset)
        self.root = content.location if isinstance(content, Dataset) else content.root
        self._real_root = real(self.root)
        entries = (packed_videos(self.root) or []) if isinstance(content, Dataset) else content.entries
        self._extents: dict[str, Span] = {}
        self._entries = defaultdict[str, list[Entry]](list)
        for entry in entries:
            self._entries[_key(self._real_root, entry.path)].append(entry)

    @property
    def paths(self) -> list[str]:
        return sorted(entries[0].path for entries in self._entries.values())

    def original(self, path: str, span: Span | None = None) -> Original:
        """Return a `span` of one of these videos, or all of it. Any other `path` is refused."""
        entry = self._part(self._lookup(self._real_root, path), span)
        if not entry:
            raise UserError(f"{path} is not one of the videos of {self.videos.location}.")
        return Original(self.root, entry)

    def extent(self, path: str) -> Span:
        """Return the span from a video's first picture to its end, or raise `UnreadableVideo`."""
        if path not in self._extents:  # In some formats, finding it takes a pass over the whole file.
            self._extents[path] = isolated(picture_span, self.original(path), self.videos.packing)
        return self._extents[path]

    def has(self, path: str) -> bool:
        return _key(self._real_root, path) in self._entries

    def folder_of(self, row: SheetRow) -> Location:
        """Return the folder that a row's path starts from.

        If the list names none, that is the list's folder if the video is found from there, and otherwise `root`.
        """
        if row.folder:
            return row.folder
        return self._list_folder if self._lookup(self._list_folder, row.path) else self.root

    def entry(self, row: SheetRow) -> Entry | None:
        """Return the entry below `root` that a row stands for, or None if the row is not one of these videos."""
        return self._part(self._lookup(self.folder_of(row), row.path), row.span)

    def span(self, window: Window) -> Span | None:
        """Return a window's span, rounded to the two decimals that the list keeps, or None for a whole video."""
        entries = self._lookup(self._real_root, window.name)
        is_whole = not window.start and not window.is_cut and any(entry.span is None for entry in entries)
        return None if is_whole else Span(round(window.start, 2), round(window.end, 2))

    def _part(self, entries: list[Entry], span: Span | None) -> Entry | None:
        """Return the entry for a `span` of the video that these `entries` have in common, if they hold it."""
        if not entries:
            return None
        return part_of_member(entries, span) if self._is_packed else replace(entries[0], span=span)

    def _lookup(self, folder: Location, path: str) -> list[Entry]:
        return self._entries.get(_key(real(folder), path), [])


def _key(folder: Location, path: str) -> str:
    return unicodedata.normalize("NFC", str(folder / path))
