"""What vda_dist itself has written inside a folder of data: caches, runs and packed datasets. None of it is data."""

import os
import re
from collections.abc import Container, Mapping

from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.core.walking import CACHE_TAG
from vda_dist.data.sources.entries import VIDEO_SUFFIXES

_VIDEO_ENDINGS = tuple(VIDEO_SUFFIXES)
_KEY = "[0-9a-f]{32}"
# The first release's cache has no tag, and a cache may be the very folder that is scanned. A user's frames may lie in
# folders with such names too, and are spared.
_CACHED = re.compile(
    rf"(^|/)((datasets|features|boxes|inputs|bench|records/[a-z]+)/{_KEY}/(?!.*\.(jpe?g|png)$)|inputs/{_KEY}/{_KEY}\.jpg$"
    rf"|(sheets|names|recordings|holds|weights)/{_KEY}({_KEY})?\.(jpg|npy|json|safetensors)$)"
)
_UNFINISHED = re.compile(rf"(.*/|)unfinished/{_KEY}/started")
_PACKED = "it is a dataset made by `vda pack`, which counts only if it is named by itself"


def without_own_files(
    root: Location, files: Mapping[str, str | None], skipped: list[Skipped]
) -> Mapping[str, str | None]:
    """`files` are as `root.walk` gives them. What a user may have meant as data is added to `skipped`."""
    others = [path for path in files if not path.endswith(_VIDEO_ENDINGS)]
    own = {path for path in others if _CACHED.search(path)} | {CACHE_TAG}
    folders: dict[str, str | None] = {}
    for path in others:
        if path not in own:
            folders |= _marked_by(root, path, files)
    folders.pop("", None)
    own |= {path for path in (files if folders else ()) if _lies_in(path, folders)}
    skipped += [Skipped(each, reason) for each, reason in folders.items() if reason and not _lies_in(each, folders)]
    return {path: stamp for path, stamp in files.items() if path not in own}


def _lies_in(path: str, folders: Container[str]) -> bool:
    while path := path.rpartition("/")[0]:
        if path in folders:
            return True
    return False


def _marked_by(root: Location, path: str, files: Mapping[str, str | None]) -> dict[str, str | None]:
    """The folder that this file marks as holding no data, with the reason to report, if there is one."""
    folder, _, name = path.rpartition("/")
    if name == CACHE_TAG and files[path]:
        is_ours = b"vda" in (root / path).read()
        return {folder: None if is_ours else f"its file {CACHE_TAG} marks it as a cache"}
    if name in ("inputs.json", "search.json") and os.path.join(folder, "config.yaml") in files:
        return {folder: None}
    if name == "multirun.json":
        return {folder: None}
    if name == "manifest.json" and os.path.join(folder, "index.parquet") in files:
        return {folder: _PACKED} if b"vda_dist.dataset" in (root / path).read() else {}
    if name == "started" and (match := _UNFINISHED.fullmatch(path)):
        return {match[1].rstrip("/"): "it is a half-written dataset"}
    return {}
