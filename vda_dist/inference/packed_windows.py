"""Reading packed videos as windows."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vda_dist.config.schema import Sampling
from vda_dist.core.distributed import DistributedContext
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.decoding.together import decode_together
from vda_dist.data.loading.prefetch import prefetch
from vda_dist.data.loading.readers import pass_size
from vda_dist.video.entries import Entry
from vda_dist.video.originals import Original
from vda_dist.video.reading.upright import Pixels
from vda_dist.video.view_plan import plan_views
from vda_dist.video.views import DecoderName, Rows
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.stillness import THUMBNAILS, is_still
from vda_dist.video.windows.window_reader import Reading, Windowing, WindowReader

_DECODING = threading.Lock()  # A process shares its decoders, and DALI's takes one batch at a time.
_COLUMNS = ("path", "label", "start", "end", "frames", "fps", "aspect")


class PackedPixels:
    """Decodes the central view of packed videos, once for all the `samplings`.

    `decoder` returns the decoder's name. It is called only when one is needed, because choosing may load DALI.
    """

    def __init__(
        self, samplings: Mapping[str, Sampling], decoder: Callable[[], DecoderName], context: DistributedContext
    ) -> None:
        self._samplings = samplings
        self.decoder = decoder
        self._context = context

    def __call__(self, videos: Sequence[bytes], frame_counts: ArrayLike, aspects: ArrayLike) -> list[dict[str, Pixels]]:
        """Return each video's pixels by the names of the samplings."""
        context = self._context
        requests = []
        with _DECODING:
            for sampling in self._samplings.values():
                # With this mean and deviation, the decoder's output runs from 0 to 255.
                settings = DecodeSettings(sampling.size, (0.0,) * 3, (1 / 255,) * 3, context.device, context.threads)
                views = plan_views(frame_counts, aspects, sampling, None)
                requests.append((build_decoder(self.decoder(), settings), views))
            batches = {
                name: clips.movedim(-3, -1).round().clamp_(0, 255).byte().cpu().numpy()
                for name, clips in zip(self._samplings, decode_together(videos, requests), strict=True)
            }
        return [{name: batch[row] for name, batch in batches.items()} for row in range(len(videos))]

    def on_demand(self, video: bytes, frame_count: int, aspect: float) -> Mapping[str, Pixels]:
        """Return one video's pixels, of which only the thumbnails are decoded now.

        The rest are decoded when they are first read, which never happens if the cache has the video's features.
        """

        def decode(names: list[str]) -> dict[str, Pixels]:
            samplings = {name: self._samplings[name] for name in names}
            return PackedPixels(samplings, self.decoder, self._context)([video], [frame_count], [aspect])[0]

        return _LazyPixels(list(self._samplings), decode)


class _LazyPixels(Mapping[str, Pixels]):
    def __init__(self, names: list[str], decode: Callable[[list[str]], dict[str, Pixels]]) -> None:
        self._names = names
        self._decode = decode
        self._pixels = decode([THUMBNAILS]) if THUMBNAILS in names else {}

    def __getitem__(self, name: str) -> Pixels:
        if name in self._names and name not in self._pixels:
            self._pixels |= self._decode([other for other in self._names if other not in self._pixels])
        return self._pixels[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def is_long(row: Mapping[str, Any], windowing: Windowing | None) -> bool:
    """Return whether the video in a row of an index is cut into windows. The segments of a timed list never are."""
    return bool(row["start"] is None and windowing and windowing.cut(row["frames"] / row["fps"]))


def packed_readings(
    dataset: Dataset, reader: WindowReader, decoder: Callable[[], DecoderName], context: DistributedContext, prefix: str
) -> Iterator[Reading]:
    """Yield a reading of each video, in order of path and time. `prefix` goes before each path.

    `reader` cuts a long video as it would cut the original. The others are decoded whole, in batches.
    """
    index = dataset.index()
    table = dataset.table(*_COLUMNS)
    picture_keys = index.picture_keys
    decode = PackedPixels(reader.samplings, decoder, context)

    def read_in_windows(row: int, video: dict[str, Any]) -> Reading:
        original = Original(index.read([row])[0], Entry(video["path"], ""))
        reading = reader.read(original, prefix + video["path"])
        results = (
            replace(result, label=video["label"], aspect=result.aspect if result.zoom_box else video["aspect"])
            if isinstance(result, Window)
            else result
            for result in reading.results
        )
        return replace(reading, results=results)

    def read_whole(rows: Rows) -> Iterator[Reading]:
        decoded = decode(index.read(rows), index.frame_counts[rows], index.aspects[rows])
        videos = table.take(rows).to_pylist()
        for video, pixels, picture_key in zip(videos, decoded, picture_keys[rows].tolist(), strict=True):
            window = Window(
                name=prefix + video["path"],
                start=video["start"] or 0.0,
                end=video["end"] or video["frames"] / video["fps"],
                pixels=pixels,
                frames=video["frames"],
                rate=video["fps"],
                aspect=video["aspect"],
                label=video["label"],
                picture_key=picture_key,
                decoder=decoder(),
                is_still=is_still(pixels, video["frames"]),
            )
            yield Reading(1, iter([window]), is_whole=video["start"] is None)

    def read_batch(rows: Rows) -> list[Reading]:
        videos = table.take(rows).to_pylist()
        are_long = np.array([is_long(video, reader.windowing) for video in videos])
        whole_readings = read_whole(rows[~are_long])
        return [
            read_in_windows(row, video) if long else next(whole_readings)
            for row, video, long in zip(rows, videos, are_long, strict=True)
        ]

    numbered = table.append_column("row", [np.arange(len(table))])
    order = numbered.sort_by([("path", "ascending"), ("start", "ascending")])["row"].to_numpy()
    videos_a_pass = min(pass_size(sampling, context.device) for sampling in reader.samplings.values())
    batch_size = max(context.threads, videos_a_pass)
    batches = (order[first : first + batch_size] for first in range(0, len(order), batch_size))
    for readings in prefetch(read_batch, batches, 1):
        yield from readings
