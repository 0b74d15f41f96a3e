"""Keeping one copy on disk of a file that many runs hold.

Each run has a hard link, which every program takes for an ordinary file. So a copy of the run is whole, and deleting
the other runs or the cache takes nothing from it.
"""

import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vda_dist.core.storage import Location

_READ_ONLY = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH


def write_shared(file: Location, chunks: Sequence[memoryview], in_cache: Location) -> None:
    """Write `chunks` to a local file, or link it to `in_cache` or to a neighbouring run's file that holds them."""
    path = Path(file.path)
    path.parent.mkdir(parents=True, exist_ok=True)
    cache_paths = [] if in_cache.scheme else [Path(in_cache.path)]
    identical = (candidate for candidate in (*cache_paths, *_neighbours(path)) if _holds(candidate, chunks))
    if not any(_link(existing, path) for existing in identical):
        with file.create() as stream:
            stream.writelines(chunks)
        with suppress(OSError):  # Some network shares have no permissions.
            path.chmod(path.stat().st_mode & _READ_ONLY)  # Writing into it would change the file of every run.
    for cache_path in cache_paths:
        _link(path, cache_path)


def _neighbours(file: Path) -> Iterator[Path]:
    """Yield the files of the same name in the neighbouring folders. They serve where the cache is on another disk."""
    with suppress(PermissionError):
        yield from (folder / file.name for folder in sorted(file.parent.parent.iterdir()))


def _holds(file: Path, chunks: Sequence[memoryview]) -> bool:
    """Return whether `file` holds `chunks`. Every byte is compared, so that no damage reaches a new run."""
    try:
        if file.is_symlink() or file.stat().st_size != sum(map(len, chunks)):
            return False
        with file.open("rb") as stream:
            return all(stream.read(len(chunk)) == chunk.tobytes() for chunk in chunks)
    except OSError:  # The file is missing, or this user may not read it.
        return False


def _link(existing: Path, new: Path) -> bool:
    """Make `new` a hard link to `existing`, and return whether that worked.

    It fails across disks, on some network shares, and once `existing` has been pruned.
    """
    partial = new.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        new.parent.mkdir(parents=True, exist_ok=True)
        os.link(existing, partial)
        os.replace(partial, new)
    except OSError:
        return False
    finally:
        with suppress(OSError):  # It remains if `new` was that same file already.
            partial.unlink()
    return True
