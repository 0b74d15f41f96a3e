"""Finding how large the movers of packed videos are, and so which are still. The cache remembers each answer."""

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, Progress, ignore
from vda_dist.core.storage import Location
from vda_dist.data.cache.layout import is_writable, store_of
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.inference.packed_windows import PackedPixels
from vda_dist.video.windows import stillness
from vda_dist.video.windows.zoom import size_of

_CACHE_VERSION = 2  # Raise it whenever `stillness.judge` or `size_of` changes its answers.
_VIDEOS_AT_ONCE = 16


def are_still(index: VideoIndex, cache: Location, context: DistributedContext, listen: Listener = ignore) -> list[bool]:
    """Return whether each video of `index` is still."""
    return [size == 0 for size in mover_sizes(index, cache, context, listen)]


def mover_sizes(
    index: VideoIndex, cache: Location, context: DistributedContext, listen: Listener = ignore
) -> list[float]:
    """Return the size of each video's mover, which is 0 in a still one. Those that are cached are not decoded."""
    store = store_of(cache, "stillness", _CACHE_VERSION, repr(stillness.SAMPLING))
    keys = index.picture_keys.tolist()
    uses_cache = is_writable(cache)
    notes = store.notes(keys) if uses_cache else {}
    on_cpu = DistributedContext(threads=context.threads)
    decode = PackedPixels({stillness.THUMBNAILS: stillness.SAMPLING}, lambda: "pyav", on_cpu)
    missing = [row for row, key in enumerate(keys) if key not in notes]
    new_records = []
    for first in range(0, len(missing), _VIDEOS_AT_ONCE):
        rows = missing[first : first + _VIDEOS_AT_ONCE]
        decoded = decode(index.read(rows), index.frame_counts[rows], index.aspects[rows])
        for row, pixels in zip(rows, decoded, strict=True):
            _, movers = stillness.judge(pixels, int(index.frame_counts[row]))
            note = str(size_of(movers, float(index.aspects[row])))
            notes[keys[row]] = note
            new_records.append(Record(keys[row], int(index.content_ids[row]), note=note))
        context.heartbeat.batches += 1
        listen(Progress("Finding still videos", first + len(rows), len(missing)))
    if new_records and uses_cache:
        store.add(new_records)
        store.merge()
    return [float(notes[key]) for key in keys]
