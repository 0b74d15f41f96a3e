"""Reading the videos that a run was given in the packed form in which it saw them, so that their features are reused.

Which videos those are is a fact of the run, and not of the cache: a video that the cache lacks is packed in memory.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.data.cache.records import Lookup
from vda_dist.data.cache.store import Keys, among
from vda_dist.data.dataset.video_index import picture_keys
from vda_dist.data.packing.cached_dataset import video_key, video_record, video_store
from vda_dist.data.packing.content_ids import content_id_of, hash_of, hash_of_bytes, hash_store, stamp_key
from vda_dist.inference.packed_windows import PackedPixels
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import Entry, UnreadableVideo
from vda_dist.video.originals import Original, Packed, copy_original, pack_original
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.stillness import is_still
from vda_dist.video.windows.window_reader import Reading


@dataclass(frozen=True, eq=False)
class SeenVideos:
    """The raw videos that a run was given."""

    ids: Keys  # Their content ids, in ascending order
    packing: Packing  # The form in which the run saw them
    cache: Location  # It is only read.

    @staticmethod
    def by_all(runs: Sequence["SeenVideos"]) -> "SeenVideos":
        """Return the videos that all `runs` saw in the same form. Fused runs share a video's pixels."""
        first = runs[0]
        ids = first.ids
        for other in runs[1:]:
            ids = ids[among(ids, other.ids) & (other.packing == first.packing)]
        return replace(first, ids=ids)

    def instead_of(self, reading: Reading, original: Original, name: str, decode: PackedPixels) -> Reading:
        """Return a reading of the video's packed form, in place of `reading`, which is of its original.

        `reading` itself is returned if the run did not see the video, or if it cuts the video into windows.
        """
        span = original.entry.span
        if not len(self.ids) or not (reading.is_whole or span):
            return reading
        try:
            content_id = content_id_of(self._hash(original), original.entry)
            if not among(np.array([content_id], np.uint64), self.ids)[0]:
                return reading
            content, metadata = self._packed(content_id, original)
        except (OSError, UnreadableVideo):  # Reading the original gives the reason.
            return reading
        frames = metadata["frames"]
        rate = metadata["fps"]
        aspect = metadata["aspect"]
        (key,) = picture_keys(np.array([content_id], np.uint64), np.array([metadata["checksum"]], "S8")).tolist()
        start = span.start if span else 0.0
        end = span.end if span else frames / rate
        pixels = decode.on_demand(content, frames, aspect)
        window = Window(
            name,
            start,
            end,
            pixels,
            frames,
            rate,
            aspect,
            picture_key=key,
            decoder=decode.decoder(),
            is_still=is_still(pixels, frames),
        )
        return replace(reading, results=iter([window]))

    def _hash(self, original: Original) -> int:
        """Return the hash of the video's file, from the cache if the file has not changed since."""
        root = original.source
        entry = original.entry
        if isinstance(root, bytes):
            return hash_of_bytes(root)
        note = self._hashes.note(stamp_key(root, entry))
        return int(note) if note else self._hash_file(root, replace(entry, span=None, label=None, group=None))

    def _packed(self, content_id: int, original: Original) -> tuple[bytes, dict[str, Any]]:
        """Return the packed video and its metadata, from the cache or else by packing it in memory."""
        key = content_id
        copy_key = video_key(content_id, copied=True)
        # Until copying a video has been tried, an encoded one in the cache is not what the run saw.
        if self.packing.copy and self._videos.note(copy_key) != "":
            key = copy_key
        (content,) = self._videos.contents([key])
        note = self._videos.note(key)
        if content is None or note is None:
            record = video_record(content_id, self._pack(original).video)
            return record.content, json.loads(record.note)
        return content, json.loads(note)

    def _pack(self, original: Original) -> Packed:
        arguments = original.source, original.entry, self.packing
        copied = isolated(copy_original, *arguments) if self.packing.copy else None
        return copied or isolated(pack_original, *arguments)

    @cached_property
    def _hash_file(self) -> Callable[[Location, Entry], int]:
        """A function that hashes a file and remembers the result, so that a recording's segments share it."""
        return lru_cache(maxsize=64)(hash_of)

    @cached_property
    def _hashes(self) -> Lookup:
        return Lookup(hash_store(self.cache).folder)

    @cached_property
    def _videos(self) -> Lookup:
        return Lookup(video_store(self.cache, self.packing).folder)
