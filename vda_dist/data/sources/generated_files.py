"""Leaving out what vda_dist itself has written inside a folder of data: caches, runs, packed datasets and clips."""

import os
import re
from collections.abc import Container, Mapping

from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.core.walking import CACHE_TAG
from vda_dist.video.entries import VIDEO_SUFFIXES

CLIPS_TAG = "vda_clips.txt"  # It marks a folder of events' clips.
_VIDEO_ENDINGS = tuple(VIDEO_SUFFIXES)
_KEY = "[0-9a-f]{32}"
# The first release's cache has no tag, and a cache may be the very folder that is scanned. A user's frames may lie in
# folders with such names too, and are spared.
_CACHED_FILE = re.compile(
    rf"(^|/)((datasets|features|boxes|inputs|bench|records/[a-z]+)/{_KEY}/(?!.*\.(jpe?g|png)$)|inputs/{_KEY}/{_KEY}\.jpg$"
    rf"|(sheets|names|recordings|holds|weights)/{_KEY}({_KEY})?\.(jpg|npy|json|safetensors)$)"
)
_UNFINISHED_PACK = re.compile(rf"(.*/|)unfinished/{_KEY}/started")
_PACKED_REASON = "it is a dataset made by `vda pack`, which counts only if it is named by itself"


def without_generated_files(
    root: Location, files: Mapping[str, str | None], skipped: list[Skipped]
) -> Mapping[str, str | None]:
    """Return `files`, which are stamps by path as `root.walk` gives them, without the generated ones.

    A folder that a user may have meant as data is added to `skipped`.
    """
    not_videos = [path for path in files if not path.endswith(_VIDEO_ENDINGS)]
    generated = {path for path in not_videos if _CACHED_FILE.search(path)} | {CACHE_TAG, CLIPS_TAG}
    folders: dict[str, str | None] = {}
    for path in not_videos:
        if path not in generated:
            folders |= _folder_marked_by(root, path, files)
    folders.pop("", None)  # The user has named the root, so it counts whatever it holds.
    if folders:
        generated |= {path for path in files if _lies_in(path, folders)}
    for folder, reason in folders.items():
        if reason and not _lies_in(folder, folders):
            skipped.append(Skipped(folder, reason))
    return {path: stamp for path, stamp in files.items() if path not in generated}


def _lies_in(path: str, folders: Container[str]) -> bool:
    while path := path.rpartition("/")[0]:
        if path in folders:
            return True
    return False


def _folder_marked_by(root: Location, path: str, files: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the folder that this file marks as holding no data, if any, with the reason to report or None."""
    folder, _, name = path.rpartition("/")
    if name == CACHE_TAG and files[path]:
        is_vda_cache = b"vda" in (root / path).read()
        return {folder: None if is_vda_cache else f"its file {CACHE_TAG} marks it as a cache"}
    if name in ("inputs.json", "search.json") and os.path.join(folder, "config.yaml") in files:
        return {folder: None}
    if name in ("multirun.json", CLIPS_TAG):
        return {folder: None}
    if name == "manifest.json" and os.path.join(folder, "index.parquet") in files:
        return {folder: _PACKED_REASON} if b"vda_dist.dataset" in (root / path).read() else {}
    if match := _UNFINISHED_PACK.fullmatch(path):
        return {match[1].rstrip("/"): "it is a half-written dataset"}
    return {}
