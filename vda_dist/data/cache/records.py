"""Reading a store's records. Every read checks their checksums."""

import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vda_dist.core.errors import UserError
from vda_dist.core.ranges import RangeReader
from vda_dist.core.storage import Location
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import ABSENT, NOTHING, Keys, Places, Store, among, places_in

Positions = NDArray[np.int64]
_UNREADABLE = (OSError, UserError)  # A shard is gone, or is cut short.
_MENDING = threading.RLock()  # Making features again may need their video to be packed again.


@dataclass(eq=False)
class Records:
    """The records of some `keys`, by position. `places` may be out of date. Threads may share it."""

    store: Store
    keys: Keys
    places: Places
    files: RangeReader = field(init=False)

    def __post_init__(self) -> None:
        self.files = RangeReader(self.store.folder, keeps_copies=True)

    def read(self, positions: Positions, make: Callable[[Positions], Sequence[Record]]) -> list[bytes]:
        """Return the contents of the records at `positions`.

        A record that has moved is looked up again. `make` computes those that are lost or damaged, and they are stored.
        """
        with suppress(*_UNREADABLE):  # A lasting fault comes up again below.
            contents = _read(self.store, self.files, self.places[positions])
            if None not in contents:
                return [content for content in contents if content is not None]
        with _MENDING:
            contents = self._looked_up(positions)
            lost = [place for place, content in enumerate(contents) if content is None]
            if lost:
                for shard in set(self.places["shard"][positions[lost]].tolist()) - {ABSENT}:
                    self.store.repair(shard)
                made = make(positions[lost])
                self.store.add(made)
                for place, record in zip(lost, made, strict=True):
                    contents[place] = record.content
                self.store.merge()
                self.places = self.store.locate(self.keys)
        return [content for content in contents if content is not None]

    def _looked_up(self, positions: Positions) -> list[bytes | None]:
        """Find the records again and read them. Try again if another job replaces one of their shards meanwhile."""
        while True:
            self.files.drop_copies()
            self.places = self.store.locate(self.keys)
            self.files = RangeReader(self.store.folder, keeps_copies=True)
            places = self.places[positions]
            try:
                return _read(self.store, self.files, places)
            except _UNREADABLE:
                if set(places["shard"].tolist()) <= {ABSENT, *self.store.shards()}:
                    raise


class Lookup:
    """Reads a store as it was at the first look-up. It never writes, and an unreadable store counts as empty."""

    def __init__(self, folder: Location) -> None:
        self._store = Store(folder, read_only=True)
        self._files = RangeReader(folder)

    def contents(self, keys: Sequence[int]) -> list[bytes | None]:
        try:
            return _read(self._store, self._files, places_in(self._rows, np.array(keys, np.uint64)))
        except _UNREADABLE:
            return [None] * len(keys)

    def note(self, key: int) -> str | None:
        known = self._rows["key"].to_numpy()
        wanted = np.array([key], np.uint64)
        if not among(wanted, known)[0]:
            return None
        note: str | None = self._rows["note"][np.searchsorted(known, wanted)[0]].as_py()
        return note

    @cached_property
    def _rows(self) -> pa.Table:
        try:
            return self._store.find().combine_chunks()
        except _UNREADABLE:
            return NOTHING


def _read(store: Store, files: RangeReader, places: Places) -> list[bytes | None]:
    """Return the content at each of the `places`, or None for a record that is absent or damaged."""
    listed = places.tolist()
    stored = iter(files.read([(store.file_name(shard), at, size) for shard, at, size, _ in listed if size]))
    contents: list[bytes | None] = []
    for *_, size, crc in listed:
        content = next(stored) if size else None
        is_sound = content is not None and zlib.crc32(content) == crc
        contents.append(content if is_sound else None)
    return contents
