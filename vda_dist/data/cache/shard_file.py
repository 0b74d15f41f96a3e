"""One shard of the cache: records end to end, then a Parquet table of them, its length and its SHA-256.

A shard of videos is a WebDataset tar, as a dataset's is. Each video is a sample, and the table is the last file.
"""

import hashlib
import struct
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from vda_dist.core.ranges import RangeReader
from vda_dist.core.storage import Location
from vda_dist.data.dataset.shards import END_BYTES, padded, write_shard

SCHEMA = pa.schema(
    {
        "key": pa.uint64(),
        "owner": pa.uint64(),
        "offset": pa.int64(),
        "size": pa.uint32(),
        "crc": pa.uint32(),
        "note": pa.string(),
    }
)
VIDEO_SUFFIX = ".tar"
_FOOTER_NAME = ".records"  # WebDataset readers pass over a name that starts with a dot.
_END = struct.Struct("<Q32s")


@dataclass(frozen=True)
class Record:
    """One cached item. `owner` is the content id of its video. The `note` can be read without the `content`."""

    key: int
    owner: int
    content: bytes = b""
    note: str = ""


def write_records(file: Location, records: Iterable[Record]) -> None:
    """Write a shard of `records`. It is a WebDataset tar if the name of `file` ends in .tar."""
    if not file.name.endswith(VIDEO_SUFFIX):
        with file.create() as stream:

            def append(record: Record) -> int:
                offset = stream.tell()
                stream.write(record.content)
                return offset

            stream.write(_footer(records, append))
        return
    with write_shard(file) as shard:

        def add_sample(record: Record) -> int:
            return shard.write_video(f"{record.key:016x}", record.content, record.note) if record.content else 0

        footer = _footer(records, add_sample)
        shard.write_member(_FOOTER_NAME, footer.rjust(padded(len(footer)), b"\0"))


def _footer(records: Iterable[Record], write: Callable[[Record], int]) -> bytes:
    """Write each of the `records`, and return their table, its length and its hash. `write` returns an offset."""
    rows = [
        (record.key, record.owner, write(record), len(record.content), zlib.crc32(record.content), record.note)
        for record in records
    ]
    table = pa.table(list(map(list, zip(*rows, strict=True))), SCHEMA)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=False, store_schema=False)
    content: bytes = sink.getvalue().to_pybytes()
    return content + _END.pack(len(content), hashlib.sha256(content).digest())


def read_table(file: Location) -> pa.Table | None:
    """Return the table of a shard's records, or None if it is damaged."""
    reader = RangeReader(file.parent)
    end = reader.size(file.name) - _END.size - (END_BYTES if file.name.endswith(VIDEO_SUFFIX) else 0)
    if end <= 0:
        return None
    length, expected = _END.unpack(reader.read([(file.name, end, _END.size)])[0])
    if not 0 < length <= end:
        return None
    (footer,) = reader.read([(file.name, end - length, length)])
    if hashlib.sha256(footer).digest() != expected:
        return None
    return pq.ParquetFile(pa.BufferReader(footer)).read(use_threads=False)


def sound_records(file: Location, table: pa.Table) -> Iterable[Record]:
    """Yield the records in some rows of a shard's `table`, without those that are damaged."""
    reader = RangeReader(file.parent)
    for batch in table.to_batches(64):
        rows = batch.to_pylist()
        contents = iter(reader.read([(file.name, row["offset"], row["size"]) for row in rows if row["size"]]))
        for row in rows:
            content = next(contents) if row["size"] else b""
            if zlib.crc32(content) == row["crc"]:
                yield Record(row["key"], row["owner"], content, row["note"])
