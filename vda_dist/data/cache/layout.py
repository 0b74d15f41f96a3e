"""Where things lie in the cache, and which of its files vda_dist wrote. docs/formats.md lists the files.

A record is owned by its video's `content_id`. A release that changes how a kind of record is made gives its folder a
new name, so those records are computed again. These are the kinds:

`hashes` holds a file's hash, under its path, size and times.

`videos` holds an encoded or copied video, or why there is none, under the `content_id` and whether it is copied. Its
settings are `pack.*`, except `pack.copy`. The `.shard` files of videos that release 0.2.0 wrote are read too.

`features` holds one view's features or motion as `.npy`, under the `content_id`, the packed video's checksum and the
view. Its settings are the frozen weights, their precision, the sampling and the decoder.

`boxes` holds an array [key frames, 8, 5] in half precision: left, top, right, bottom and score. Its key is the
`content_id` and the checksum, and its settings are the detector's weights and settings, or the key frames of motion.

`flow` holds the number of a video's pictures and where each ends, as 32-bit integers, and then a grey JPEG for each
pair of frames. It has the key of `boxes`, and its settings are the estimator, `flow.size`, `flow.gap`, `flow.steady`
and `flow.bound`.

`stillness` holds the size of a video's mover, or 0 if it is still, under the same key.

`lengths` and `windows` hold a target video's seconds, and a long one's windows in which something moves, under the
file's hash. Their settings are how recordings are cut.

`names` holds one vector for each class, under the sentences that were read. Its settings are the backbone's weights.

`scores` holds a model's answers for a recording's windows, with small frames of some, under the file's hash. Its
settings are the model apart from its thresholds, the camera, and how the recording is cut and decoded.

An input's folder has `name.json` with its name and last use, `*.ids` with the content ids that it has had, and an index
and a manifest for each of its last eight states or subsets.
"""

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

Kind = Literal["videos", "features", "boxes", "flow", "hashes", "lengths", "windows", "stillness", "names", "scores"]
Part = Literal["records", "inputs", "holds", "backbones", "leftovers"]
RECORDS = "records"
INPUTS = "inputs"
HOLDS = "holds"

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
_PATH_PATTERNS: dict[Part, str] = {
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
_CHILD_NAME = re.compile("|".join([f"{_HASH}.*", *get_args(Kind)]))  # The name of an entry in one of _FOLDERS
_TAG = "CACHEDIR.TAG"
_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# A cache of vda_dist. See https://bford.info/cachedir/\n"


@dataclass(frozen=True)
class CacheFile:
    """A file that vda_dist wrote. `path` starts from the cache, and `modified` is in seconds since 1970."""

    path: str
    part: Part
    size: int
    modified: float


def store_of(cache: Location, kind: Kind, *settings: object) -> Store:
    """Return the store of the records of one kind that were made with these `settings`."""
    return Store(cache / RECORDS / kind / digest(*settings))


def is_writable(cache: Location) -> bool:
    try:
        cache.check_writable("cache")
    except UserError:
        return False
    return True


def tag(cache: Location) -> None:
    """Tell backup programs and the search for videos to skip the cache. A folder with a user's files is not tagged."""
    names = cache.names()
    if _TAG in names:
        return

    def holds_only_cache_files(folder: str) -> bool:
        if folder not in _FOLDERS or (cache / folder).is_file():
            return False
        return all(map(_CHILD_NAME.fullmatch, (cache / folder).names()))

    if all(map(holds_only_cache_files, names)):
        to_tag = [cache]
    else:
        to_tag = [cache / folder for folder in (RECORDS, INPUTS) if holds_only_cache_files(folder)]
    for folder in to_tag:
        (folder / _TAG).write(_TAG_TEXT)


def cache_files(cache: Location) -> list[CacheFile]:
    """Return the files in the cache that vda_dist wrote."""
    patterns = {part: re.compile(pattern) for part, pattern in _PATH_PATTERNS.items()}
    return [
        CacheFile(path, part, size, modified)
        for folder in _FOLDERS
        for path, size, modified in _files_below(cache, folder)
        for part, pattern in patterns.items()
        if pattern.fullmatch(path)
    ]


def _files_below(cache: Location, folder: str) -> Iterator[tuple[str, int, float]]:
    """Yield the path, size and time of each file in `folder`, without following links or entering a user's folders."""
    top = cache / folder
    if not cache.scheme:
        paths = []
        for parent, folders, names in os.walk(top.path):
            folders[:] = [
                name for name in folders if name.isascii() and (parent != top.path or _CHILD_NAME.match(name))
            ]
            paths += [os.path.join(parent, name) for name in names if name.isascii()]
        entries = cache.filesystem.get_file_info(paths)
    elif any(map(_CHILD_NAME.fullmatch, top.names())):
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
