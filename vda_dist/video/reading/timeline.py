"""Reading a video file, or a segment of it, as frames at a constant rate. Packing and prediction both read this way.

Times count as a player's do. The whole video's frames lie on one grid, which begins at its first picture, and a segment
is a stretch of that grid. docs/data.md has the rules that users may notice.

Time 0 is where an edit list begins, or else the file's start, unless the first picture follows that within 0.15
seconds. A video of variable rate gets the highest rate that it keeps up for several pictures, and a pause shows the
picture before it. A segment begins with the frame nearest to its start or, in a video that is thinned, with the nearest
of the original's pictures.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from typing import Any, cast

import av
import numpy as np

from vda_dist.video.entries import Span, UnreadableVideo
from vda_dist.video.reading import deep_grey
from vda_dist.video.reading.clock import ENCODER_DELAY, thinning
from vda_dist.video.reading.container import Tick, VideoFile, faults_of
from vda_dist.video.reading.survey import Survey
from vda_dist.video.reading.video_reader import Picture, VideoReader, reading

MAX_SECONDS = 30 * 60
_SPAN_SLACK = 2.0  # Seconds by which a listed segment may pass the end of its video
END_SLACK = 0.5  # Seconds by which a header's length and the last picture may disagree
_EPSILON = 1e-4  # Of a frame. It keeps rounding from deciding about a time that lies midway between two.


@dataclass(frozen=True)
class Timeline:
    """A video's frames, as they are stored, at the constant `rate`. They are decoded as they are asked for."""

    frames: Iterator[av.VideoFrame]
    rate: Fraction
    pixel_shape: Fraction | None  # A pixel's width over its height
    seconds: float  # The length that is expected. The frames may come to a little more or less.
    start: float = 0.0  # The time of the first frame


@dataclass(frozen=True)
class Onward:
    """Asks for the rest of a video, from its last frame that is not after `start` seconds.

    The frames are thinned as those of the whole video are.
    """

    start: float


@dataclass(frozen=True)
class _Grid:
    """Evenly spaced times. Frame n is the picture shown at `first + n / rate` on the file's clock.

    One frame in `every` is kept.
    """

    first: float
    rate: float
    every: int

    def nearest(self, time: float) -> int:
        """Return the number of the frame that is nearest to `time`."""
        return math.ceil((time - self.first) * self.rate - 0.5 - _EPSILON)

    def time_of(self, number: float) -> float:
        return self.first + number / self.rate


def no_tick() -> None:
    """Ignore a heartbeat. This is for callers that do not watch for hangs."""


@contextmanager
def open_timeline(
    file: VideoFile, part: Span | Onward | None, tick: Tick, limit: float, stamp: str = ""
) -> Iterator[Timeline]:
    """Open a `part` of a file, or all of it. More than `limit` seconds are refused.

    `tick` is called at every frame. `stamp` identifies the file, so that its next part can reuse the reader.
    """
    with reading(file, tick, stamp if part else None) as reader:
        survey = reader.survey
        seconds = survey.end - survey.start
        if isinstance(part, Span) and is_cut_already(part, survey):
            part = None
        check_length(min(seconds, part.end - part.start) if isinstance(part, Span) else seconds, limit)
        every, rate = _thinned(survey.rate)
        grid = _Grid(reader.first_time(), float(rate * every), every)
        zero = time_origin(reader)
        begin = 0
        stop = math.inf
        expected = seconds
        if isinstance(part, Span):
            begin, stop, expected = _segment_frames(reader, grid, part)
        elif part:
            begin = every * max(math.floor((zero + part.start - grid.first) * rate + _EPSILON), 0)
            expected = survey.end - grid.time_of(begin)
        pictures = reader.pictures(grid.time_of(begin + 0.5))
        frames = _checked_for_length(_resampled(pictures, grid, begin, stop, zero, limit), rate, expected)
        shown = deep_grey.with_contrast(frames, partial(_levels, reader))
        yield Timeline(shown, rate, reader.stream.sample_aspect_ratio, expected, grid.time_of(begin) - zero)


def is_cut_already(span: Span, survey: Survey) -> bool:
    """Return whether the whole file is taken for the segment that a list names."""
    return span.perhaps_cut and survey.end - survey.start <= span.end - span.start + _SPAN_SLACK


def constant_rate(survey: Survey, packets: Sequence["av.Packet[Any]"]) -> Fraction | None:
    """Return the timeline's rate if it shows each of the `packets` exactly once. They are in order of time."""
    every, rate = _thinned(survey.rate)
    # Only their times and durations are looked at, so the packets stand in for their frames.
    unit = float(packets[0].time_base)
    pictures = [Picture((packet.pts or 0) * unit, cast(av.VideoFrame, packet), False) for packet in packets]
    grid = _Grid(pictures[0].time, float(rate * every), every)
    resampled = _resampled(pictures, grid, 0, math.inf, grid.first, MAX_SECONDS)
    shown = _checked_for_length(resampled, rate, survey.end - survey.start)
    return rate if all(frame is packet for frame, packet in zip_longest(shown, packets)) else None


def at_constant_rate(pictures: Iterable[Picture], rate: Fraction, first: int, stop: int) -> Iterator[av.VideoFrame]:
    """Yield the frames with the numbers from `first` up to `stop`, where frame n is the picture shown at n / `rate`."""
    return _resampled(pictures, _Grid(0.0, float(rate), 1), first, stop, 0.0, math.inf)


def _thinned(filmed: Fraction) -> tuple[int, Fraction]:
    """Return n, where one picture in n is kept, and the rate that results."""
    every = thinning(filmed)
    return every, (filmed / every).limit_denominator(1001)


def seconds_of(file: VideoFile, tick: Tick, stamp: str) -> float:
    """Return how long a video's pictures last. Nothing is decoded."""
    with reading(file, tick, stamp) as reader:
        return reader.survey.end - reader.survey.start


def picture_span(file: VideoFile, tick: Tick, stamp: str) -> Span:
    """Return the span from the first picture that decodes to the video's end."""
    with reading(file, tick, stamp) as reader:
        return Span(reader.first_time() - time_origin(reader), reader.survey.end - time_origin(reader))


def stored_end(file: VideoFile, tick: Tick, stamp: str) -> float:
    """Return the time that a file's packets reach, whatever its header says."""
    with reading(file, tick, stamp) as reader:
        zero = time_origin(reader)
        scan = reader.scanned().scan
        assert scan
        return scan.end - zero


def seek_landings(file: VideoFile, times: Iterable[float], tick: Tick, stamp: str) -> list[float]:
    """Return where decoding must begin to reach each of the `times`. A time where nothing decodes is left out."""
    with reading(file, tick, stamp) as reader:
        zero = time_origin(reader)
        landings = (next(reader.pictures(zero + time), None) for time in times)
        return [picture.time - zero for picture in landings if picture]


def check_length(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise UnreadableVideo(f"it is longer than the limit of {limit / 60:.0f} minutes; cut it into clips")


def time_origin(reader: VideoReader) -> float:
    """Return a player's time 0 on the file's clock. The small delay that encoders give the picture is ignored."""
    first = reader.first_time()
    zero = reader.survey.zero
    return first if first - zero < ENCODER_DELAY else zero


def _segment_frames(reader: VideoReader, grid: _Grid, span: Span) -> tuple[int, int, float]:
    """Return the number of a segment's first frame, the number before which it stops, and its seconds."""
    zero = time_origin(reader)
    end = reader.survey.end
    if zero + span.end > end + END_SLACK:  # The header may understate the length.
        end = max(end, reader.scanned().end)
    if zero + span.start >= end or zero + span.end > end + _SPAN_SLACK:
        raise UnreadableVideo(f"the video ends at {end - zero:.1f} seconds")
    if zero + span.end <= grid.first:
        raise UnreadableVideo(f"its picture begins at {grid.first - zero:.1f} seconds")
    start = max(zero + span.start, grid.first)
    begin = grid.nearest(start)
    stop = grid.nearest(zero + span.end)
    if stop / grid.rate < zero - grid.first + span.end - 0.5 / grid.rate:
        stop += 1  # The end lies midway between two frames. This rounds it as in datasets that are already stored.
    count = stop - begin
    if grid.every > 1:  # A last frame that would be shown for less than half of its time is left out.
        reach = (stop - 1) / grid.rate - (start - grid.first) + 1 / grid.rate
        count = max(round(reach * (grid.rate / grid.every)), math.ceil((count - 1) / grid.every))
    return begin, begin + grid.every * max(count, 1), min(zero + span.end, end) - start


def _resampled(
    pictures: Iterable[Picture], grid: _Grid, begin: int, stop: float, zero: float, limit: float
) -> Iterator[av.VideoFrame]:
    """Yield the grid's frames from `begin` up to `stop`. During a pause, the picture before it is repeated."""
    number = begin
    shown = None
    start = grid.time_of(begin)
    for picture in pictures:
        due = min(grid.nearest(picture.time), stop)  # The first frame that shows this picture
        if shown and number < due:
            has_lost_pictures = picture.follows_damage and (picture.time - shown.time) * grid.rate > 2.5
            if has_lost_pictures:  # The loss of a single picture is tolerated.
                if number <= grid.nearest(shown.time):
                    yield shown.frame
                    if number + grid.every >= stop:
                        return
                raise UnreadableVideo(
                    f"it is damaged from {shown.time - zero:.1f} to {picture.time - zero:.1f} seconds"
                )
            check_length(grid.time_of(due) - start, limit + 1)
            while number < due:
                number += grid.every
                yield shown.frame
            if number >= stop:
                return
        shown = picture
    if shown:
        # The last picture is shown for its duration, or for one interval if that is implausibly short.
        frame = shown.frame
        interval = 1 / grid.rate
        duration = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else 0.0
        seconds = shown.time - grid.first + (duration if 2 * duration > interval else interval)
        phase = begin % grid.every
        end = phase + grid.every * round(seconds * (grid.rate / grid.every) - phase / grid.every)
        if number == begin and start - grid.first - seconds < END_SLACK:
            end = max(end, begin + 1)
        check_length(grid.time_of(min(end, stop)) - start, limit + 1)
        for _ in range(number, int(min(end, stop)), grid.every):
            yield frame


def _checked_for_length(frames: Iterable[av.VideoFrame], rate: Fraction, expected: float) -> Iterator[av.VideoFrame]:
    """Yield the `frames`, and then raise `UnreadableVideo` if they fall short of the `expected` seconds."""
    count = 0
    for frame in frames:
        count += 1
        yield frame
    if not count:
        raise UnreadableVideo("it is cut short, and no frame of this part decodes")
    slack = max(0.25, float(1 / rate))
    if count / rate < 0.9 * expected - slack:
        raise UnreadableVideo(f"it is cut short or damaged: {float(count / rate):.1f} of {expected:.1f} seconds decode")


def _levels(reader: VideoReader) -> deep_grey.Levels:
    """Return the grey levels of the whole video, so that its segments and windows get the same pixels as it does."""
    if not reader.known.levels:
        file = reader.file.another()
        survey = reader.survey
        with faults_of(file), closing(VideoReader(file, reader.known, reader.tick)) as sampler:
            levels = deep_grey.levels_of(_sampled(sampler, np.linspace(survey.start, survey.end, deep_grey.SAMPLES)))
        reader.known.levels = levels
    return reader.known.levels


def _sampled(reader: VideoReader, times: Iterable[float]) -> Iterator[av.VideoFrame]:
    """Yield the frame that is shown at each of the `times`."""
    for time in times:
        shown = None
        for picture in reader.pictures(time):
            if shown and picture.time > time:
                break
            shown = picture
        if shown:
            yield shown.frame
