"""Encoding frames into the packed form: upright, BT.601 4:2:0, with a key frame every eight frames.

There are no B-frames, so any frame costs at most eight to decode. One colour conversion suits every decoder, and the
constant rate lets frame numbers mean time. At CRF 23, Kinetics stays near its own size. Both sides are multiples of 16,
because NVDEC starts a new decoder for each new size. The index keeps the true shape, so that rounding does not distort
a crop.
"""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

import av
from av.video.stream import VideoStream

from vda_dist.config.schema import Codec, Packing
from vda_dist.video.entries import Box, UnreadableVideo
from vda_dist.video.reading.upright import Converter, true_aspect

RECIPE = 2  # Raise it when `transcode` changes its output, so that cached videos are packed again.
GOP = 8  # Frames from one key frame to the next
MAX_ASPECT = 4  # A longer picture is squeezed.
_SMALL = 256  # A smaller picture keeps more detail: it is cheap, and a crop of it is enlarged for the network.
_MIN_BOX_SIDE = 128  # A smaller box is enlarged, or the codec would smooth away the few pixels of its mover.


@dataclass(frozen=True)
class _Encoder:
    name: str
    min_side: int  # NVDEC refuses smaller frames.
    crf: int
    options: dict[str, str]


_ENCODERS: dict[Codec, _Encoder] = {
    "h264": _Encoder(
        "libx264",
        64,
        23,
        {"preset": "veryfast", "tune": "fastdecode", "bf": "0", "sc_threshold": "0"},
    ),
    "vp9": _Encoder(
        "libvpx-vp9",
        128,
        26,
        {"b": "0", "deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"},
    ),
}


@dataclass(frozen=True)
class PackingOfVersion1(Packing):
    """Encodes as version 1 did, with bytes that depend on the processor. Its runs identify videos by those bytes."""


@dataclass(frozen=True)
class PackedVideo:
    """An MP4 file in memory. `aspect` is the picture's true width over its height, which its stored sides may lack."""

    content: bytes
    frames: int
    fps: float
    width: int
    height: int
    aspect: float
    copied: bool = False  # Whether it has the packets of its original


def encode(
    frames: Iterable[av.VideoFrame],
    rate: Fraction,
    pixel_shape: Fraction | None,
    packing: Packing,
    tick: Callable[[], object],
    box: Box | None = None,
) -> PackedVideo:
    """Encode `frames`, or their square `box`, at a constant `rate`. `pixel_shape` is a pixel's aspect ratio."""
    buffer = io.BytesIO()
    count = 0
    interval = 1 / rate
    with av.open(buffer, "w", format="mp4", container_options={"fflags": "+bitexact"}) as output:
        for count, frame in enumerate(frames, start=1):
            if count == 1:
                short_side = min(frame.width, frame.height)
                if box:
                    short_side = max(round(short_side * max(box.width, box.height)), _MIN_BOX_SIDE)
                aspect = 1.0 if box else true_aspect(frame, pixel_shape)
                width, height = _stored_size(short_side, aspect, packing)
                packed = _add_stream(output, packing, rate, width, height)
                convert = Converter(width, height, "yuv420p", box)
            picture = convert(frame)
            picture.pts = count - 1
            picture.time_base = interval
            picture.pict_type = av.video.frame.PictureType.NONE
            output.mux(packed.encode(picture))
            tick()
        if not count:
            raise UnreadableVideo("no frame of it decodes")
        output.mux(packed.encode(None))
    return PackedVideo(buffer.getvalue(), count, float(rate), width, height, aspect)


def smallest_side(packing: Packing) -> int:
    """Return the shortest side that a frame in the packing's codec may have."""
    return _ENCODERS[packing.codec].min_side


def _stored_size(short_side: int, aspect: float, packing: Packing) -> tuple[int, int]:
    """Return the width and height to encode at, which are multiples of 16."""
    short = max(min(short_side, packing.short_side), smallest_side(packing))
    long = short * min(max(aspect, 1 / aspect), MAX_ASPECT)
    sides = 16 * round(long / 16), 16 * round(short / 16)
    return sides if aspect >= 1 else (sides[1], sides[0])


def _add_stream(
    output: av.container.OutputContainer, packing: Packing, rate: Fraction, width: int, height: int
) -> VideoStream:
    encoder = _ENCODERS[packing.codec]
    crf = encoder.crf - 2 if min(width, height) < _SMALL else encoder.crf
    options = encoder.options | {"crf": str(crf), "g": str(GOP), "colorspace": "smpte170m", "color_range": "tv"}
    if encoder.name == "libx264" and not isinstance(packing, PackingOfVersion1):
        options["x264-params"] = "cpu-independent=1"  # Otherwise, with AVX-512, the bytes vary between calls.
    stream = output.add_stream(encoder.name, rate, options)
    assert isinstance(stream, VideoStream)
    stream.width = width
    stream.height = height
    stream.pix_fmt = "yuv420p"
    stream.thread_count = 1  # The same bytes on any machine size.
    return stream
