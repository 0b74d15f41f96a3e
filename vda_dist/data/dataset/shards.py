"""Writing a WebDataset tar whose samples can be read back by offset. Datasets and the cache both hold videos this way.

A WebDataset is a plain tar in which the files of a sample adjoin and share a name. The `webdataset` package has a
writer for that too, but importing it takes seconds, because it loads torch.
"""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from vda_dist.core.storage import Location

END_BYTES = 2 * tarfile.BLOCKSIZE  # The zeros that end a tar


def padded(size: int) -> int:
    """Return the bytes that a tar gives to a member's content of this `size`."""
    return -(-size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE


class ShardWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write_video(self, key: str, video: bytes, description: str, class_number: int | None = None) -> int:
        """Add a sample, and return the offset of its `video`. The `description` is JSON."""
        if class_number is not None:
            self.write_member(f"{key}.cls", str(class_number).encode())
        self.write_member(f"{key}.json", description.encode())
        return self.write_member(f"{key}.mp4", video)

    def write_member(self, name: str, content: bytes) -> int:
        """Add one file, and return the offset of its `content`."""
        member = tarfile.TarInfo(name)
        member.size = len(content)
        member.mode = 0o444
        self._file.write(member.tobuf())
        offset = self._file.tell()
        self._file.write(content)
        self._file.write(bytes(padded(len(content)) - len(content)))
        return offset


@contextmanager
def write_shard(location: Location) -> Iterator[ShardWriter]:
    """Open a new shard for writing, and end it properly when the block ends."""
    with location.create() as file:
        yield ShardWriter(file)
        file.write(bytes(END_BYTES))
