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
    own = Path(file.path)
    own.parent.mkdir(parents=True, exist_ok=True)
    cached = [] if in_cache.scheme else [Path(in_cache.path)]
    twins = (twin for twin in (*cached, *_neighbours(own)) if _holds(twin, chunks))
    if not any(_link(twin, own) for twin in twins):
        with file.create() as stream:
            stream.writelines(chunks)
        with suppress(OSError):  # Some shares have no permissions.
            own.chmod(own.stat().st_mode & _READ_ONLY)  # Writing into it would change every run's.
    for entry in cached:
        _link(own, entry)


def _neighbours(file: Path) -> Iterator[Path]:
    """The files of the same name in the folders beside this one's. They serve where the cache is on another disk."""
    with suppress(PermissionError):
        yield from (folder / file.name for folder in sorted(file.parent.parent.iterdir()))


def _holds(file: Path, chunks: Sequence[memoryview]) -> bool:
    """Every byte is compared, so that a damaged file never reaches a new run."""
    try:
        if file.is_symlink() or file.stat().st_size != sum(map(len, chunks)):
            return False
        with file.open("rb") as stream:
            return all(stream.read(len(chunk)) == chunk.tobytes() for chunk in chunks)
    except OSError:  # It is not there, or is not ours to read.
        return False


def _link(existing: Path, new: Path) -> bool:
    """Whether `new` could be made a link. It cannot across disks, on some shares, or once `existing` is pruned."""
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
