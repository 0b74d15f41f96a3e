"""Copies on this machine's disk, or in its memory, of the objects that a reader keeps asking a bucket for.

They lie in a file that has no name. So no other process can touch them, and they vanish with their reader, even if
its process is killed.
"""

import os
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable

from vda_dist.core.sizes import parse_size

LIMIT_VARIABLE = "VDA_LOCAL_LIMIT"
_DEFAULT_LIMIT = "8GB"
_BYTES_A_REQUEST = 1 << 18  # Downloading this many more bytes takes less time than one more request.
_CHUNK_BYTES = 1 << 23
# The copies leave this fraction of the disk free, or this many bytes if that is less.
_FREE_DISK_FRACTION = 0.2
_FREE_DISK_BYTES = 50 * 10**9
_MAX_MEMORY_BYTES = 10**9  # The limit for a process whose disk has no room
_reserving = threading.Lock()
_instances: "weakref.WeakSet[LocalCopies]" = weakref.WeakSet()


class LocalCopies:
    """The copies of one reader. Threads may share it. It verifies nothing: callers check each record's checksum."""

    def __init__(self) -> None:
        self.bytes = 0
        self._limit = parse_size(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT, LIMIT_VARIABLE)
        self._descriptor: int | None = None
        self._in_memory = False
        self._requests = Counter[str]()
        self._extents: dict[str, tuple[int, int]] = {}  # The start and the size of each complete copy

    def read(self, name: str, offset: int, size: int) -> bytes | None:
        """Return a range of the object `name`, or None if there is no copy of that range."""
        start, length = self._extents.get(name, (0, -1))
        if self._descriptor is None or offset + size > length:
            return None
        return os.pread(self._descriptor, size, start + offset)

    def note_request(self, name: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        """Count a request for an object of `size` bytes, and copy it once its requests have cost more than a copy will.

        `fetch(offset, size)` downloads a range of the object. An object that does not fit is not copied.
        """
        with _reserving:
            self._requests[name] += 1
            if self._requests[name] != max(2, size // _BYTES_A_REQUEST):
                return
            start = self._reserve(size)
        if start is None:
            return
        assert self._descriptor is not None
        for offset in range(0, size, _CHUNK_BYTES):
            chunk = fetch(offset, min(_CHUNK_BYTES, size - offset))
            os.pwrite(self._descriptor, chunk, start + offset)
        self._extents[name] = start, size

    def _reserve(self, size: int) -> int | None:
        """Reserve room for a copy and return its offset in the file, or None if it does not fit.

        The room is allocated at once, so that the other ranks of this node see that it is gone.
        """
        total = size + sum(copies.bytes for copies in _instances)
        disk = shutil.disk_usage(tempfile.gettempdir())
        disk_has_room = disk.free - size >= min(_FREE_DISK_FRACTION * disk.total, _FREE_DISK_BYTES)
        if self._descriptor is None:
            self._in_memory = not disk_has_room
        has_room = total <= _MAX_MEMORY_BYTES if self._in_memory else disk_has_room
        if total > self._limit or not has_room:
            return None
        if self._descriptor is None:
            with open(os.memfd_create("copies"), "wb") if self._in_memory else tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
            _instances.add(self)
        try:
            os.posix_fallocate(self._descriptor, self.bytes, size)
        except OSError:  # A quota leaves less room than the disk has. Reads then go on to the bucket.
            return None
        self.bytes += size
        return self.bytes - size
