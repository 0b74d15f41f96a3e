"""Which videos a folder or a list holds, found without decoding any."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from vda_dist.data.lists import clean_name, read_video_list
from vda_dist.errors import UserError
from vda_dist.storage import Location

VIDEO_SUFFIXES = frozenset(
    {
        ".3g2",
        ".3gp",
        ".asf",
        ".avi",
        ".divx",
        ".dv",
        ".f4v",
        ".flv",
        ".gif",
        ".h264",
        ".h265",
        ".hevc",
        ".ivf",
    }
    | {".m2ts", ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".rm"}
    | {".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
_LIST_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Entry:
    """A video. `path` is relative to the listing's root, and `stamp` changes when the file does."""

    path: str
    stamp: str
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Listing:
    root: Location
    entries: list[Entry]
    classes: list[str]
    skipped: list[Skipped]

    @property
    def first_unlabelled(self) -> str | None:
        return next((entry.path for entry in self.entries if entry.label is None), None)


def list_videos(
    location: Location, video_list: Location | None = None, classes: Sequence[str] | None = None
) -> Listing:
    """`location` is a folder, a CSV list or one video. `classes` selects and orders the classes."""
    if location.is_folder():
        root = location
    elif not location.is_file():
        raise UserError(f"There is no file or folder {location}. Check the path.")
    elif video_list:
        raise UserError(f"{location} is a file. With a list, name the folder that its paths start from.")
    else:
        root = location.parent
        video_list = location if _suffix(location.name) in _LIST_SUFFIXES else None

    if video_list:
        entries, skipped = _from_list(root, video_list)
    elif root == location:
        entries, skipped = _from_folder(root)
    else:
        entries, skipped = [Entry(location.name, str(location.stamp()))], []
    if not entries:
        raise UserError(f"{video_list or location} holds no videos. Give video files such as .mp4 or .avi.")

    found = sorted({entry.label for entry in entries if entry.label is not None})
    if classes is None:
        return Listing(root, entries, found, skipped)
    if absent := [name for name in classes if name not in found]:
        raise UserError(f"The class list names '{absent[0]}', but {location} has no video of it. Correct the list.")
    chosen = set(classes)
    return Listing(root, [entry for entry in entries if entry.label in chosen], list(classes), skipped)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _from_folder(root: Location) -> tuple[list[Entry], list[Skipped]]:
    entries, skipped = [], []
    for path, stamp in root.walk().items():
        folder, slash, _ = path.partition("/")
        printable = os.fsencode(path).decode(errors="replace")
        if printable != path:
            skipped.append(Skipped(printable, "its name is not UTF-8; rename it"))
        elif _suffix(path) == ".csv":  # Lists and boxes lie beside their videos.
            continue
        elif _suffix(path) not in VIDEO_SUFFIXES:
            skipped.append(Skipped(path, "its name does not end like a video's"))
        elif stamp is None:
            skipped.append(Skipped(path, "it is a broken link, or not a regular file"))
        else:
            entries.append(Entry(path, stamp, clean_name(folder) if slash else None))
    return entries, skipped


def _from_list(root: Location, video_list: Location) -> tuple[list[Entry], list[Skipped]]:
    entries, missing = [], []
    for row in sorted(read_video_list(video_list), key=lambda row: row.path):
        # A list and a disk may compose the same accents differently.
        for path in (
            row.path,
            unicodedata.normalize("NFC", row.path),
            unicodedata.normalize("NFD", row.path),
        ):
            if stamp := (root / path).stamp():
                entries.append(Entry(path, stamp, row.label, row.group))
                break
        else:
            missing.append(Skipped(row.path, "there is no such file"))
    if len(missing) > len(entries):
        raise UserError(
            f"{len(missing)} of the {len(missing) + len(entries)} videos in {video_list} do not exist, such as "
            f"{root / missing[0].path}. Its paths must start from {root}."
        )
    return entries, missing
