"""Local files and folders that a process needs for a while, and clearing those that a killed process left.

A process locks each one that it uses, and the system frees that lock when the process ends. Not every network disk
shares its locks between machines, so each name also says which machine made it.
"""

import fcntl
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from vda_dist.core.hashing import digest

_MACHINE = digest(socket.gethostname())[:6]
_FILE = re.compile(r"\.([0-9a-f]{6})[0-9a-f]{26}\.(?:partial|probe)")
_FOLDER = re.compile(rf"vda-{_MACHINE}[0-9a-f]{{12}}")  # Short, as it may hold Unix sockets
DAY = 24 * 3600.0


@contextmanager
def partial_file(folder: str) -> Iterator[str]:
    """Yield the path of a new, hidden file in `folder`. It is removed when the block ends, unless it was renamed."""
    _clear_once(folder)
    with _locked_entry(os.path.join(folder, "."), 26, ".partial", Path.touch) as path:
        yield path


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """Yield the path of a new, private folder, which is removed when the block ends."""
    parent = parent or tempfile.gettempdir()
    _clear_once(parent)
    with _locked_entry(os.path.join(parent, "vda-"), 12, "", lambda path: path.mkdir(0o700)) as path:
        yield path


def clear_leftovers(root: str, min_age: float) -> None:
    """Remove what dead processes left anywhere below `root`.

    The lock of another machine's file cannot be trusted, so that file is removed once it is `min_age` seconds old.
    """
    for folder, subfolders, names in os.walk(root):
        _clear(folder, [*subfolders, *names], min_age)
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]


@lru_cache(maxsize=4096)
def _clear_once(folder: str) -> None:
    with suppress(PermissionError):  # A folder may let us write, and not list.
        _clear(folder, os.listdir(folder), DAY)


def _clear(folder: str, names: list[str], min_age: float) -> None:
    for name in names:
        path = os.path.join(folder, name)
        file_match = _FILE.fullmatch(name)
        with suppress(OSError):  # It is in use, has just gone, or is another user's.
            if _FOLDER.fullmatch(name) or (file_match and file_match[1] == _MACHINE):
                with _open_for_locking(path) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(path)
            elif file_match and time.time() - os.stat(path).st_mtime >= min_age:
                os.unlink(path)


@contextmanager
def _locked_entry(prefix: str, digits: int, suffix: str, make: Callable[[Path], None]) -> Iterator[str]:
    """Make a file or folder with `digits` random digits in its name, lock it, yield its path, and then remove it.

    Another process may clear the new entry before it is locked. Then this tries again with a new name.
    """
    while True:
        path = f"{prefix}{_MACHINE}{uuid.uuid4().hex[:digits]}{suffix}"
        with ExitStack() as stack:
            make(Path(path))
            stack.callback(_remove, path)
            # Locking fails if the entry is gone, or if the disk has no locks. On such a disk nobody can clear it.
            with suppress(OSError):
                fcntl.flock(stack.enter_context(_open_for_locking(path)), fcntl.LOCK_EX)
            if os.path.exists(path):
                yield path
                return


@contextmanager
def _open_for_locking(path: str) -> Iterator[int]:
    """Yield a descriptor to lock. A file is opened for writing, as NFS requires, but a folder cannot be."""
    descriptor = os.open(path, (os.O_RDONLY if os.path.isdir(path) else os.O_RDWR) | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)  # A process that is ending may still write to it.
    else:
        Path(path).unlink(missing_ok=True)
