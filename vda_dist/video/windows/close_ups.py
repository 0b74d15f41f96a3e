"""Holding a window's frames at their original resolution, until it is known which part of them a model should see."""

import math
from collections.abc import Iterable, Iterator, Mapping

import av
from av.video.reformatter import VideoReformatter

from vda_dist.config.schema import Sampling
from vda_dist.video.entries import Box
from vda_dist.video.reading.upright import Converter, Pixels, rgb_pixels
from vda_dist.video.view_plan import plan_views
from vda_dist.video.windows import stillness
from vda_dist.video.windows.zoom import Zoom

MAX_HELD_BYTES = 256 << 20  # For one video. That is about three seconds of 1080 lines.


class CloseUps:
    """Holds the frames of windows of `frames` frames, of which `overlap` are unfinished at a time.

    If their originals would take more than `MAX_HELD_BYTES`, it holds smaller copies.
    """

    def __init__(self, zoom: Zoom, samplings: Mapping[str, Sampling], frames: int, overlap: int) -> None:
        self.zoom = zoom
        self.samplings = {name: sampling for name, sampling in samplings.items() if name != stillness.THUMBNAILS}
        sampled = sum(plan_views([frames], [1.0], sampling, None).frames.size for sampling in self.samplings.values())
        self._frame_bytes = MAX_HELD_BYTES / max(min(frames, sampled * overlap), 1)
        self._reformatter = VideoReformatter()

    def held(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return the `frame`, or a copy that is small enough to hold."""
        scale = math.sqrt(self._frame_bytes / sum(plane.buffer_size for plane in frame.planes))
        if scale >= 1:
            return frame
        width, height = (2 * math.ceil(side * scale / 2) for side in (frame.width, frame.height))
        return self._reformatter.reformat(frame, width, height, threads=1)

    def cut(self, frames: Iterable[av.VideoFrame], box: Box, name: str) -> Iterator[Pixels]:
        """Yield the `box` of each held frame, at the size of the sampling that has this `name`."""
        size = self.samplings[name].size
        convert = Converter(size, size, "rgb24", box)
        return (rgb_pixels(convert, frame) for frame in frames)
