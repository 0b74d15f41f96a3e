"""One video file to the packed form: upright, BT.601 4:2:0, constant rate, a key frame every eight frames."""

import io
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, dropwhile, islice
from typing import BinaryIO

import av
from av.container import InputContainer
from av.filter import Graph
from av.video.stream import VideoStream

from vda_dist.config import Codec, Packing
from vda_dist.data.entries import Span

MAX_SECONDS = 30 * 60
MAX_SIDE = 8192
GOP = 8
_SMALL = 256  # A smaller picture keeps more detail: it is cheap, and a crop of it is enlarged for the network.
_MAX_RATE = Fraction(61, 2)
_SPAN_SLACK = 2.0  # Seconds by which a listed segment may pass the end of its video
_SEEK_BACK = 0.25
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them.
# Only containers that hold their own pictures: FFmpeg would follow a playlist to other files and hosts.
_CONTAINERS = "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,asf,ogg,gif,mxf,dv,h264,hevc,m4v,ivf,yuv4mpegpipe,rm"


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


def _no_tick() -> None:
    pass


def transcode(
    file: BinaryIO, packing: Packing, span: Span | None = None, tick: Callable[[], object] = _no_tick
) -> PackedVideo:
    """`tick` is called at every frame."""
    if not span or span.perhaps_cut:
        seconds = seconds_of(file, tick)
        file.seek(0)
        if not span or seconds <= span.end - span.start + _SPAN_SLACK:
            check_length(seconds)
            span = None
    with _container(file) as container:
        stream = picture_stream(container)
        claimed = _claimed_seconds(container, stream)
        if span and claimed and (span.start >= claimed or span.end > claimed + _SPAN_SLACK):
            raise UnreadableVideo(f"the video ends at {claimed:.1f} seconds")
        expected = min(span.end, claimed or span.end) - span.start if span else claimed
        check_length(expected)
        source_rate = stream.average_rate or stream.guessed_rate or Fraction(25)
        rate = (source_rate / thinning(source_rate)).limit_denominator(1001)
        timed = _timed_frames(container, stream, span, float(1 / source_rate), tick)
        video = encode(_at_constant_rate(timed, source_rate, rate), rate, stream.sample_aspect_ratio, packing, tick)
    if video.frames / rate < 0.9 * expected - 0.25:
        raise UnreadableVideo(f"it is cut short: {float(video.frames / rate):.1f} of {expected:.1f} seconds decode")
    return video


def seconds_of(file: BinaryIO, tick: Callable[[], object] = _no_tick) -> float:
    """From the header or, where that has no length, from the packets."""
    with _container(file) as container:
        stream = picture_stream(container)
        if claimed := _claimed_seconds(container, stream):
            return claimed
        last = origin = stream.start_time or 0
        for packet in container.demux(stream):
            last = max(last, (packet.pts or 0) + (packet.duration or 0))
            tick()
        return float((last - origin) * (stream.time_base or 0))


def thinning(rate: Fraction) -> int:
    """One frame of how many is kept."""
    return math.ceil(rate / _MAX_RATE)


def encode(
    frames: Iterable[av.VideoFrame],
    rate: Fraction,
    pixel_shape: Fraction | None,
    packing: Packing,
    tick: Callable[[], object],
) -> PackedVideo:
    buffer, count, form = io.BytesIO(), 0, None
    with av.open(buffer, "w", format="mp4", container_options={"fflags": "+bitexact"}) as output:
        for count, frame in enumerate(frames, start=1):
            if count == 1:
                aspect = _true_aspect(frame, pixel_shape)
                width, height = _stored_size(min(frame.width, frame.height), aspect, packing)
                packed = _add_stream(output, _ENCODERS[packing.codec], rate, width, height)
            if form != (form := (frame.width, frame.height, frame.format.name)):
                graph = _conversion(frame, width, height)
            graph.vpush(frame)
            picture = graph.vpull()
            picture.pts, picture.time_base = count - 1, 1 / rate
            picture.pict_type = av.video.frame.PictureType.NONE
            output.mux(packed.encode(picture))
            tick()
        if not count:
            raise UnreadableVideo("no frame of it decodes")
        output.mux(packed.encode(None))
    return PackedVideo(buffer.getvalue(), count, float(rate), width, height, aspect)


@contextmanager
def _container(file: BinaryIO) -> Iterator[InputContainer]:
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(file, "r", container_options=options, metadata_errors="ignore") as container:
            yield container
    except av.FFmpegError as error:
        raise UnreadableVideo(f"it is damaged or not a video ({error.strerror})") from error


def picture_stream(container: InputContainer) -> VideoStream:
    cover = av.stream.Disposition.attached_pic
    stream = next((stream for stream in container.streams.video if cover not in stream.disposition), None)
    if stream is None:
        raise UnreadableVideo("it has no picture")
    if stream.codec_context is None:
        raise UnreadableVideo("there is no decoder for its codec")
    if max(stream.width, stream.height) > MAX_SIDE:
        raise UnreadableVideo(f"its frames are larger than the limit of {MAX_SIDE} pixels a side")
    stream.thread_count = 1  # Videos are packed side by side.
    return stream


def check_length(seconds: float) -> None:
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


def _decoded_from(
    container: InputContainer, stream: VideoStream, start: float
) -> Iterator[tuple[float, av.VideoFrame]]:
    """From a key frame no later than `start`. In a file with no index a seek can land late, and is then repeated."""
    avi = container.format.name == "avi"  # It stores no display times, and FFmpeg's guesses come out of order.
    unit, first = stream.time_base or Fraction(1), stream.start_time or 0

    def decoded() -> Iterator[tuple[float, av.VideoFrame]]:
        return ((float(((f.dts if avi else f.pts) or 0) * unit), f) for f in container.decode(stream))

    margin = _SEEK_BACK
    if start <= margin or stream.start_time is None:
        return decoded()
    while True:
        container.seek(first + int((start - margin) / unit) if margin < start else min(first, 0), stream=stream)
        frames = dropwhile(lambda timed: not timed[1].key_frame, decoded())
        head = list(islice(frames, 1))
        if margin >= start or (head and head[0][0] <= first * unit + start):
            return chain(head, frames)
        margin *= 4


def _timed_frames(
    container: InputContainer, stream: VideoStream, span: Span | None, interval: float, tick: Callable[[], object]
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame with its time. Those of a span begin with the frame that is on show at its start."""
    unit = stream.time_base or Fraction(1)
    origin = float((stream.start_time or 0) * unit)
    held, before, shown_at = None, None, origin + (span.start if span else 0)
    for time, frame in _decoded_from(container, stream, span.start if span else 0):
        tick()
        if span and time - origin < span.start + interval / 2:
            held = (origin + span.start, frame)
            continue
        if held:
            yield held
            before, held = held[1], None
        if span and time - origin >= span.end - interval / 2:
            if before:  # At a variable rate, it may have to stay on show until the end.
                before.duration = max(round(interval / unit), 1)
                if span.end - interval > shown_at - origin + interval / 2:
                    yield origin + span.end - interval, before
            return
        yield time, frame
        shown_at, before = time, frame
    if held and span and span.start - (time - origin) < _SPAN_SLACK:
        yield held


def _at_constant_rate(
    frames: Iterable[tuple[float, av.VideoFrame]], source_rate: Fraction, rate: Fraction
) -> Iterator[av.VideoFrame]:
    """The frame that is on show at each tick of `rate`."""
    interval = float(1 / source_rate)
    shown, origin, seconds, ticks = None, 0.0, 0.0, 0
    for time, frame in frames:
        if shown is None:
            origin = time
        else:
            seconds = time - origin if time - origin > seconds else seconds + interval
            check_length(seconds)
            while ticks / rate < seconds - interval / 2:
                ticks += 1
                yield shown
        shown = frame
    if shown is not None:
        held = float(shown.duration * shown.time_base) if shown.duration and shown.time_base else interval
        check_length(seconds + held)
        yield from [shown] * max(round((seconds + held) * rate) - ticks, 0 if ticks else 1)


def _true_aspect(frame: av.VideoFrame, pixel_shape: Fraction | None) -> float:
    aspect = float(frame.width * (pixel_shape or 1) / frame.height)
    return 1 / aspect if _quarter_turns(frame) % 2 else aspect


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def _is_mirrored(frame: av.VideoFrame) -> bool:
    """FFmpeg reports such a display matrix as a turn. What is left of it is a flip of the stored rows."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    return bool(a * d < b * c)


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
        *([graph.add("hflip" if turns % 2 else "vflip")] if _is_mirrored(frame) else []),
        graph.add("buffersink"),
    ).configure()
    return graph


def _add_stream(
    output: av.container.OutputContainer, encoder: _Encoder, rate: Fraction, width: int, height: int
) -> VideoStream:
    crf = encoder.crf - 2 * (min(width, height) < _SMALL)
    options = encoder.options | {"crf": str(crf), "g": str(GOP), "colorspace": "smpte170m", "color_range": "tv"}
    stream = output.add_stream(encoder.name, rate, options)
    assert isinstance(stream, VideoStream)
    stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
    stream.thread_count = 1  # The same bytes on any machine size.
    return stream
