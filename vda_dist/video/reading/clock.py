"""The time of each decoded picture, as a player gives it. Files and live streams both go by these rules."""

import math
from collections import deque
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from vda_dist.video.reading.container import start_of

MAX_RATE = Fraction(61, 2)
LONGEST_PAUSE = 12 * 3600.0  # Seconds. FFmpeg shows a clock that went far back as one that leapt about a day ahead.
LONGEST_STEP = (
    10.0  # Seconds. Where a clock may be set anew, a longer step is that, and no pause. FFmpeg's is the same.
)
RESETTABLE = ("mpegts", "mpeg", "dhav")  # These have no header, and recorders and `cat` join their files end to end.
WITHOUT_DISPLAY_TIMES = ("avi", "mpeg")  # These store none, or few, and FFmpeg guesses the others badly.
ENCODER_DELAY = 0.15  # Seconds by which encoders let the sound begin before the picture
_RUN = 9  # Steps between pictures, over which a rate must hold to count
_FASTEST_CAMERA = 240
_MOST_ASTRAY = 4.5  # Intervals by which a picture's time may be off through the order in which pictures are stored


class Clock:
    """Turns timestamps into times that run on where they are missing, start again or jump. All are in one unit."""

    def __init__(self, interval: float, start: float | None = None, disorder: float = 0.0) -> None:
        """Times begin at `start`, or else at the first timestamp.

        `interval` is the usual step. A step back of less than `disorder` is a packet out of order, and no new start.
        """
        self.shift = 0.0  # From the latest timestamp to its time
        self._interval, self._disorder, self._next, self._time = interval, disorder, start, -math.inf
        self._stamp: float | None = None
        self._is_counting = False  # Whether the latest packet had no timestamp

    def advance(self, stamp: float | None, duration: float | None, longest: float) -> float:
        """The time of the next packet. A step of more than `longest` is a jump, and is closed."""
        time, longest = self._next or 0.0, max(longest, 3 * self._interval)
        if stamp is not None and stamp != self._stamp:
            if self._stamp is None:
                time = stamp if self._next is None else time
                self.shift = time - stamp
            elif 0 < self._stamp - stamp < self._disorder:
                return self._time
            # Where few packets have a timestamp, as in MPEG-PS, FFmpeg may give it to a neighbour of the right one.
            elif not (self._is_counting and abs(stamp + self.shift - time) < _MOST_ASTRAY * self._interval):
                if 0 <= stamp + self.shift - self._time <= longest:
                    time = stamp + self.shift
                else:
                    self.shift = time - stamp
            self._stamp = stamp
        step = duration if duration and self._interval / 8 < duration < longest else self._interval
        self._time, self._next, self._is_counting = time, time + step, stamp is None
        return time


class PictureDecoder:
    """Decodes packets whose `pts` are their times, and gives each picture the time at which it is shown.

    With B-frames, pictures are stored out of order. Times that come out of order too are the pictures' own. Where they
    only ever rise, as in AVI and raw streams, the n-th picture that is shown takes the n-th of them.
    """

    def __init__(self, stream: VideoStream) -> None:
        self._codec, unit = stream.codec_context, stream.time_base or Fraction(1)
        self._numerator, self._denominator = unit.numerator, unit.denominator
        self._waiting: deque[int] = deque()
        self._latest, self._are_own = -math.inf, False

    def decode(self, packet: "av.Packet[Any] | None") -> list[tuple[float | None, av.VideoFrame]]:
        """The pictures that are now due, with their seconds. None in place of a packet gives the last ones."""
        if packet is not None and packet.pts is not None and not self._are_own:
            self._are_own, self._latest = packet.pts < self._latest, packet.pts
            if not packet.is_discard:
                self._waiting.append(packet.pts)
        frames, held = self._codec.decode(packet), self._codec.reorder_depth
        while len(self._waiting) > held + len(frames):  # These packets gave no picture.
            self._waiting.popleft()
        stamps = (self._waiting.popleft() if held and self._waiting and not self._are_own else f.pts for f in frames)
        seconds = [None if stamp is None else stamp * self._numerator / self._denominator for stamp in stamps]
        return list(zip(seconds, frames, strict=True))

    def forget(self) -> None:
        """Drops the pictures that it holds, so that it can go on at any key frame."""
        self._codec.flush_buffers()
        self._waiting.clear()


def after(before: float, time: float | None, interval: float) -> float:
    """The time of a picture. One that has none, or one well behind the picture `before`, follows that by `interval`."""
    return max(time, before) if time is not None and time > before - _MOST_ASTRAY * interval else before + interval


def sound_lead(container: InputContainer, stream: VideoStream) -> float:
    """The seconds by which the sound begins before the picture. A player counts from whichever is first."""
    starts = [start_of(sound) for sound in container.streams.audio if sound.start_time is not None]
    lead = start_of(stream) - min(starts) if starts and stream.start_time is not None else 0.0
    return lead if 0 < lead < LONGEST_PAUSE else 0.0


def thinning(rate: Fraction) -> int:
    """The n for which keeping every n-th frame brings `rate` down to about 30 a second or less."""
    return math.ceil(rate / MAX_RATE)


def stated_rate(stream: VideoStream) -> Fraction:
    """FFmpeg gives a raw stream, which has no start time, a mean rate of 25 whatever its pictures say."""
    own = stream.codec_context.framerate if stream.start_time is None else None
    return own or stream.average_rate or stream.guessed_rate or Fraction(25)


def filmed_rate(times: NDArray[np.floating[Any]]) -> Fraction | None:
    """The highest rate that pictures at these seconds keep up for several in a row."""
    steps = np.diff(np.unique(times)).astype(np.float32)
    if not len(steps):
        return None
    runs = np.lib.stride_tricks.sliding_window_view(steps, min(_RUN, len(steps)))
    middle = (runs.shape[1] - 1) // 2
    shortest = np.partition(runs, middle)[:, middle].min()
    alike = steps[(steps > 0.75 * shortest) & (steps < 1.25 * shortest)]  # Timestamps are rounded, and cameras waver.
    return Fraction(f"{1 / alike.mean(dtype=np.float64):.4g}")


def rate_to_keep(stated: Fraction, filmed: Fraction | None) -> Fraction:
    """A header gives the mean rate. Where a recorder paused or slowed down, that would drop most of what it filmed."""
    if not filmed or not (filmed > 1.05 * stated or stated > _FASTEST_CAMERA > filmed):
        return stated
    is_thinned_too_far = filmed > MAX_RATE and filmed / thinning(filmed) < max(24, 0.95 * stated / thinning(stated))
    return Fraction(30) if is_thinned_too_far else filmed
