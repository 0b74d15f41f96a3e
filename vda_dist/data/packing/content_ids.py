"""A video's identity: the hash of its original, and for a segment its times and box. No name or folder is in it.

A file is hashed again when its path, size, modification time or change time differs.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.events import Listener, Progress
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.cache.layout import store_of
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import NOTHING, Keys, Store, among, key_of
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.reading.frame_order import frames_of
from vda_dist.video.reading.joined_files import JoinedEntry
from vda_dist.video.retrying import with_retry

T = TypeVar("T")
Hashed = int | str  # An original's hash, or the reason that it has none
_BLOCK = 1 << 22
_MAX_FILES_WITHOUT_PROGRESS = 256


def hash_of_bytes(content: bytes) -> int:
    """Return what `hash_of` would for a file with this content."""
    return int(hashlib.sha256(content).hexdigest()[:16], 16)


def hash_of(root: Location, entry: Entry) -> int:
    """Return the first 64 bits of the SHA-256 of an entry's whole file, member of a shard, frames or joined files."""
    hashed = hashlib.sha256()
    if isinstance(entry, JoinedEntry):
        for part in entry.parts:
            hashed.update(hash_of(root, part.entry).to_bytes(8))
    elif entry.is_frames:
        for name in frames_of(root / entry.path):
            hashed.update(hashlib.sha256((root / entry.path / name).read()).digest())
    elif entry.member:
        member = entry.member
        with (root / member.archive).open() as file:
            hashed.update(file.read_at(member.size, member.offset))
    else:
        with (root / entry.path).open() as file:
            while block := file.read(_BLOCK):
                hashed.update(block)
            if file.tell() < file.size():
                raise OSError(f"It ended after {file.tell()} of its {file.size()} bytes")
    return int(hashed.hexdigest()[:16], 16)


def content_id_of(original: int, entry: Entry) -> int:
    """Return the content id of an entry whose `hash_of` is `original`."""
    span = entry.span
    content_id = key_of(original, f"{span.start:.6f}", f"{span.end:.6f}", span.perhaps_cut) if span else original
    return key_of(content_id, repr(entry.box)) if entry.box else content_id


def stamp_key(root: Location, entry: Entry) -> int:
    """Return the key under which a file's hash is cached. It changes when the file is changed or moved."""
    return key_of(root.scheme, root.query, f"{root.path}/{entry.path}", entry.stamp)


def is_unchanged(root: Location, entry: Entry, span: Span | None = None) -> bool:
    """Return whether an entry's file has the stamp that it was listed with. A folder of frames is not checked.

    Of joined files, only those that show the `span` are checked, if one is given.
    """
    if isinstance(entry, JoinedEntry):
        parts = entry.parts_in(span) if span else entry.parts
        return all(is_unchanged(root, part.entry) for part in parts)
    path = entry.member.archive if entry.member else entry.path
    return entry.is_frames or (root / path).has_stamp(entry.stamp)


def hash_store(cache: Location) -> Store:
    """Return the store that maps each `stamp_key` to its file's hash."""
    return store_of(cache, "hashes")


def in_tasks(items: Sequence[T]) -> list[Sequence[T]]:
    """Divide `items` into tasks.

    A few videos are still spread over many cores, and many give shards of about 100 MB.
    """
    size = min(max(math.ceil(len(items) / 64), 8), 256)
    return [items[first : first + size] for first in range(0, len(items), size)]


def hashes_of(
    root: Location, entries: Sequence[Entry], cache: Location | None, run: ParallelMap, listen: Listener
) -> list[Hashed]:
    """Return the hash of each entry's original. A file is read once, and with a `cache` not again until it changes."""
    store = hash_store(cache) if cache else None
    all_keys = np.fromiter((stamp_key(root, entry) for entry in entries), np.uint64)
    keys, first_entries, files = np.unique(all_keys, return_index=True, return_inverse=True)
    hashes, is_known = _stored_hashes(store, keys)
    unknown = np.sort(first_entries[~is_known])
    tasks = [[entries[position] for position in part] for part in in_tasks(unknown.tolist())]
    reasons: dict[int, str] = {}  # By the file's place in `keys`
    done = 0
    for found in run(partial(_hash_files, root, store), tasks):
        places = np.searchsorted(keys, np.fromiter(found, np.uint64))
        for place, hashed in zip(places.tolist(), found.values(), strict=True):
            if isinstance(hashed, str):
                reasons[place] = hashed
            else:
                hashes[place] = hashed
        done += len(found)
        if len(unknown) > _MAX_FILES_WITHOUT_PROGRESS:
            listen(Progress(f"Reading {root.name}", done, len(unknown)))
    if store and tasks:
        store.merge()
    return [reasons.get(place, int(hashes[place])) for place in files]


def _stored_hashes(store: Store | None, keys: Keys) -> tuple[Keys, NDArray[np.bool_]]:
    """Return the hash under each of the ascending `keys`, and whether the store has one.

    A hash is stored in the column `owner` of its record.
    """
    found = store.find(keys) if store else NOTHING
    is_known = among(keys, found["key"].to_numpy())
    hashes = np.zeros(len(keys), np.uint64)
    hashes[is_known] = found["owner"].to_numpy()
    return hashes, is_known


def _hash_files(root: Location, store: Store | None, entries: Sequence[Entry]) -> dict[int, Hashed]:
    """Return each file's hash by its `stamp_key`."""
    found: dict[int, Hashed] = {}
    for entry in entries:
        key = stamp_key(root, entry)
        try:
            found[key] = with_retry(root, entry, partial(hash_of, root, entry))
        except UnreadableVideo as error:
            found[key] = str(error)
    if store:
        store.add(Record(key, hashed, note=str(hashed)) for key, hashed in found.items() if isinstance(hashed, int))
    return found
