"""Packing a listing into the cache. Only the videos whose content it lacks are packed."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress
from vda_dist.core.hashing import digest
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import Claim, claim, reserve
from vda_dist.data.cache.layout import is_writable
from vda_dist.data.cache.records import Positions
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import ABSENT, Keys, Store, among
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.packing.cached_dataset import (
    CACHED_SCHEMA,
    ENTRY,
    CachedDataset,
    copy_keys,
    video_key,
    video_record,
    video_store,
)
from vda_dist.data.packing.content_ids import content_id_of, hash_of, hashes_of, in_tasks, is_unchanged
from vda_dist.data.packing.packer import (
    commit,
    copy_video,
    encode_video,
    facts_of_entry,
    in_order,
    nothing_readable,
    read_index,
    signature_of,
    write_index,
)
from vda_dist.data.sources.listing import Listing
from vda_dist.video.entries import Entry, UnreadableVideo
from vda_dist.video.originals import Packed
from vda_dist.video.packed.encoding import PackingOfVersion1
from vda_dist.video.retrying import with_retry
from vda_dist.video.transient_faults import TransientFault

_REASON = "unreadable"  # The key in a record's note that says why a video cannot be packed
_CHANGED = "it changed while it was read"
_VIDEOS_A_PART = 1 << 14  # A larger index is written in parts, to bound the memory that it takes.
_MOST_PARTS = 12  # Each part reads the tables of all shards, so more parts for more videos would take quadratic time.
_ROWS_AS_OBJECTS = 1 << 10  # How many rows are Python dictionaries at a time


@dataclass(frozen=True, slots=True)
class _Video:
    entry: Entry
    original: int
    content_id: int


@dataclass(frozen=True)
class _Videos:
    """Many videos, by position. Arrays take a sixth of the memory of an object for each."""

    entries: list[Entry]
    originals: Keys
    content_ids: Keys

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, position: int) -> _Video:
        return _Video(self.entries[position], int(self.originals[position]), int(self.content_ids[position]))

    def take(self, positions: Positions) -> "_Videos":
        entries = [self.entries[position] for position in positions]
        return _Videos(entries, self.originals[positions], self.content_ids[positions])


@dataclass(frozen=True)
class _Task:
    """The videos of one shard, and what is still to be done for each. One that is copied is not encoded."""

    videos: _Videos
    try_copying: NDArray[np.bool_]
    lacks_encoding: NDArray[np.bool_]


@dataclass(frozen=True)
class CachedListing:
    """A `listing` that the user calls `name`, and its dataset in a cache.

    Version 1 hashed the encoder's bytes, for a segment's content id and for the fingerprint. `as_version_1` does too.
    """

    listing: Listing
    name: Location
    packing: Packing
    cache: Location
    as_version_1: bool = False

    @property
    def _encoding(self) -> Packing:
        return PackingOfVersion1(*self.packing.encoding) if self.as_version_1 else self.packing

    @property
    def _store(self) -> Store:
        return video_store(self.cache, self._encoding)

    def find(self) -> Dataset | None:
        """Return the listing's dataset, if its index is undamaged and the shards that it points to exist."""
        reserve(self.cache, self.name)
        if self.as_version_1:
            # The run began on this dataset. Packing again need not give the same bytes, or the same segments.
            stored = Dataset.find(self.cache / "datasets" / signature_of(self.listing, self.packing))
            if stored:
                return stored
        try:
            found = Dataset.find(self._index_folder())
        except UserError:  # It is damaged, and `pack` writes it again.
            return None
        if not found:
            return None
        table = found.table("file", "record", "original", "content_id")
        if is_writable(self.cache):
            claim(self.cache, self.name, np.concatenate([column.to_numpy() for column in table.columns[1:]]))
        needed_shards = set(table["file"].unique().to_pylist())
        return self._opened(found) if needed_shards <= set(self._store.shards()) else None

    def pack(self, run: ParallelMap, listen: Listener) -> Dataset:
        """Pack what the cache lacks, and return the dataset. Jobs that share the cache may do this at the same time."""
        folder, left_out = self._pack_and_index(run, listen)
        pa.default_memory_pool().release_unused()  # Arrow would keep what the index took for the rest of the job.
        index = read_index(folder, "content_id", "record")
        fingerprint = None
        if self.as_version_1:
            claim(self.cache, self.name, index["content_id"].to_numpy())
        else:
            hashed = hashlib.sha256(index["content_id"].to_numpy())
            if self.packing.copy:
                hashed.update(index["record"].to_numpy())  # These keys say which of the videos are copies.
            fingerprint = digest(self.packing.encoding, hashed.hexdigest())
        skipped = sorted(self.listing.skipped + left_out, key=lambda skip: skip.path)
        return self._opened(commit(folder, 0, self.listing.classes, self.packing, skipped, folder.name, fingerprint))

    def _pack_and_index(self, run: ParallelMap, listen: Listener) -> tuple[Location, list[Skipped]]:
        """Return the folder of the new index, and the listed videos that it leaves out."""
        videos, skipped_for_now = self._hashed(run, listen)  # The next job tries the skipped ones again.
        claim(self.cache, self.name, np.append(videos.content_ids, videos.originals))

        reasons = self._add_missing(videos, run, listen)
        has_failed = among(videos.content_ids, np.array(sorted(reasons), np.uint64))
        failed = (videos[position] for position in np.flatnonzero(has_failed).tolist())
        skipped_for_now += [Skipped(video.entry.name, reasons[video.content_id]) for video in failed]
        videos = videos.take(np.flatnonzero(~has_failed))
        # An index that lacks such videos gets another folder, where the next job will not find it.
        folder = self._index_folder(*sorted(skip.path for skip in skipped_for_now))
        return folder, skipped_for_now + self._write_index(videos, folder, skipped_for_now)

    def _hashed(self, run: ParallelMap, listen: Listener) -> tuple[_Videos, list[Skipped]]:
        """Return the listed videos whose files can be read, and the others."""
        listing = self.listing
        entries = []
        originals = []
        skipped = []
        hashes = hashes_of(listing.root, listing.entries, self.cache, run, listen)
        for entry, original in zip(listing.entries, hashes, strict=True):
            if isinstance(original, str):
                skipped.append(Skipped(entry.name, original))
            else:
                entries.append(entry)
                originals.append(original)
        content_ids = np.fromiter(map(content_id_of, originals, entries), np.uint64)
        return _Videos(entries, np.array(originals, np.uint64), content_ids), skipped

    def _lookup(self, videos: _Videos) -> tuple[Keys, NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the key of each video's packed form, whether the store lacks that, and whether copying is untried."""
        ids = videos.content_ids
        lacks_encoding = self._store.locate(ids)["shard"] == ABSENT
        if not self.packing.copy:
            return ids, lacks_encoding, np.zeros(len(ids), bool)
        keys_of_copies = copy_keys(ids)
        copies = self._store.locate(keys_of_copies)
        is_copied = copies["size"] > 0
        return np.where(is_copied, keys_of_copies, ids), lacks_encoding & ~is_copied, copies["shard"] == ABSENT

    def _tasks(self, videos: _Videos) -> list[_Task]:
        """Divide the videos that the store lacks. Of identical ones, only the first is packed."""
        _, absent, untried = self._lookup(videos)
        distinct = np.sort(np.unique(videos.content_ids, return_index=True)[1])
        missing = distinct[(absent | untried)[distinct]]
        parts = map(np.array, in_tasks(missing.tolist()))
        return [_Task(videos.take(part), untried[part], absent[part]) for part in parts]

    def _add_missing(self, videos: _Videos, run: ParallelMap, listen: Listener) -> dict[int, str]:
        """Pack the videos that the store lacks. Return, by content id, why any was left out this time."""
        root = self.listing.root
        tasks = self._tasks(videos)
        total = sum(len(task.videos) for task in tasks)
        if tasks:
            listen(Progress(f"Packing {root.name}", 0, total))
        reasons = {}
        done = 0
        for count, shard_reasons in run(partial(_pack_shard, root, self._encoding, self._store), tasks):
            reasons.update(shard_reasons)
            done += count
            listen(Progress(f"Packing {root.name}", done, total))
        if done:  # As a task, so that under torchrun one rank does it, and all then see the same shards.
            list(run(Store.merge, [self._store]))
        return reasons

    def _write_index(self, videos: _Videos, folder: Location, skipped_for_now: list[Skipped]) -> list[Skipped]:
        """Write the index of the `videos`, and return those that cannot be read.

        `skipped_for_now` were left out earlier. They serve only to give a reason if no video is left.
        """
        keys, _, untried = self._lookup(videos)
        if untried.any():
            raise self._not_shared()
        unreadable: dict[int, Skipped] = {}

        def parts() -> Iterator[pa.Table]:
            for positions in self._index_parts(videos):
                yield self._index_rows(videos, keys, positions, unreadable)
            if len(unreadable) == len(videos):
                raise nothing_readable(self.listing, skipped_for_now[0] if skipped_for_now else unreadable[0])

        write_index(parts(), CACHED_SCHEMA, folder)
        return list(unreadable.values())

    def _index_parts(self, videos: _Videos) -> list[Positions]:
        """Divide the positions of the `videos` by rising ranges of content id, so that each part is sorted alone."""
        # Version 1 orders some videos by the hash of their packed bytes, which is not known yet.
        count = 1 if self.as_version_1 else min(math.ceil(len(videos) / _VIDEOS_A_PART), _MOST_PARTS)
        numbers = np.fromiter(((int(content_id) * count) >> 64 for content_id in videos.content_ids), np.uint8)
        return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    def _index_rows(
        self, videos: _Videos, keys: Keys, positions: Positions, unreadable: dict[int, Skipped]
    ) -> pa.Table:
        """Return the sorted rows of the `videos` at some `positions`. Those that have none go into `unreadable`."""
        found = self._store.find(keys[positions])
        found_keys = found["key"].to_numpy()
        if not among(keys[positions], found_keys).all():
            raise self._not_shared()
        tables = []
        for batch in np.array_split(positions, math.ceil(len(positions) / _ROWS_AS_OBJECTS)):
            records = found.take(np.searchsorted(found_keys, keys[batch])).to_pylist()
            rows = []
            for position, stored in zip(batch.tolist(), records, strict=True):
                facts = json.loads(stored["note"])
                if _REASON in facts:
                    unreadable[position] = Skipped(videos[position].entry.name, facts[_REASON])
                else:
                    rows.append(self._index_row(videos[position], stored, facts))
            tables.append(pa.Table.from_pylist(rows, CACHED_SCHEMA))
        return in_order(tables)

    def _index_row(self, video: _Video, stored: dict[str, Any], facts: dict[str, Any]) -> dict[str, Any]:
        """Return a video's row of the index. `stored` is its row in the store, and `facts` are those in its note."""
        entry = video.entry
        by_bytes = self.as_version_1 and (entry.span or entry.is_frames)
        content_id = int(facts["checksum"][:16], 16) if by_bytes else video.content_id
        row = facts_of_entry(entry, content_id) | {"content_id": content_id, "record": stored["key"]}
        row |= {"original": video.original, "entry": ENTRY.dump_json(entry, exclude_defaults=True)}
        return stored | facts | row | {"file": stored["shard"], "shard": 0}

    def _not_shared(self) -> UserError:
        return UserError(f"Not every node sees the same {self.cache}. Put the cache on a shared disk or at a URI.")

    def _index_folder(self, *left_out: str) -> Location:
        """Return the folder for the index that lacks the videos with the paths `left_out`."""
        signature = signature_of(self.listing, self.packing)
        return Claim.of(self.cache, self.name).folder / digest(signature, self.as_version_1, left_out)

    def _opened(self, dataset: Dataset) -> Dataset:
        return CachedDataset(**vars(dataset), store=self._store, root=self.listing.root)


def _pack_shard(root: Location, packing: Packing, store: Store, task: _Task) -> tuple[int, dict[int, str]]:
    """Pack a task's videos into the store. Return their number, and why any was left out, by content id."""
    reasons = {}

    def records() -> Iterator[Record]:
        for position in range(len(task.videos)):
            video = task.videos[position]
            try:
                yield from _records_of(root, video, packing, task.try_copying[position], task.lacks_encoding[position])
            except UnreadableVideo as error:
                reasons[video.content_id] = str(error)

    store.add(records())
    return len(task.videos), reasons


def _records_of(
    root: Location, video: _Video, packing: Packing, try_copying: bool, lacks_encoding: bool
) -> list[Record]:
    """Return the records that the store lacks for a video.

    A fault of the video's content becomes a record too. A fault that must not be cached is raised instead.
    """
    records = []
    if try_copying:
        if copied := copy_video(root, video.entry, packing):
            return [_record_of(video, copied)]
        records.append(Record(video_key(video.content_id, copied=True), video.content_id))
    if lacks_encoding:
        try:
            packed = encode_video(root, video.entry, packing)
        except TransientFault:
            raise
        except UnreadableVideo as error:
            records.append(Record(video.content_id, video.content_id, note=json.dumps({_REASON: str(error)})))
        else:
            return [*records, _record_of(video, packed)]
    if not _is_as_listed(root, video):
        raise UnreadableVideo(_CHANGED)
    return records


def _record_of(video: _Video, packed: Packed) -> Record:
    """Return a packed video's record, unless its original has changed since it was hashed."""
    if not (video.entry.span or video.entry.is_frames) and int(packed.content_id, 16) != video.content_id:
        raise UnreadableVideo(_CHANGED)
    return video_record(video.content_id, packed.video)


def _is_as_listed(root: Location, video: _Video) -> bool:
    """Return whether a video's original is unchanged since it was hashed."""
    entry = video.entry
    if entry.span and not (entry.is_frames or entry.member):  # A recording is not read again for each segment.
        return is_unchanged(root, entry)
    return with_retry(root, entry, partial(hash_of, root, entry)) == video.original
