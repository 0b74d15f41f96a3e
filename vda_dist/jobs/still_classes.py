"""Finding the source's classes in which nothing moves, such as "door open". Their videos must not count as idle."""

from collections import defaultdict

import numpy as np
from joblib import cpu_count

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.storage import Location
from vda_dist.data.cache.layout import is_writable, store_of
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.inference import stillness
from vda_dist.inference.packed_windows import PackedPixels

_SAMPLE_SIZE = 100
_MAX_THREADS = 16
_CACHE_VERSION = 1  # Raise it whenever `stillness.is_still` changes its answers.


def still_classes(source: Dataset, cache: Location) -> list[str]:
    """Return the classes of which a random sample has two or more still videos, and fewer that move.

    A class's videos are decoded only until the others can no longer change the answer.
    """
    sample = source.first(_SAMPLE_SIZE)
    index = sample.index()
    rows_by_class = defaultdict[str, list[int]](list)
    for row, label in enumerate(sample.column("label")):
        if label:
            rows_by_class[label].append(row)
    is_still: dict[int, bool] = {}
    while True:
        to_decode = [row for rows in rows_by_class.values() for row in _next_to_decode(rows, is_still)]
        if not to_decode:
            break
        is_still.update(zip(to_decode, _stillness(index.part(np.array(to_decode)), cache), strict=True))
    return sorted(name for name, rows in rows_by_class.items() if _lacking_still_videos(rows, is_still) <= 0)


def _lacking_still_videos(rows: list[int], is_still: dict[int, bool]) -> int:
    """Return how many more of a class's `rows` must turn out to be still for the class to count as still."""
    return max(2, len(rows) // 2 + 1) - sum(is_still.get(row, False) for row in rows)


def _next_to_decode(rows: list[int], is_still: dict[int, bool]) -> list[int]:
    """Return the fewest further `rows` of a class that could settle the answer, or none if it is settled."""
    unseen = [row for row in rows if row not in is_still]
    lacking = _lacking_still_videos(rows, is_still)
    return unseen[: max(min(lacking, len(unseen) - lacking + 1), 0)]


def _stillness(index: VideoIndex, cache: Location) -> list[bool]:
    """Return whether each video of `index` is still. The answers are kept in the cache, if it can be written."""
    store = store_of(cache, "stillness", _CACHE_VERSION, repr(stillness.SAMPLING))
    keys = index.picture_keys.tolist()
    is_cached = is_writable(cache)
    notes = store.notes(keys) if is_cached else {}
    new_records = []
    context = DistributedContext(threads=min(cpu_count(), _MAX_THREADS))
    decode = PackedPixels({stillness.THUMBNAILS: stillness.SAMPLING}, lambda: "pyav", context)
    missing = [row for row, key in enumerate(keys) if key not in notes]
    for first in range(0, len(missing), _MAX_THREADS):
        rows = missing[first : first + _MAX_THREADS]
        decoded = decode(index.read(rows), index.frame_counts[rows], index.aspects[rows])
        for row, pixels in zip(rows, decoded, strict=True):
            notes[keys[row]] = "still" if stillness.is_still(pixels[stillness.THUMBNAILS]) else "moves"
            new_records.append(Record(keys[row], int(index.content_ids[row]), note=notes[keys[row]]))
    if new_records and is_cached:
        store.add(new_records)
        store.merge()
    return [notes[key] == "still" for key in keys]
