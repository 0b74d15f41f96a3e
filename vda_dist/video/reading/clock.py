"""Giving each decoded picture the time that a player would give it. Files and live streams share these rules."""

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
# Seconds. In a format whose clock may be reset, a longer step is a reset and not a pause. FFmpeg has the same limit.
LONGEST_STEP = 10.0
RESETTABLE = ("mpegts", "mpeg", "dhav")  # These have no header, and recorders and `cat` join their files end to end.
WITHOUT_DISPLAY_TIMES = ("avi", "mpeg")  # These store none, or few, and FFmpeg guesses the others badly.
ENCODER_DELAY = 0.15  # Seconds by which encoders let the sound begin before the picture
_STEADY_STEPS = 9  # Steps between pictures, over which a rate must hold to count
_FASTEST_CAMERA = 240
_MAX_REORDER_ERROR = 4.5  # Intervals by which reordering of stored pictures can put a picture's time off


class Clock:
    """Turns timestamps that may be missing, restart or jump into continuous times. All values share one unit."""

    def __init__(self, interval: float, start: float | None = None, disorder: float = 0.0) -> None:
        """Begin at the time `start`, or at the first timestamp if that is None.

        `interval` is the usual step. A step back of less than `disorder` is a packet out of order, and no new start.
        """
        self.shift = 0.0  # The latest packet's time minus its timestamp
        self._interval = interval
        self._disorder = disorder
        self._next = start
        self._time = -math.inf
        self._stamp: float | None = None
        self._is_counting = False  # Whether the latest packet had no timestamp

    def advance(self, stamp: float | None, duration: float | None, longest: float) -> float:
        """Return the time of the next packet.

        A step longer than `longest` is a jump in the timestamps, and is removed.
        """
        time = self._next or 0.0
        longest = max(longest, 3 * self._interval)
        if stamp is not None and stamp != self._stamp:
            if self._stamp is None:
                time = stamp if self._next is None else time
                self.shift = time - stamp
            elif 0 < self._stamp - stamp < self._disorder:
                return self._time
            # Where few packets have a timestamp, as in MPEG-PS, FFmpeg may give it to a neighbour of the right one.
            elif not (self._is_counting and abs(stamp + self.shift - time) < _MAX_REORDER_ERROR * self._interval):
                if 0 <= stamp + self.shift - self._time <= longest:
                    time = stamp + self.shift
                else:
                    self.shift = time - stamp
            self._stamp = stamp
        step = duration if duration and self._interval / 8 < duration < longest else self._interval
        self._time = time
        self._next = time + step
        self._is_counting = stamp is None
        return time


class PictureDecoder:
    """Decodes packets whose `pts` are their times, and gives each picture the time at which it is shown.

    With B-frames, pictures are stored out of order. Times that come out of order too are the pictures' own. Where they
    only ever rise, as in AVI and raw streams, the n-th picture that is shown takes the n-th of them.
    """

    def __init__(self, stream: VideoStream) -> None:
        self._codec = stream.codec_context
        unit = stream.time_base or Fraction(1)
        self._numerator = unit.numerator
        self._denominator = unit.denominator
        self._pending_stamps: deque[int] = deque()
        self._latest = -math.inf
        self._has_display_times = False

    def decode(self, packet: "av.Packet[Any] | None") -> list[tuple[float | None, av.VideoFrame]]:
        """Return the pictures that the decoder releases, with their seconds. A `packet` of None drains the decoder."""
        if packet is not None and packet.pts is not None and not self._has_display_times:
            self._has_display_times = packet.pts < self._latest
            self._latest = packet.pts
            if not packet.is_discard:
                self._pending_stamps.append(packet.pts)
        frames = self._codec.decode(packet)
        reorder_depth = self._codec.reorder_depth
        while len(self._pending_stamps) > reorder_depth + len(frames):  # These packets gave no picture.
            self._pending_stamps.popleft()
        takes_times_in_turn = reorder_depth and not self._has_display_times
        pictures = []
        for frame in frames:
            stamp = self._pending_stamps.popleft() if takes_times_in_turn and self._pending_stamps else frame.pts
            seconds = None if stamp is None else stamp * self._numerator / self._denominator
            pictures.append((seconds, frame))
        return pictures

    def forget(self) -> None:
        """Drop the buffered pictures, so that decoding can continue at any key frame."""
        self._codec.flush_buffers()
        self._pending_stamps.clear()


def next_picture_time(before: float, time: float | None, interval: float) -> float:
    """Return a picture's `time`, or `before` plus `interval` if that time is missing or far behind `before`."""
    if time is not None and time > before - _MAX_REORDER_ERROR * interval:
        return max(time, before)
    return before + interval


def sound_lead(container: InputContainer, stream: VideoStream) -> float:
    """Return the seconds by which the sound begins before the picture. A player counts from whichever is first."""
    starts = [start_of(sound) for sound in container.streams.audio if sound.start_time is not None]
    lead = start_of(stream) - min(starts) if starts and stream.start_time is not None else 0.0
    return lead if 0 < lead < LONGEST_PAUSE else 0.0


def thinning(rate: Fraction) -> int:
    """Return the n for which keeping every n-th frame brings `rate` down to about 30 a second or less."""
    return math.ceil(rate / MAX_RATE)


def stated_rate(stream: VideoStream) -> Fraction:
    """Return the frame rate that the header states.

    FFmpeg gives a raw stream, which has no start time, a mean rate of 25 whatever its pictures say. So the codec's rate
    comes first there.
    """
    codec_rate = stream.codec_context.framerate if stream.start_time is None else None
    return codec_rate or stream.average_rate or stream.guessed_rate or Fraction(25)


def filmed_rate(times: NDArray[np.floating[Any]]) -> Fraction | None:
    """Return the highest frame rate that pictures at these `times`, in seconds, keep up for several in a row."""
    steps = np.diff(np.unique(times)).astype(np.float32)
    if not len(steps):
        return None
    runs = np.lib.stride_tricks.sliding_window_view(steps, min(_STEADY_STEPS, len(steps)))
    middle = (runs.shape[1] - 1) // 2
    shortest = np.partition(runs, middle)[:, middle].min()
    # Timestamps are rounded and cameras waver, so the steps of about that length are averaged.
    similar = steps[(steps > 0.75 * shortest) & (steps < 1.25 * shortest)]
    return Fraction(f"{1 / similar.mean(dtype=np.float64):.4g}")


def rate_to_keep(stated: Fraction, filmed: Fraction | None) -> Fraction:
    """Choose between the header's `stated` rate and the `filmed` one that the timestamps show.

    A header gives the mean rate. Where a recorder paused or slowed down, that would drop most of what it filmed.
    """
    if not filmed:
        return stated
    is_understated = filmed > 1.05 * stated
    is_implausible = stated > _FASTEST_CAMERA > filmed
    if not (is_understated or is_implausible):
        return stated
    lowest_acceptable = max(24, 0.95 * stated / thinning(stated))
    is_thinned_too_far = filmed > MAX_RATE and filmed / thinning(filmed) < lowest_acceptable
    return Fraction(30) if is_thinned_too_far else filmed
