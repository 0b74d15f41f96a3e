"""One video file to the packed form: upright, BT.601 4:2:0, constant rate, a key frame every eight frames."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO

import av
from av.container import InputContainer
from av.filter import Graph
from av.video.stream import VideoStream

from vda_dist.config import Codec, Packing

MAX_SECONDS = 30 * 60
MAX_SIDE = 8192
GOP = 8
_MAX_RATE = Fraction(61, 2)
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them.
# Only containers that hold their own pictures: FFmpeg would follow a playlist to other files and hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,asf,ogg,gif,mxf,dv,h264,hevc,m4v,ivf,yuv4mpegpipe,rm"


@dataclass(frozen=True)
class _Encoder:
    name: str
    min_side: int  # NVDEC refuses smaller frames.
    options: dict[str, str]


_ENCODERS: dict[Codec, _Encoder] = {
    "h264": _Encoder(
        "libx264",
        64,
        {"crf": "21", "preset": "veryfast", "tune": "fastdecode", "bf": "0", "sc_threshold": "0"},
    ),
    "vp9": _Encoder(
        "libvpx-vp9",
        128,
        {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"},
    ),
}


class UnreadableVideo(Exception):
    """The message is the reason that the video is skipped."""


@dataclass(frozen=True)
class PackedVideo:
    """Stored sides are multiples of 16, so `aspect` keeps the picture's true width over height."""

    content: bytes
    frames: int
    fps: float
    width: int
    height: int
    aspect: float


def transcode(file: BinaryIO, packing: Packing) -> PackedVideo:
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            return _transcode(container, packing)
    except av.FFmpegError as error:
        raise UnreadableVideo(f"it is damaged or not a video ({error.strerror})") from error


def _transcode(container: InputContainer, packing: Packing) -> PackedVideo:
    stream = _picture_stream(container)
    source_rate = stream.average_rate or stream.guessed_rate or Fraction(25)
    rate = (source_rate / math.ceil(source_rate / _MAX_RATE)).limit_denominator(1001)
    encoder = _ENCODERS[packing.codec]
    buffer = io.BytesIO()
    count = 0
    with av.open(buffer, "w", format="mp4", container_options={"fflags": "+bitexact"}) as output:
        for count, frame in enumerate(_at_constant_rate(container, stream, source_rate, rate), start=1):
            if count == 1:
                aspect = _true_aspect(frame, stream)
                width, height = _stored_size(min(frame.width, frame.height), aspect, packing)
                graph = _conversion(frame, width, height)
                packed = _add_stream(output, encoder, rate, width, height)
            graph.vpush(frame)
            picture = graph.vpull()
            picture.pts, picture.time_base = count - 1, 1 / rate
            picture.pict_type = av.video.frame.PictureType.NONE
            output.mux(packed.encode(picture))
        if not count:
            raise UnreadableVideo("no frame of it decodes")
        output.mux(packed.encode(None))
    claimed = _claimed_seconds(container, stream)
    if count / rate < 0.9 * claimed - 0.25:
        raise UnreadableVideo(f"it is cut short: {float(count / rate):.1f} of {claimed:.1f} seconds decode")
    return PackedVideo(buffer.getvalue(), count, float(rate), width, height, aspect)


def _picture_stream(container: InputContainer) -> VideoStream:
    cover = av.stream.Disposition.attached_pic
    stream = next((stream for stream in container.streams.video if cover not in stream.disposition), None)
    if stream is None:
        raise UnreadableVideo("it has no picture")
    if stream.codec_context is None:
        raise UnreadableVideo("there is no decoder for its codec")
    if max(stream.width, stream.height) > MAX_SIDE:
        raise UnreadableVideo(f"its frames are larger than the limit of {MAX_SIDE} pixels a side")
    _check_length(_claimed_seconds(container, stream))
    stream.thread_count = 1  # Videos are packed side by side.
    return stream


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise UnreadableVideo(f"it is longer than the limit of {MAX_SECONDS // 60} minutes; cut it into clips")


def _claimed_seconds(container: InputContainer, stream: VideoStream) -> float:
    """The length that the header gives, or 0."""
    if container.format.name == "avi" and stream.average_rate:
        return float(stream.frames / stream.average_rate)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if ends := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska and WebM
        start = float((stream.start_time or 0) * (stream.time_base or 0))
        return 3600 * int(ends[1]) + 60 * int(ends[2]) + float(ends[3]) - start
    if len(container.streams) == 1 and container.duration:
        return (container.duration - max(container.start_time or 0, 0)) / av.time_base
    return 0.0


def _at_constant_rate(
    container: InputContainer, stream: VideoStream, source_rate: Fraction, rate: Fraction
) -> Iterator[av.VideoFrame]:
    """The frame that is on show at each tick of `rate`."""
    interval = float(1 / source_rate)
    shown, origin, seconds, ticks = None, 0.0, 0.0, 0
    avi = container.format.name == "avi"  # It stores no display times, and FFmpeg's guesses come out of order.
    for frame in container.decode(stream):
        time = float(((frame.dts if avi else frame.pts) or 0) * (stream.time_base or 0))
        if shown is None:
            origin = time
        else:
            seconds = time - origin if time - origin > seconds else seconds + interval
            _check_length(seconds)
            while ticks / rate < seconds - interval / 2:
                ticks += 1
                yield shown
        shown = frame
    if shown is not None:
        held = float(shown.duration * shown.time_base) if shown.duration and shown.time_base else interval
        _check_length(seconds + held)
        yield from [shown] * max(round((seconds + held) * rate) - ticks, 0 if ticks else 1)


def _true_aspect(frame: av.VideoFrame, stream: VideoStream) -> float:
    aspect = float(frame.width * (stream.sample_aspect_ratio or 1) / frame.height)
    return 1 / aspect if _quarter_turns(frame) % 2 else aspect


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def _stored_size(short_side: int, aspect: float, packing: Packing) -> tuple[int, int]:
    smallest = _ENCODERS[packing.codec].min_side
    short = max(min(short_side, packing.short_side), smallest)
    long = short * min(max(aspect, 1 / aspect), 4)
    sides = 16 * round(long / 16), 16 * round(short / 16)
    return sides if aspect >= 1 else (sides[1], sides[0])


def _conversion(frame: av.VideoFrame, width: int, height: int) -> Graph:
    turns = _quarter_turns(frame)
    size = f"w={height}:h={width}" if turns % 2 else f"w={width}:h={height}"
    colour = "out_color_matrix=bt601:out_range=tv"
    if frame.color_trc in _HDR_TRANSFERS:
        colour += ":out_transfer=bt709:out_primaries=bt709:intent=perceptual"
    graph = Graph()
    graph.threads = 1
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
    graph.link_nodes(
        graph.add("buffer", f"{source}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"),
        graph.add("scale", f"{size}:flags=bicubic:{colour}"),
        graph.add("format", "yuv420p"),
        *(graph.add("transpose", "cclock") for _ in range(turns)),
        graph.add("buffersink"),
    ).configure()
    return graph


def _add_stream(
    output: av.container.OutputContainer, encoder: _Encoder, rate: Fraction, width: int, height: int
) -> VideoStream:
    options = encoder.options | {"g": str(GOP), "colorspace": "smpte170m", "color_range": "tv"}
    stream = output.add_stream(encoder.name, rate, options)
    assert isinstance(stream, VideoStream)
    stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
    stream.thread_count = 1  # The same bytes on any machine size.
    return stream
