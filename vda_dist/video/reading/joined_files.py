"""Reading a recorder's consecutive files as one video."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction

from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.reading.container import Tick
from vda_dist.video.reading.timeline import END_SLACK, Onward, Timeline, at_constant_rate, check_length
from vda_dist.video.reading.video_reader import Picture

OpenPart = Callable[[Entry, Onward, Tick], AbstractContextManager[Timeline]]


@dataclass(frozen=True, slots=True)
class Part:
    """One file of a recording, which it fills from `start` to `end` seconds."""

    entry: Entry
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class JoinedEntry(Entry):
    """A recording of several files. It has the `path` of the first, and its `stamp` changes when any of them does."""

    parts: tuple[Part, ...] = ()
    rate: Fraction = Fraction(25)  # The highest frame rate among the files
    pixel_shape: Fraction | None = None

    def part_at(self, time: float) -> Part:
        """Return the part that holds this `time` of the recording."""
        return self.parts[self._position_at(time)]

    def parts_in(self, span: Span) -> tuple[Part, ...]:
        """Return the parts that show some of this `span` of the recording."""
        return self.parts[self._position_at(span.start) : bisect_left(self.parts, span.end, key=_start_of)]

    def _position_at(self, time: float) -> int:
        return max(bisect_right(self.parts, time, key=_start_of) - 1, 0)


def _start_of(part: Part) -> float:
    return part.start


class JoinedFiles:
    """A video whose frames are those of the `entry`'s files, which `open_part` opens one at a time."""

    def __init__(self, entry: JoinedEntry, open_part: OpenPart) -> None:
        self._entry = entry
        self._open_part = open_part
        self.seconds = entry.parts[-1].end

    def timeline(self, part: Span | Onward | None, tick: Tick, limit: float) -> Timeline:
        """Return the frames of a `part` of the video, or of all of it. More than `limit` seconds are refused."""
        rate = self._entry.rate
        first = math.floor(part.start * rate) if part else 0
        start = float(first / rate)
        end = min(part.end, self.seconds) if isinstance(part, Span) else self.seconds
        check_length(end - start, limit)
        frames = at_constant_rate(self._pictures(start, tick), rate, first, round(end * rate))
        return Timeline(frames, rate, self._entry.pixel_shape, end - start, start)

    def _pictures(self, start: float, tick: Tick) -> Iterator[Picture]:
        """Yield the pictures from the one shown at `start`, with their times in the whole recording."""
        for part in self._entry.parts_in(Span(start, math.inf)):
            try:
                yield from self._pictures_of(part, max(start - part.start, 0.0), tick)
            except UnreadableVideo as error:
                raise UnreadableVideo(f"that is in {part.entry.path}, and {error}") from error
            except (FileNotFoundError, PermissionError) as error:  # A recorder deletes its oldest files.
                raise UnreadableVideo(f"{part.entry.path} cannot be opened ({error.strerror})") from error

    def _pictures_of(self, part: Part, start: float, tick: Tick) -> Iterator[Picture]:
        with self._open_part(part.entry, Onward(start), tick) as opened:
            interval = float(1 / opened.rate)
            time = part.start + opened.start
            for frame in opened.frames:
                if time >= part.end:
                    return
                yield Picture(time, frame, follows_damage=False)
                time += interval
        if time < part.end - max(END_SLACK, interval):
            raise UnreadableVideo(f"it is cut short at {time - part.start:.1f} seconds")
