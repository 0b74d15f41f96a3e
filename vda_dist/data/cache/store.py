"""A folder of shards in which a record is found by its key.

A shard never changes, and any number of jobs may add shards at once. Records that are merged, repaired or spared go
into a new shard before the old one is deleted, so a reader that misses a shard looks its keys up again.

With shards, even a large dataset takes only a few objects in a bucket. Small shards are merged, eight at a time.
"""

import math
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.data.cache.shard_file import SCHEMA, VIDEO_SUFFIX, Record, read_table, sound_records, write_records

Keys = NDArray[np.uint64]
Places = NDArray[np.void]
PLACE = np.dtype([("shard", np.uint64), ("offset", np.int64), ("size", np.uint32), ("crc", np.uint32)])
ABSENT = 0  # The shard of a record that the store lacks
# What `find` gives in an empty store. `Schema.empty_table` would make PyArrow import pandas, which is slow.
NOTHING = pa.Table.from_batches([], SCHEMA.append(pa.field("shard", pa.uint64())))
SHARD_NAME = re.compile(r"[0-9a-f]{16}\.(shard|tar)")
# A shard that is below both of these sizes is merged with others.
_SMALL_RECORDS = 128
_SMALL_BYTES = 1 << 24
_MERGED_AT_ONCE = 8
_MERGED_BYTES = 1 << 28


def key_of(*parts: object) -> int:
    return int(digest(*parts)[:16], 16)


def among(keys: Keys, ascending: Keys) -> NDArray[np.bool_]:
    """Return which `keys` are among the `ascending` ones. Unlike `np.isin`, it does not sort those again."""
    if not len(ascending):
        return np.zeros(len(keys), bool)
    return np.asarray(ascending[np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)] == keys)


@dataclass(frozen=True)
class Store:
    """The shards in one folder. A damaged shard is deleted when it is met, or skipped if the store is `read_only`."""

    folder: Location
    read_only: bool = False

    def shards(self) -> list[int]:
        names = filter(SHARD_NAME.fullmatch, self.folder.names())
        return [int(name[:16], 16) for name in names if name == self.file_name(int(name[:16], 16))]

    def file_name(self, shard: int) -> str:
        """Return a shard's file name. An even number means a WebDataset tar.

        Release 0.2.0 also kept videos in shards with odd numbers.
        """
        return f"{shard:016x}{'.shard' if shard % 2 else VIDEO_SUFFIX}"

    def _new_shard(self, bits: int) -> int:
        """Return a shard's number, made from 64 `bits`. The folder above a store's is named after its kind."""
        return (bits & ~1) | 2 if self.folder.parent.name == "videos" else bits | 1

    def tables(self) -> Iterator[tuple[int, pa.Table]]:
        """Yield each shard with the table of its records. If one vanishes meanwhile, its successor is looked for."""
        seen: set[int] = set()
        while shards := [shard for shard in self.shards() if shard not in seen]:
            seen.update(shards)
            complete = True
            with ThreadPoolExecutor(32) as pool:
                tables = (pool.map if self.folder.scheme else map)(self._table, shards)
                for shard, table in zip(shards, tables, strict=True):
                    complete = complete and table is not None
                    if table is not None:
                        yield shard, table
            if complete:
                return

    def find(self, keys: Keys | None = None) -> pa.Table:
        """Return the rows of those `keys` that it has, or all rows, in order of key and with their `shard`."""
        found = pa.concat_tables([NOTHING, *self._rows_by_shard(keys)])
        return found.take(np.unique(found["key"].to_numpy(), return_index=True)[1])

    def locate(self, keys: Keys) -> Places:
        """Return where each of the `keys` lies. It holds the table of only one shard at a time."""
        distinct, positions = np.unique(keys, return_inverse=True)
        places = np.zeros(len(distinct), PLACE)
        for rows in self._rows_by_shard(distinct):
            found = np.searchsorted(distinct, rows["key"].to_numpy())
            is_new = places["shard"][found] == ABSENT
            for name in PLACE.names or ():
                places[name][found[is_new]] = rows[name].to_numpy()[is_new]
        return places[positions]

    def notes(self, keys: Iterable[int]) -> dict[int, str]:
        """Return the notes of those `keys` that it has."""
        notes: dict[int, str] = {}
        for rows in self._rows_by_shard(np.fromiter(keys, np.uint64)):
            for key, note in zip(rows["key"].to_pylist(), rows["note"].to_pylist(), strict=True):
                notes.setdefault(key, note)
        return notes

    def _rows_by_shard(self, keys: Keys | None) -> Iterator[pa.Table]:
        wanted = None if keys is None else np.sort(keys)
        for shard, table in self.tables():
            rows = table if wanted is None else table.filter(among(table["key"].to_numpy(), wanted))
            yield rows.append_column("shard", [np.full(len(rows), shard, np.uint64)])

    def mark_used(self) -> None:
        """Note that the store is in use now. Pruning frees the least recently used features and boxes first."""
        (self.folder / "used").write(b"")

    def add(self, records: Iterable[Record]) -> None:
        """Write one shard, unless there are no `records`."""
        self._write(self._new_shard(secrets.randbits(64)), records)

    def merge(self, tick: Callable[[], object] = lambda: None) -> None:
        """Join small shards, eight or more of like size at a time, so that a record is rewritten only a few times."""
        merged = True
        while merged and len(self.shards()) >= _MERGED_AT_ONCE:
            tiers = defaultdict[int, dict[int, pa.Table]](dict)
            for shard, table in self.tables():
                if len(table) < _SMALL_RECORDS and _bytes_in(table) < _SMALL_BYTES:
                    tiers[int(math.log2(len(table)) / math.log2(_MERGED_AT_ONCE))][shard] = table
            merged = False
            for group in (group for tier in tiers.values() for group in _groups(tier)):
                if len(group) >= _MERGED_AT_ONCE:
                    self.replace(group)
                    merged = True
                    tick()

    def repair(self, shard: int) -> None:
        """Drop a shard's damaged records."""
        if (table := self._table(shard)) is not None:
            self.replace({shard: table})

    def replace(self, kept: Mapping[int, pa.Table]) -> None:
        """Put the sound records in the `kept` rows of some shards into one new shard, and delete the old shards.

        The new shard's name follows from the old ones, so jobs that do the same at once leave one copy.
        """

        def records() -> Iterator[Record]:
            written: set[int] = set()
            for shard, table in kept.items():
                for record in sound_records(self.folder / self.file_name(shard), table):
                    if record.key not in written:
                        written.add(record.key)
                        yield record

        merged = self._new_shard(key_of([(shard, table["key"].to_pylist()) for shard, table in kept.items()]))
        try:
            self._write(merged, records())
        except OSError:
            if set(kept) <= set(self.shards()):
                raise
            return  # Another job has replaced one of them first.
        for shard in kept:
            (self.folder / self.file_name(shard)).delete()

    def _write(self, shard: int, records: Iterable[Record]) -> None:
        rest = iter(records)
        if first := next(rest, None):
            write_records(self.folder / self.file_name(shard), chain([first], rest))

    def _table(self, shard: int) -> pa.Table | None:
        file = self.folder / self.file_name(shard)
        try:
            table = read_table(file)
        except OSError:
            if file.is_file():
                raise
            return None
        if table is None and not self.read_only:
            file.delete()
        return table


def places_in(found: pa.Table, keys: Keys) -> Places:
    """Return where each of the `keys` lies, according to the rows that `Store.find` gave."""
    places = np.zeros(len(keys), PLACE)
    known = found["key"].to_numpy()
    present = among(keys, known)
    rows = np.searchsorted(known, keys[present])
    for name in PLACE.names or ():
        places[name][present] = found[name].to_numpy()[rows]
    return places


def _bytes_in(table: pa.Table) -> int:
    return int(table["size"].to_numpy().sum())


def _groups(tables: Mapping[int, pa.Table]) -> Iterator[dict[int, pa.Table]]:
    """Divide the shards into groups of about `_MERGED_BYTES` at most."""
    group: dict[int, pa.Table] = {}
    size = 0
    for shard, table in tables.items():
        group[shard] = table
        size += _bytes_in(table)
        if size >= _MERGED_BYTES:
            yield group
            group = {}
            size = 0
    yield group
