"""Where things lie in the cache, and which of its files are ours. docs/formats.md describes them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from pyarrow import fs

from vda_dist.core.errors import UserError
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.data.cache.store import SHARD_NAME, Store

Kind = Literal["videos", "features", "boxes", "flow", "hashes", "lengths", "windows", "stillness", "names"]
Part = Literal["records", "inputs", "holds", "backbones", "leftovers"]
RECORDS, INPUTS, HOLDS = "records", "inputs", "holds"

_FOLDERS = (
    RECORDS,
    INPUTS,
    HOLDS,
    "weights",
    "bench",
    "datasets",
    "features",
    "boxes",
    "sheets",
    "names",
    "recordings",
)
_HASH = "[0-9a-f]{32}"
_STORE = rf"{RECORDS}/[a-z]+/{_HASH}"
_DATASET = r"(index\.parquet|manifest\.json|SHA256SUMS)"
# The cache may be a folder that also holds a user's files. Only those whose whole path fits are listed or deleted.
_OURS: dict[Part, str] = {
    "records": rf"{_STORE}/({SHARD_NAME.pattern}|used)",
    "inputs": rf"{INPUTS}/{_HASH}/(name\.json|{_HASH}\.(ids|jpg)|{_HASH}/{_DATASET})",
    "holds": rf"{HOLDS}/{_HASH}\.json",
    "backbones": r"weights/[0-9a-f]{32,64}\.safetensors",
    "leftovers": "|".join(
        [
            rf"(.*/)?\.{_HASH}\.(partial|probe)",
            rf"bench/{_HASH}/.*",
            # The rest is the layout of earlier releases.
            rf"datasets/{_HASH}/(shard-\d+\.tar|{_DATASET}|unfinished/{_HASH}/(started|\d+))",
            rf"features/{_HASH}/view-\d+/shard-\d+\.tar",
            rf"boxes/{_HASH}/part-\d+\.npy",
            rf"sheets/{_HASH}\.jpg|names/{_HASH}\.npy|recordings/{_HASH}\.json",
        ]
    ),
}
_OUR_CHILD = re.compile("|".join([f"{_HASH}.*", *get_args(Kind)]))  # Of one of the _FOLDERS
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache of vda_dist. See https://bford.info/cachedir/\n"


@dataclass(frozen=True)
class CacheFile:
    """`path` starts from the cache, and `modified` is in seconds since 1970."""

    path: str
    part: Part
    size: int
    modified: float


def store_of(cache: Location, kind: Kind, *settings: object) -> Store:
    """The records of one kind that were made with these `settings`."""
    return Store(cache / RECORDS / kind / digest(*settings))


def is_writable(cache: Location) -> bool:
    try:
        cache.check_writable("cache")
    except UserError:
        return False
    return True


def tag(cache: Location) -> None:
    """Tell backup programs, and our own search for videos, to pass over it. A user's own folder is never tagged."""
    if _TAG in (names := cache.names()):
        return

    def is_ours(folder: str) -> bool:
        children = (cache / folder).names() if folder in _FOLDERS and not (cache / folder).is_file() else ["other"]
        return all(map(_OUR_CHILD.fullmatch, children))

    own = [cache] if all(map(is_ours, names)) else [cache / folder for folder in (RECORDS, INPUTS) if is_ours(folder)]
    for folder in own:
        (folder / _TAG).write(_TAG_TEXT)


def our_files(cache: Location) -> list[CacheFile]:
    patterns = {part: re.compile(pattern) for part, pattern in _OURS.items()}
    return [
        CacheFile(path, part, size, modified)
        for folder in _FOLDERS
        for path, size, modified in _files_below(cache, folder)
        for part, pattern in patterns.items()
        if pattern.fullmatch(path)
    ]


def _files_below(cache: Location, folder: str) -> Iterator[tuple[str, int, float]]:
    """It follows no link, and does not search a user's own folders."""
    top = cache / folder
    if not cache.scheme:
        paths = []
        for parent, folders, names in os.walk(top.path):
            folders[:] = [name for name in folders if name.isascii() and (parent != top.path or _OUR_CHILD.match(name))]
            paths += [os.path.join(parent, name) for name in names if name.isascii()]
        entries = cache.filesystem.get_file_info(paths)
    elif any(map(_OUR_CHILD.fullmatch, top.names())):
        entries = cache.filesystem.get_file_info(fs.FileSelector(top.path, allow_not_found=True, recursive=True))
    else:
        entries = []
    for entry in entries:
        if entry.is_file:
            modified = entry.mtime_ns / 1e9
            if folder == "weights" and not cache.scheme:  # A run that links to a backbone changes only this time.
                with suppress(FileNotFoundError):
                    modified = os.stat(entry.path).st_ctime
            yield os.path.relpath(entry.path, cache.path), entry.size, modified
