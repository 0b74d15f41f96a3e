"""One connection to a stream, as windows. It runs in the process that decodes videos, and so does without torch.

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
from vda_dist.video.streams.read_ahead import Arrived, ReadAhead, Stamping
from vda_dist.video.streams.stream_source import JPEG_STREAMS, StreamSource
from vda_dist.video.windows.cutting import Window, cut_windows

_PROBE_MICROSECONDS = 500_000
_MOST_BLIND_PACKETS = 1000  # In a row without a frame. Key frames are never so far apart.


@dataclass(frozen=True)
class Patience:
    """All are in seconds."""

    stall: float = 15.0  # Without a packet, after which an address counts as cut
    overlap: float = 3.0  # Behind a live stream, above which windows no longer overlap
    delay: float = 10.0  # Behind a live stream, above which frames are dropped
    first_retry: float = 0.5
    longest_retry: float = 30.0


@dataclass(frozen=True)
class Watch:
    """What to read, and the windows that are wanted of it. `live` of None lets the stream show whether it is."""

    source: StreamSource
    samplings: Mapping[str, Sampling]
    short_side: int
    length: float
    hop: float
    live: bool | None
    patience: Patience


@dataclass(frozen=True)
class Opened:
    """The first packet has come, `at` a time by `time.monotonic`. A file begins with the same `checksum` each time."""

    at: float
    checksum: int
    is_file: bool  # Whether its sender said so, with a length


@dataclass(frozen=True)
class Dropped:
    """What was left out to keep up, since the previous message of this kind."""

    windows: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Closed:
    """The last message. `fault` is None if the stream simply ended."""

    fault: str | None
    came_fast: bool = False


@dataclass(frozen=True)
class Stalled:
    """Nothing comes through a pipe. It cannot be opened again, so it is waited for as long as its writer holds it."""


Message = Opened | Window | Dropped | Stalled | Closed


def read_connection(watch: Watch, pipe: int | None, tick: Tick) -> Iterator[Message]:
    """Times count from the first packet. The caller ends this process after `Closed`, as a thread may still read."""
    options = watch.source.ffmpeg_options() | {"analyzeduration": str(_PROBE_MICROSECONDS)}
    try:
        container = av.open(
            watch.source.address if pipe is None else os.fdopen(pipe, "rb", buffering=0),
            "r",
            container_options=options,
            metadata_errors="ignore",
            timeout=(watch.patience.stall, None) if pipe is None else None,
        )
        yield from _Connection(watch, container, _has_a_length(container, pipe), tick).messages()
    except (av.ExitError, TimeoutError):
        yield Closed(f"no picture came for {watch.patience.stall:g} seconds")
    except (av.FFmpegError, OSError) as error:
        yield Closed(error.strerror or type(error).__name__)
    except UnreadableVideo as error:
        yield Closed(str(error))


def _has_a_length(container: InputContainer, pipe: int | None) -> bool:
    if pipe is not None:
        return stat.S_ISREG(os.fstat(pipe).st_mode)
    if container.format.name in ("hls", "rtsp"):
        return (container.duration or 0) > 0
    return (container.size or 0) > 0 and container.format.name != "mpjpeg"


class _Connection:
    def __init__(self, watch: Watch, container: InputContainer, has_a_length: bool, tick: Tick) -> None:
        self._watch, self._tick, self._stream = watch, tick, picture_stream(container)
        self._has_a_length, name = has_a_length, container.format.name
        self._is_file = has_a_length if watch.live is None else not watch.live
        rate = clock.rate_to_keep(clock.stated_rate(self._stream), self._stream.guessed_rate if has_a_length else None)
        self._interval, self._rate = float(1 / rate), rate / clock.thinning(rate)
        stamping = Stamping(
            self._interval,
            # A camera's JPEG pictures have no timestamps, and FFmpeg would take them for 25 a second.
            by_clock=name in JPEG_STREAMS and bool(watch.source.address) and not self._is_file,
            has_display_times=name not in clock.WITHOUT_DISPLAY_TIMES,
            is_resettable=name in clock.RESETTABLE,
            states_duration=(container.duration or 0) > 0,
        )
        lead = clock.sound_lead(container, self._stream) if self._is_file or stamping.states_duration else 0.0
        self._start = lead if lead >= clock.ENCODER_DELAY else 0.0  # A recording's times are those of its file.
        self._decoder = clock.PictureDecoder(self._stream)
        self._levels: deep_grey.Levels | None = None
        self._packets = ReadAhead(container.demux(self._stream), False if self._is_file else watch.live, stamping)
        self._time = self._delay = self._dropped_seconds = 0.0  # The first two are of the latest packet.
        self._shown = -self._interval  # The time of the latest picture
        self._expected, self._is_skipping = 0, False  # The first is the number of the next packet.
        self._is_over = False  # Whether the last packet has been taken

    def messages(self) -> Iterator[Message]:
        windows, is_first = 0, True
        while not self._is_over:
            if first := next(arrivals := self._arrivals(), None):
                if is_first:
                    yield Opened(self._packets.began, zlib.crc32(bytes(first.packet)), self._is_file)
                for message in self._windows(chain([first], arrivals)):
                    windows += isinstance(message, Window)
                    yield message
                is_first = False
            if not self._is_over and self._watch.source.address:
                raise TimeoutError
            if not self._is_over and first:
                yield Stalled()
        error = self._packets.error  # FFmpeg calls the end of an HTTP answer with no length an input error.
        if error and (self._has_a_length or getattr(error, "errno", None) != errno.EIO):
            raise error
        yield Closed(None if windows else "no frame of it decodes", self._packets.came_fast)

    def _windows(self, arrivals: Iterator[Arrived]) -> Iterator[Window | Dropped]:
        """No window reaches across a gap."""
        watch, covered = self._watch, -math.inf
        for _, numbered in groupby(self._frames(arrivals), key=lambda each: each[0]):
            pictures = (self._with_contrast(frame) for _, frame in numbered)
            timeline = Timeline(pictures, self._rate, self._stream.sample_aspect_ratio, 0.0)
            upright = upright_frames(timeline, watch.short_side)
            frames = (replace(frame, time=self._start + self._shown) for frame in upright)
            rate, name = float(self._rate), watch.source.name
            for window in cut_windows(frames, rate, watch.samplings, watch.length, watch.hop, name):
                if self._dropped_seconds:
                    yield Dropped(seconds=self._dropped_seconds)
                    self._dropped_seconds = 0.0
                if self._delay > watch.patience.overlap and window.start < covered - 1e-6 and not window.is_still:
                    yield Dropped(windows=1)
                else:
                    covered = window.end
                    yield window

    def _frames(self, arrivals: Iterator[Arrived]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Each frame, with the number of gaps before it. After a loss, decoding goes on at a recent key frame."""
        patience = self._watch.patience
        gaps = blind = 0
        for arrived in arrivals:
            self._delay = self._packets.delay(arrived)
            self._is_skipping |= arrived.number != self._expected or self._delay > patience.delay
            self._expected, gap = arrived.number + 1, arrived.time - self._time
            blind += self._delay <= patience.overlap
            if blind > _MOST_BLIND_PACKETS:
                raise UnreadableVideo("no frame of it decodes")
            if self._is_skipping:
                if not arrived.packet.is_keyframe or self._delay > patience.overlap:
                    continue
                self._decoder.forget()
                self._dropped_seconds += gap
            gaps += self._is_skipping
            self._time, self._is_skipping = max(arrived.time, self._time), False
            for step, frame in self._decode(arrived):
                blind, gaps = 0, gaps + (step > self._watch.length)
                yield gaps, frame
        for step, frame in self._decode(None) if self._is_over else []:
            gaps += step > self._watch.length
            yield gaps, frame

    def _decode(self, arrived: Arrived | None) -> Iterator[tuple[float, av.VideoFrame]]:
        """Each picture that is now due, and the seconds since the one before."""
        try:
            pictures = self._decoder.decode(arrived.packet if arrived else None)
        except av.InvalidDataError:  # Usual when joining between key frames. The frame before stays on show.
            return
        for time, frame in pictures:
            before, self._shown = self._shown, clock.after(self._shown, time, self._interval)
            yield self._shown - before, frame

    def _with_contrast(self, frame: av.VideoFrame) -> av.VideoFrame:
        """A stream's later pictures are unknown, so the first that shows anything sets the levels for all."""
        if not deep_grey.is_deep(frame):
            return frame
        levels = self._levels or deep_grey.levels_of([frame])
        self._levels = None if levels.is_flat else levels
        return deep_grey.scaled(frame, levels)

    def _arrivals(self) -> Iterator[Arrived]:
        """The packets up to the end, or up to a stall."""
        while True:
            self._tick()
            try:
                arrived = self._packets.take(self._watch.patience.stall)
            except TimeoutError:
                return
            if not arrived:
                self._is_over = True
                return
            yield arrived
