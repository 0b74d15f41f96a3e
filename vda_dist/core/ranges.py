"""Reading byte ranges of files, on a disk or in a bucket."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

from vda_dist.core.errors import UserError
from vda_dist.core.local_copies import LocalCopies
from vda_dist.core.storage import GCS_SCHEMES, PARALLEL_REQUESTS, Location, retried

ByteRange = tuple[str, int, int]  # A file's name, an offset and a size


class RangeReader:
    """Reads byte ranges from the files of one folder, keeping the latest files open. Thread-safe.

    With `keeps_copies`, objects that it reads often are copied to this machine. They must then never change.
    """

    def __init__(self, folder: Location, keeps_copies: bool = False) -> None:
        self.folder = folder
        # Opening an object costs a request but no file descriptor, so many more objects than local files stay open.
        self._open = lru_cache(maxsize=1 << 14 if folder.scheme else 64)(partial(_open_file, folder))
        self._copies = LocalCopies() if keeps_copies and folder.scheme else None

    def __reduce__(self) -> tuple[type, tuple[Location, bool]]:
        return RangeReader, (self.folder, self._copies is not None)

    def size(self, name: str) -> int:
        return int(self._open(name).size())

    def read(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Return the content of each range, in order. An object store gets all the requests at once."""
        if not self.folder.scheme:
            return [self._read(*byte_range) for byte_range in ranges]
        copies = self._copies
        copied = [copies.read(*byte_range) if copies else None for byte_range in ranges]
        missing = [byte_range for byte_range, content in zip(ranges, copied, strict=True) if content is None]
        fetched = _request_pool().map(self._request, missing)
        return [next(fetched) if content is None else content for content in copied]

    def drop_copies(self) -> None:
        """Forget the local copies and read from the bucket again, as is needed after a wrong checksum."""
        if self._copies is not None:
            self._copies = LocalCopies()

    def _request(self, byte_range: ByteRange) -> bytes:
        name, offset, size = byte_range

        def fetch(offset: int, size: int) -> bytes:
            return retried(lambda _: self._read(name, offset, size))(self.folder)

        content = fetch(offset, size)
        if copies := self._copies:
            copies.note_request(name, self.size(name), fetch)
        return content

    def _read(self, name: str, offset: int, size: int) -> bytes:
        file = self._open(name)
        try:
            content: bytes = file.read_at(size, offset) if offset < file.size() else b""
        except OSError as error:  # An object that was deleted since it was opened looks like a transient fault.
            if self.folder.scheme and not (self.folder / name).is_file():
                raise FileNotFoundError(f"{self.folder / name} has been deleted.") from error
            if self.folder.scheme and isinstance(error, FileNotFoundError):  # GCS has lost the version that was opened.
                self._open.cache_clear()
                raise OSError(f"{self.folder / name} was replaced while it was read.") from error
            raise
        if len(content) != size:
            raise UserError(f"{self.folder / name} is cut short. Copy it again.")
        return content


def _open_file(folder: Location, name: str) -> Any:
    """Open a file for random access.

    PyArrow starts to download a whole GCS object when it opens one. Reading the last byte ends that connection.
    """

    @retried
    def attempt(location: Location) -> Any:
        file = location.filesystem.open_input_file(location.path)
        if location.scheme in GCS_SCHEMES and file.size():
            file.seek(file.size() - 1)
            file.read(2)
        return file

    return attempt(folder / name)


@cache
def _request_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(PARALLEL_REQUESTS, "read")
