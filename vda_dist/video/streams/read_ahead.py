"""Taking a stream's packets as they arrive, so that a slow model never holds up the sender."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import av

from vda_dist.video.reading.clock import LONGEST_PAUSE, LONGEST_STEP, Clock

_MAX_BYTES = 64 << 20
_PACKET_BYTES = 1000  # What a packet costs beside its content
_DETECTION_SECONDS = 10.0  # For this long, a stream that runs ahead of the wall clock is taken for a file.
_LEAD_SECONDS = 60.0  # No live stream begins with so much of the past.
_DISORDER = 1.0  # Seconds by which packets may come out of order


@dataclass(frozen=True)
class Arrived:
    """A packet with its `time` in seconds from the first, which never runs backwards. `at` is by `time.monotonic`.

    The packet's `pts` is the time of its picture, on the same clock.
    """

    packet: "av.Packet[Any]"
    number: int
    time: float
    at: float


@dataclass(frozen=True)
class StreamTiming:
    """How far a stream's timestamps can be trusted."""

    interval: float  # The usual seconds between two pictures
    by_clock: bool  # The timestamps mean nothing, so a packet's time is that of its arrival.
    has_display_times: bool  # If not, only decoding times are stored.
    is_resettable: bool  # A leap ahead is a reset of the clock, even in a file.
    states_duration: bool  # As a piped Matroska file does. A leap ahead in it is a pause.


class _PacketClock:
    """Puts a stream's packets on one clock, on which the first of them and its picture are at 0."""

    def __init__(self, timing: StreamTiming) -> None:
        self._clock = Clock(timing.interval, 0.0, _DISORDER)
        self._has_display_times = timing.has_display_times
        self._first: float | None = None  # The first picture's timestamp
        self._delay: float | None = None  # From decoding to display, at the start

    def of(self, packet: "av.Packet[Any]", longest: float) -> tuple[float, float]:
        """Return the seconds at which the next packet is decoded, and those at which its picture is shown."""
        dts = None if packet.dts is None else float(packet.dts * packet.time_base)
        pts = None if packet.pts is None else float(packet.pts * packet.time_base)
        if packet.pos is None and not self._has_display_times:  # FFmpeg has guessed it.
            dts = None
        previous_shift = self._clock.shift
        seconds = self._clock.advance(dts, None, longest)
        if pts is None or not self._has_display_times:
            return seconds, seconds
        self._first = pts - seconds if self._first is None else self._first
        if self._delay is None and dts is not None:
            self._delay = self._first + self._clock.shift
        elif previous_shift != self._clock.shift and packet.is_keyframe:  # What follows may be from another encoder.
            self._delay = pts + self._clock.shift - seconds
        shown = pts - self._first if self._delay is None else pts + self._clock.shift - self._delay
        return seconds, shown if abs(shown - seconds) < longest else seconds  # A picture can jump before its packet.


class ReadAhead:
    """A bounded queue that a thread fills. When it is full, a file waits and a live stream loses its oldest packets.

    `is_live` of None means live, unless it comes much faster than it plays. In a live stream, a leap ahead in the
    timestamps is a pause only as far as the packets paused too.
    """

    def __init__(self, packets: Iterable["av.Packet[Any]"], is_live: bool | None, timing: StreamTiming) -> None:
        self.began = time.monotonic()
        self.ended = False
        self.came_fast = False  # Whether it ended in less than half of its playing time
        self.error: Exception | None = None
        self._is_live = is_live
        self._timing = timing
        self._queue: deque[Arrived] = deque()
        self._bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._fill, args=(packets,), daemon=True).start()

    def take(self, timeout: float) -> Arrived | None:
        """Return the oldest packet, or None after the last. Raise `TimeoutError` if none comes in `timeout` seconds."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue or self.ended, timeout):
                raise TimeoutError
            self._changed.notify()
            return self._pop() if self._queue else None

    def delay(self, arrived: Arrived) -> float:
        """Return the seconds that a packet has waited. That counts as 0 for a file, and for a stream that is over."""
        return 0.0 if self.ended or self._is_live is False else time.monotonic() - arrived.at

    def _pop(self) -> Arrived:
        self._bytes -= self._queue[0].packet.size + _PACKET_BYTES
        return self._queue.popleft()

    def _fill(self, packets: Iterable["av.Packet[Any]"]) -> None:
        """Time and queue the `packets`. This runs in the reading thread."""
        timing = self._timing
        seconds = 0.0
        latest_at = self.began
        times = _PacketClock(timing)
        try:
            for number, packet in enumerate(packet for packet in packets if packet.size):
                now = time.monotonic()
                is_recorded = timing.states_duration if self._is_live is None else not self._is_live
                may_pause = is_recorded and not timing.is_resettable
                if timing.by_clock:
                    seconds = shown = now - self.began
                else:
                    seconds, shown = times.of(packet, LONGEST_PAUSE if may_pause else LONGEST_STEP + now - latest_at)
                packet.pts = round(shown / packet.time_base)
                latest_at = now
                self._put(Arrived(packet, number, seconds, now))
        except Exception as error:  # The reader raises it, after the packets that came before it.
            self.error = error
        with self._changed:
            self.ended = True
            self.came_fast = self._is_live is False or seconds > 2 * (time.monotonic() - self.began)
            self._changed.notify()

    def _put(self, arrived: Arrived) -> None:
        with self._changed:
            elapsed = arrived.at - self.began
            is_full = self._bytes > _MAX_BYTES
            is_ahead = arrived.time > elapsed + _LEAD_SECONDS or (is_full and arrived.time > 2 * elapsed)
            if self._is_live is None and elapsed < _DETECTION_SECONDS and is_ahead:
                self._is_live = False
            while self._bytes > _MAX_BYTES:
                if self._is_live is False:
                    self._changed.wait()
                else:
                    self._pop()
            self._queue.append(arrived)
            self._bytes += arrived.packet.size + _PACKET_BYTES
            self._changed.notify()
