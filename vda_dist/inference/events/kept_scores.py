"""Keeping the scores of a recording's windows in the cache, so that it is decoded and classified only once.

A record holds a chunk of consecutive windows, under the file's hash and the number of the first of them. Once the whole
recording has been read, one more record lists its chunks. A recording that lacks that list, or any chunk in it, is
decoded again, and only the windows that are in no chunk are classified.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from vda_dist.core.errors import VdaError
from vda_dist.core.events import Listener, warning
from vda_dist.core.parallel import thread_map
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import claim
from vda_dist.data.cache.layout import is_writable, store_of
from vda_dist.data.cache.records import Lookup
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import ABSENT, key_of
from vda_dist.data.packing.content_ids import hashes_of
from vda_dist.data.sources.listing import Listing
from vda_dist.inference.events.scored_windows import ScoredWindow, WindowScorer
from vda_dist.video.decode_subprocess import recording_faults
from vda_dist.video.packed import encoding
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.window_reader import Reading, WindowReader

_RECIPE = 1  # Raise it when the same model would give a window another answer, so that kept ones are made again.
CHUNK_WINDOWS = 128


@dataclass
class Contents:
    """What a whole recording has. The paths of its `skipped` parts lack its name, which is not kept."""

    count: int  # Its windows, with those that could not be read
    seconds: float  # Where it ends
    chunks: list[tuple[int, int]] = field(default_factory=list)  # The number of each one's first window, and its length
    skipped: list[Skipped] = field(default_factory=list)


_CONTENTS = TypeAdapter(Contents)
_CHUNK = TypeAdapter(list[ScoredWindow], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class KeptScores:
    """The scores that one `model` gives the windows of one `reader`. A cache that fails only makes it keep nothing."""

    def __init__(self, cache: Location, model: object, reader: WindowReader, listen: Listener) -> None:
        self.reader = reader
        self._cache = cache
        self._listen = listen
        self._store = store_of(cache, "scores", _RECIPE, encoding.RECIPE, model, repr(reader))
        self._lookup = Lookup(self._store.folder)
        self._is_writable = is_writable(cache)

    def recordings(self, listing: Listing, location: Location) -> list["KeptRecording | None"]:
        """Return what is kept of each video of the input at `location`, or None for one that nothing can be kept of."""
        hashes: Sequence[int | str] = [""] * len(listing.entries)
        with suppress(OSError, VdaError):  # If it is a video's fault, decoding it gives the reason.
            if self._is_writable or self._store.shards():
                cache = self._cache if self._is_writable else None
                hashes = hashes_of(listing.root, listing.entries, cache, thread_map, self._listen)
        owners = np.array([hashed for hashed in hashes if isinstance(hashed, int)], np.uint64)
        self._write(lambda: claim(self._cache, location, owners))
        self._write(self._store.mark_used)
        return [KeptRecording(self, hashed) if isinstance(hashed, int) else None for hashed in hashes]

    def read(self, key: int) -> bytes | None:
        """Return a record's content, or None. A damaged record is dropped, so that a new one can take its place."""
        if self._lookup.note(key) is None:
            return None
        (content,) = self._lookup.contents([key])
        if content is None:
            self._write(lambda: self._repair(key))
        return content and zlib.decompress(content)

    def add(self, key: int, owner: int, content: bytes) -> None:
        self._write(lambda: self._store.add([Record(key, owner, zlib.compress(content, 1))]))

    def merge(self) -> None:
        """Join the small files that `add` has written. Nothing can be read afterwards."""
        self._write(self._store.merge)

    def _repair(self, key: int) -> None:
        (shard,) = self._store.locate(np.array([key], np.uint64))["shard"].tolist()
        if shard != ABSENT:
            self._store.repair(shard)
        self._lookup = Lookup(self._store.folder)

    def _write(self, write: Callable[[], None]) -> None:
        if not self._is_writable:
            return
        try:
            write()
        except (OSError, VdaError) as error:
            self._is_writable = False
            self._listen(warning(f"no more scores are kept, as the cache {self._cache} failed: {error}"))


class KeptRecording:
    """The kept scores of the file whose hash is `owner`. `contents` is None until all of it has been read."""

    def __init__(self, scores: KeptScores, owner: int) -> None:
        self._scores = scores
        self._owner = owner
        stored = scores.read(key_of(owner))
        self.contents = _CONTENTS.validate_json(stored) if stored else None

    def replay(
        self, name: str, read_again: Callable[[], Reading], scorer: WindowScorer
    ) -> Iterator[ScoredWindow | Skipped]:
        """Yield what a pass over the recording gave. If a chunk has been lost, the rest comes from `read_again`."""
        assert self.contents
        latest_start = -1.0
        for first, length in self.contents.chunks:
            chunk = self._chunk(name, self.contents.count, first)
            if len(chunk) != length:
                results = self.score(name, read_again(), scorer)
                yield from (result for result in results if isinstance(result, Skipped) or result.start > latest_start)
                return
            latest_start = chunk[-1].start
            yield from chunk
        yield from (replace(part, path=name + part.path) for part in self.contents.skipped)

    def score(self, name: str, reading: Reading, scorer: WindowScorer) -> Iterator[ScoredWindow | Skipped]:
        """Yield the answer for each window of the `reading`. Those that are not kept yet are classified, and kept."""
        contents = Contents(reading.count, reading.end)
        kept_chunks: dict[int, int] = {}  # The length of each chunk that was found, by its first window's number
        kept_until = 0
        new_chunk: list[ScoredWindow] = []
        may_be_transient = False
        windowing = self._scores.reader.windowing

        def number_of(window: Window | ScoredWindow) -> int:
            return round((window.start - reading.cut.start) / reading.cut.hop) if reading.cut else 0

        def with_kept_answers() -> Iterator[Window | ScoredWindow | Skipped]:
            nonlocal may_be_transient
            chunk = deque[ScoredWindow]()
            while True:
                with recording_faults() as faults:
                    result = next(reading.results, None)
                may_be_transient = may_be_transient or bool(faults)
                if result is None:
                    return
                if isinstance(result, Skipped):
                    yield result
                    continue
                if not reading.cut and windowing and windowing.cut(result.end - result.start):
                    may_be_transient = True  # It is read whole because measuring it failed.
                if not chunk or chunk[0].start != result.start:
                    chunk = deque(self._chunk(name, reading.count, number_of(result)))
                    if chunk:
                        kept_chunks[number_of(result)] = len(chunk)
                yield chunk.popleft() if chunk else result

        def keep_new_chunk() -> None:
            if new_chunk:
                first = number_of(new_chunk[0])
                nameless = [replace(window, path="") for window in new_chunk]
                self._scores.add(key_of(self._owner, reading.count, first), self._owner, _CHUNK.dump_json(nameless))
                contents.chunks.append((first, len(new_chunk)))
                new_chunk.clear()

        try:
            for result in scorer.scored(with_kept_answers()):
                if isinstance(result, Skipped):
                    # A video's first result is read ahead in another thread, whose faults are not seen here.
                    may_be_transient = may_be_transient or not (contents.chunks or new_chunk)
                    contents.skipped.append(replace(result, path=result.path.removeprefix(name)))
                elif (number := number_of(result)) in kept_chunks:
                    keep_new_chunk()
                    contents.chunks.append((number, kept_chunks[number]))
                    kept_until = number + kept_chunks[number]
                elif number >= kept_until:
                    if new_chunk and (len(new_chunk) == CHUNK_WINDOWS or number != number_of(new_chunk[-1]) + 1):
                        keep_new_chunk()
                    new_chunk.append(result)
                yield result
        finally:  # A search that is stopped keeps what it has done.
            keep_new_chunk()
        if not may_be_transient and not self.contents:
            self._scores.add(key_of(self._owner), self._owner, _CONTENTS.dump_json(contents))

    def _chunk(self, name: str, count: int, first: int) -> list[ScoredWindow]:
        """Return the chunk that begins with number `first` of the `count` windows. If there is none, it is empty."""
        stored = self._scores.read(key_of(self._owner, count, first))
        return [replace(window, path=name) for window in _CHUNK.validate_json(stored)] if stored else []
