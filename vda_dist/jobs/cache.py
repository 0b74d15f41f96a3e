"""The jobs of `vda cache`, and keeping the cache within its limit after every other job."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import ByteSize

from vda_dist.config.schema import default_cache
from vda_dist.core.events import Listener, Note, warning
from vda_dist.core.sizes import parse_size
from vda_dist.core.storage import Location, PathLike
from vda_dist.data.cache.holds import holding
from vda_dist.data.cache.layout import is_writable
from vda_dist.data.cache.pruning import Pruning
from vda_dist.data.cache.survey import CacheContents, survey

LIMIT_VARIABLE = "VDA_CACHE_LIMIT"
_DEFAULT_DISK_FRACTION = 0.25
_DEFAULT_BUCKET_BYTES = 10**12


@dataclass(frozen=True)
class Freed:
    """How many `bytes` were deleted, how many are `left`, and the names of the data that was `removed` by name."""

    bytes: int
    left: int
    removed: list[str]


def shown_size(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ")


def limit_of(cache: Location) -> int:
    """Return the most bytes that a cache may hold: what the environment says, or a default for its disk or bucket."""
    if text := os.environ.get(LIMIT_VARIABLE):
        return parse_size(text, LIMIT_VARIABLE)
    if cache.scheme:
        return _DEFAULT_BUCKET_BYTES
    if not cache.is_folder():
        return limit_of(cache.parent)
    return int(_DEFAULT_DISK_FRACTION * shutil.disk_usage(cache.path).total)


def list_cache(cache: PathLike | None) -> CacheContents:
    location = _cache_location(cache)
    return survey(location, limit_of(location))


def prune_cache(cache: PathLike | None, keep: str | int) -> Freed:
    """Delete the least recently used data until the cache holds no more than `keep`, or only what is in use."""
    size = parse_size(keep, "--keep")
    pruning = Pruning(_cache_location(cache))
    before = pruning.size
    pruning.tidy()
    pruning.down_to(size)
    return Freed(max(before - pruning.size, 0), pruning.size, [])


def remove_from_cache(cache: PathLike | None, data: PathLike) -> Freed:
    """Delete everything in the cache that was made from the videos at or below `data`."""
    pruning = Pruning(_cache_location(cache))
    before = pruning.size
    removed = pruning.remove(Location.parse(data))
    return Freed(max(before - pruning.size, 0), pruning.size, removed)


@contextmanager
def using_the_cache(cache: PathLike | None, listen: Listener) -> Iterator[None]:
    """Keep what the block uses from being freed, and then bring the cache within its limit."""
    location = _cache_location(cache)
    if not is_writable(location):  # A job that must write there reports that itself.
        yield
        return
    limit = limit_of(location)
    with holding(location) as hold:
        yield
        try:
            pruning = Pruning(location, hold)
            pruning.tidy()
            before = pruning.size
            if before > limit:
                pruning.down_to(limit)
                _report(before, pruning.size, limit, listen)
        except OSError as error:  # The job's own work is done, so this must not fail it.
            listen(warning(f"the cache could not be pruned: {error}"))


def _report(before: int, after: int, limit: int, listen: Listener) -> None:
    bound = f"its limit of {shown_size(limit)} ({LIMIT_VARIABLE})"
    if after < before:
        listen(Note(f"The cache was above {bound}, and {shown_size(before - after)} were freed."))
    if after > limit:
        listen(Note(f"The data in use takes {shown_size(after)} of the cache, which is more than {bound}."))


def _cache_location(cache: PathLike | None) -> Location:
    return Location.parse(cache or default_cache())
