"""Reading one connection to a stream as windows. This runs in the process that decodes videos.

FFmpeg's errors hold the address, so only their fixed descriptions leave this module.
"""

import errno
import math
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, groupby

import av
from av.container import InputContainer

from vda_dist.config.schema import Sampling
from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.reading import clock, deep_grey
from vda_dist.video.reading.container import Tick, picture_stream
from vda_dist.video.reading.timeline import Timeline
from vda_dist.video.reading.upright import upright_frames
from vda_dist.video.streams.read_ahead import Arrived, ReadAhead, StreamTiming
from vda_dist.video.streams.stream_source import JPEG_STREAMS, StreamSource
from vda_dist.video.windows.cutting import Window, cut_windows
from vda_dist.video.windows.zoom import Zoom

_PROBE_MICROSECONDS = 500_000
_MAX_PACKETS_WITHOUT_FRAME = 1000  # In a row. Key frames are never so far apart.


@dataclass(frozen=True)
class StreamTimeouts:
    """How long to wait for a stream, and how far to fall behind it. All values are in seconds."""

    stall: float = 15.0  # A connection with no packet for this long counts as lost.
    overlap: float = 3.0  # Further behind a live stream than this, windows no longer overlap.
    delay: float = 10.0  # Further behind a live stream than this, frames are dropped.
    first_retry: float = 0.5
    longest_retry: float = 30.0


@dataclass(frozen=True)
class StreamRequest:
    """A stream, and the windows that are wanted of it. If `live` is None, it is inferred from the stream."""

    source: StreamSource
    samplings: Mapping[str, Sampling]
    short_side: int
    length: float
    hop: float
    live: bool | None
    timeouts: StreamTimeouts
    zoom: Zoom | None = None


@dataclass(frozen=True)
class Opened:
    """The first packet has come. `at` is by `time.monotonic`. A file begins with the same `checksum` every time."""

    at: float
    checksum: int
    is_file: bool  # Whether the sender gave a length, or the user said that it is not live


@dataclass(frozen=True)
class Dropped:
    """What was left out to keep up, since the previous message of this kind."""

    windows: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Closed:
    """The last message. `fault` is None if the stream simply ended."""

    fault: str | None
    came_fast: bool = False  # Whether the stream ended in less than half of its playing time


@dataclass(frozen=True)
class Silent:
    """Nothing comes through a pipe. It cannot be opened again, so it is waited for as long as its writer holds it."""


Message = Opened | Window | Dropped | Silent | Closed


def read_connection(request: StreamRequest, pipe: int | None, tick: Tick) -> Iterator[Message]:
    """Yield the messages of one connection, with times that count from its first packet.

    The caller must end this process after `Closed`, because a thread may still be reading.
    """
    options = request.source.ffmpeg_options() | {"analyzeduration": str(_PROBE_MICROSECONDS)}
    try:
        container = av.open(
            request.source.address if pipe is None else os.fdopen(pipe, "rb", buffering=0),
            "r",
            container_options=options,
            metadata_errors="ignore",
            timeout=(request.timeouts.stall, None) if pipe is None else None,
        )
        yield from _Connection(request, container, _has_a_length(container, pipe), tick).messages()
    except (av.ExitError, TimeoutError):
        yield Closed(f"no picture came for {request.timeouts.stall:g} seconds")
    except (av.FFmpegError, OSError) as error:
        yield Closed(error.strerror or type(error).__name__)
    except UnreadableVideo as error:
        yield Closed(str(error))


def _has_a_length(container: InputContainer, pipe: int | None) -> bool:
    """Return whether the stream states its size or duration, as a file does and a camera does not."""
    if pipe is not None:
        return stat.S_ISREG(os.fstat(pipe).st_mode)
    if container.format.name in ("hls", "rtsp"):
        return (container.duration or 0) > 0
    return (container.size or 0) > 0 and container.format.name != "mpjpeg"


class _Connection:
    def __init__(self, request: StreamRequest, container: InputContainer, has_a_length: bool, tick: Tick) -> None:
        self._request = request
        self._tick = tick
        self._stream = picture_stream(container)
        self._has_a_length = has_a_length
        name = container.format.name
        self._is_file = has_a_length if request.live is None else not request.live
        rate = clock.rate_to_keep(clock.stated_rate(self._stream), self._stream.guessed_rate if has_a_length else None)
        self._interval = float(1 / rate)
        self._rate = rate / clock.thinning(rate)
        timing = StreamTiming(
            self._interval,
            # A camera's JPEG pictures have no timestamps, and FFmpeg would take them for 25 a second.
            by_clock=name in JPEG_STREAMS and bool(request.source.address) and not self._is_file,
            has_display_times=name not in clock.WITHOUT_DISPLAY_TIMES,
            is_resettable=name in clock.RESETTABLE,
            states_duration=(container.duration or 0) > 0,
        )
        lead = clock.sound_lead(container, self._stream) if self._is_file or timing.states_duration else 0.0
        self._start = lead if lead >= clock.ENCODER_DELAY else 0.0  # A recording's times are those of its file.
        self._decoder = clock.PictureDecoder(self._stream)
        self._levels: deep_grey.Levels | None = None
        is_live = False if self._is_file else request.live
        self._packets = ReadAhead(container.demux(self._stream), is_live, timing)
        self._time = 0.0  # The time of the latest packet
        self._delay = 0.0  # The seconds that the latest packet waited to be decoded
        self._dropped_seconds = 0.0
        self._picture_time = -self._interval  # The time of the latest picture
        self._next_number = 0  # The number that the next packet has, unless some were dropped
        self._is_skipping = False
        self._is_over = False  # Whether the last packet has been taken

    def messages(self) -> Iterator[Message]:
        """Yield everything up to `Closed`. A stall ends a connection to an address, but not the reading of a pipe."""
        windows = 0
        is_first = True
        while not self._is_over:
            arrivals = self._arrivals()
            first = next(arrivals, None)
            if first:
                if is_first:
                    yield Opened(self._packets.began, zlib.crc32(bytes(first.packet)), self._is_file)
                for message in self._windows(chain([first], arrivals)):
                    windows += isinstance(message, Window)
                    yield message
                is_first = False
            if not self._is_over and self._request.source.address:
                raise TimeoutError
            if not self._is_over and first:
                yield Silent()
        error = self._packets.error  # FFmpeg calls the end of an HTTP answer with no length an input error.
        if error and (self._has_a_length or getattr(error, "errno", None) != errno.EIO):
            raise error
        yield Closed(None if windows else "no frame of it decodes", self._packets.came_fast)

    def _windows(self, arrivals: Iterator[Arrived]) -> Iterator[Window | Dropped]:
        """Yield the windows of the `arrivals`, and what was dropped to keep up. No window reaches across a gap."""
        request = self._request
        covered = -math.inf
        for _, numbered in groupby(self._frames(arrivals), key=lambda pair: pair[0]):
            pictures = (self._with_contrast(frame) for _, frame in numbered)
            timeline = Timeline(pictures, self._rate, self._stream.sample_aspect_ratio, 0.0)
            upright = upright_frames(timeline, request.short_side)
            frames = (replace(frame, time=self._start + self._picture_time) for frame in upright)
            rate = float(self._rate)
            name = request.source.name
            windows = cut_windows(frames, rate, request.samplings, request.length, request.hop, name, zoom=request.zoom)
            for window in windows:
                if self._dropped_seconds:
                    yield Dropped(seconds=self._dropped_seconds)
                    self._dropped_seconds = 0.0
                overlaps = window.start < covered - 1e-6
                if self._delay > request.timeouts.overlap and overlaps and not window.is_still:
                    yield Dropped(windows=1)
                else:
                    covered = window.end
                    yield window

    def _frames(self, arrivals: Iterator[Arrived]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield each frame with the number of gaps before it. After a loss, decoding resumes at a recent key frame."""
        timeouts = self._request.timeouts
        gaps = 0
        packets_without_frame = 0
        for arrived in arrivals:
            self._delay = self._packets.delay(arrived)
            self._is_skipping |= arrived.number != self._next_number or self._delay > timeouts.delay
            self._next_number = arrived.number + 1
            gap = arrived.time - self._time
            packets_without_frame += self._delay <= timeouts.overlap
            if packets_without_frame > _MAX_PACKETS_WITHOUT_FRAME:
                raise UnreadableVideo("no frame of it decodes")
            if self._is_skipping:
                if not arrived.packet.is_keyframe or self._delay > timeouts.overlap:
                    continue
                self._decoder.forget()
                self._dropped_seconds += gap
            gaps += self._is_skipping
            self._time = max(arrived.time, self._time)
            self._is_skipping = False
            for step, frame in self._decode(arrived):
                packets_without_frame = 0
                gaps += step > self._request.length
                yield gaps, frame
        if self._is_over:
            for step, frame in self._decode(None):
                gaps += step > self._request.length
                yield gaps, frame

    def _decode(self, arrived: Arrived | None) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield each picture that the decoder releases, with the seconds since the one before. None drains it."""
        try:
            pictures = self._decoder.decode(arrived.packet if arrived else None)
        except av.InvalidDataError:  # Usual when joining between key frames. The frame before is repeated.
            return
        for time, frame in pictures:
            before = self._picture_time
            self._picture_time = clock.next_picture_time(self._picture_time, time, self._interval)
            yield self._picture_time - before, frame

    def _with_contrast(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Scale a deep grey frame. Later pictures are unknown, so the first with any detail sets the levels."""
        if not deep_grey.is_deep(frame):
            return frame
        levels = self._levels or deep_grey.levels_of([frame])
        self._levels = None if levels.is_flat else levels
        return deep_grey.scaled(frame, levels)

    def _arrivals(self) -> Iterator[Arrived]:
        """Yield the packets up to the end of the stream, or up to a stall."""
        while True:
            self._tick()
            try:
                arrived = self._packets.take(self._request.timeouts.stall)
            except TimeoutError:
                return
            if not arrived:
                self._is_over = True
                return
            yield arrived
