"""Reading a folder of pictures as a video."""

import io
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import av
import numpy as np
from PIL import Image, ImageOps

from vda_dist.core.storage import Location
from vda_dist.video.entries import Span, UnreadableVideo
from vda_dist.video.reading import deep_grey
from vda_dist.video.reading.clock import thinning
from vda_dist.video.reading.container import Tick, check_sides, picture_stream
from vda_dist.video.reading.timeline import Onward, Timeline, check_length

_JPEG_AND_PNG = (b"\xff\xd8", b"\x89PNG")  # The first bytes of such files
_OTHER_FORMATS = ("BMP", "TIFF", "WEBP", "PPM")  # Pillow reads kinds of these that FFmpeg does not.


class FrameFolder:
    """A video whose frames are the picture files with these `names`, in order, at `rate` a second."""

    def __init__(self, folder: Location, names: Sequence[str], rate: float) -> None:
        self._folder = folder
        self._names = names
        self._rate = Fraction(rate).limit_denominator(1001)
        self._levels: deep_grey.Levels | None = None
        self.seconds = float(len(names) / self._rate)

    def timeline(self, part: Span | Onward | None, tick: Tick, limit: float) -> Timeline:
        """Return the frames of a `part` of the video, or of all of it. More than `limit` seconds are refused."""
        rate = self._rate
        every = thinning(self._rate)
        first = 0
        stop = len(self._names)
        if isinstance(part, Span):
            if part.end > self.seconds + 1:
                raise UnreadableVideo(f"its frames last {self.seconds:.1f} seconds at pack.frame_rate={rate}")
            first = round(part.start * rate)
            stop = min(math.ceil(part.end * rate), stop)
        elif part:
            first = every * math.floor(part.start * rate / every)
        check_length(float((stop - first) / rate), limit)
        names = self._names[first:stop:every]
        frames = deep_grey.with_contrast((self._picture(name, tick) for name in names), partial(self._levels_of, tick))
        return Timeline(frames, rate / every, None, float(len(names) * every / rate), float(first / rate))

    def _levels_of(self, tick: Tick) -> deep_grey.Levels:
        """Return the grey levels of the whole folder, whichever part of it is read."""
        if not self._levels:
            numbers = np.unique(np.linspace(0, len(self._names) - 1, deep_grey.SAMPLES).round().astype(int))
            samples = (self._read(self._names[number], tick) for number in numbers)
            self._levels = deep_grey.levels_of(filter(None, samples))
        return self._levels

    def _picture(self, name: str, tick: Tick) -> av.VideoFrame:
        frame = self._read(name, tick)
        if not frame:
            raise UnreadableVideo(f"its frame {name} is damaged")
        return frame

    def _read(self, name: str, tick: Tick) -> av.VideoFrame | None:
        tick()
        return _decoded((self._folder / name).read())


def _decoded(content: bytes) -> av.VideoFrame | None:
    """Decode a picture file, or return None if it is damaged. It is in memory, so no error here is one of reading."""
    try:
        if not content.startswith(_JPEG_AND_PNG):
            return _decoded_by_pillow(content)
        options = {"format_whitelist": "jpeg_pipe,png_pipe,apng"}
        with av.open(io.BytesIO(content), "r", container_options=options) as file:
            return next(file.decode(picture_stream(file)), None)
    except MemoryError:
        raise
    except (av.FFmpegError, OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def _decoded_by_pillow(content: bytes) -> av.VideoFrame:
    with Image.open(io.BytesIO(content), formats=_OTHER_FORMATS) as stored:
        check_sides(*stored.size)
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):
        return av.VideoFrame.from_ndarray(np.asarray(image).astype(np.uint16), format="gray16le")
    if image.mode in ("I", "F"):
        return av.VideoFrame.from_ndarray(np.asarray(image).astype(np.float32), format="grayf32le")
    return av.VideoFrame.from_ndarray(np.asarray(image.convert("RGB")), format="rgb24")
