"""Reading the windows of one original video, without packing it. Files are decoded in a helper process."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import islice, repeat
from typing import Protocol, TypeVar

import av
import numpy as np

from vda_dist.config.schema import Packing, Sampling
from vda_dist.core.skipped import Skipped
from vda_dist.video.decode_subprocess import isolated, isolated_each
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.originals import Original, pictured, seconds_of, stored_end, timeline_of
from vda_dist.video.reading import timeline
from vda_dist.video.reading.clock import thinning
from vda_dist.video.reading.container import Tick
from vda_dist.video.reading.timeline import Onward, Timeline
from vda_dist.video.reading.upright import Pixels, upright_frames
from vda_dist.video.windows.cutting import Window, cut_windows, whole_window

MAX_RECORDING_SECONDS = 24 * 3600
_USUAL_WINDOW = 2.0  # The least that is chosen unasked.
_UNREMARKED = 0.5  # Seconds at either end of a video that may lie outside its windows
_LONG = 30.0  # Seconds above which a video is cut unasked, if it is also three times as long as the training videos.
_ENDS_EARLY = "the video ends before it"


class _Timed(Protocol):
    @property
    def end(self) -> float: ...


Timed = TypeVar("Timed", bound=_Timed)  # A window, or what is known of one


@dataclass(frozen=True)
class Lost:
    """A window that could not be read."""

    reason: str


@dataclass(frozen=True)
class Cut:
    """`count` windows of `length` seconds, one every `hop`, from the first picture at `start`."""

    count: int
    length: float
    hop: float
    start: float = 0.0

    def span(self, first: int, last: int) -> Span:
        """The times that the windows with these numbers, and those between them, cover."""
        return Span(self.start + first * self.hop, self.start + last * self.hop + self.length)


@dataclass(frozen=True)
class Windowing:
    """Videos of more than `above` seconds are cut into windows of about `length`. Without a `hop`, they adjoin."""

    length: float
    above: float
    hop: float | None = None

    @staticmethod
    def of(source_seconds: float, window: float | None = None, hop: float | None = None) -> "Windowing":
        """A `window` cuts every longer video. Without one, only long videos are cut, to the source videos' length."""
        usual = max(source_seconds, _USUAL_WINDOW)
        return Windowing(window or usual, window or max(_LONG, 3 * usual), hop)

    def cut(self, seconds: float) -> Cut | None:
        """The length, or else the hop, gives a little so that the last window ends with the video."""
        if not self.above < seconds <= MAX_RECORDING_SECONDS:
            return None
        if (count := math.floor((seconds - self.length) / (self.hop or self.length) + 1.5)) < 2:
            return None
        length = self.length if self.hop else seconds / count
        return Cut(count, length, (seconds - length) / (count - 1) if self.hop else length)


@dataclass(frozen=True)
class Reading:
    """The `count` windows of one video, which are decoded as they are asked for. A lost stretch is `Skipped`."""

    count: int
    results: Iterator[Window | Skipped]
    is_whole: bool  # Its one window is all of the video.


@dataclass(frozen=True)
class WindowReader:
    """Takes the pixels that `samplings` ask for. `packing` is how the training videos were stored."""

    samplings: Mapping[str, Sampling]
    packing: Packing
    windowing: Windowing | None
    skips_unopened: bool = False  # Whether a file that is gone or forbidden is skipped. Otherwise it is an `OSError`.

    def read(self, original: Original, name: str) -> Reading:
        if cut := self.cut_of(original):
            return Reading(cut.count, self._resuming(original, name, cut), is_whole=False)
        return Reading(1, self._whole_or_skipped(original, name), is_whole=not original.entry.span)

    def cut_of(self, original: Original) -> Cut | None:
        """Its windows, or None if it is read whole."""
        if self.windowing and not original.entry.span:  # A list's segments are what its author wants classified.
            with suppress(UnreadableVideo, *self._skipped_faults):  # Decoding will give the reason.
                return isolated(self._cut, original)
        return None

    def read_frames(self, frames: Pixels, rate: float, name: str) -> Reading:
        """`frames` are upright RGB, [T, H, W, 3]. Nothing needs decoding, so this process does the work."""
        every = thinning(exact := Fraction(rate).limit_denominator(1001))
        kept, seconds = frames[::every], len(frames) / rate
        pictures = (av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24") for frame in kept)
        upright = upright_frames(Timeline(pictures, exact / every, None, seconds), self.packing.short_side)
        rate = float(exact / every)
        if cut := self.windowing and self.windowing.cut(seconds):
            windows = cut_windows(upright, rate, self.samplings, cut.length, cut.hop, name)
            return Reading(cut.count, islice(windows, cut.count), is_whole=False)
        return Reading(1, iter([whole_window(upright, rate, self.samplings, len(kept), name)[0]]), is_whole=True)

    @property
    def _skipped_faults(self) -> tuple[type[OSError], ...]:
        return (FileNotFoundError, PermissionError) if self.skips_unopened else ()

    def _whole_or_skipped(self, original: Original, name: str) -> Iterator[Window | Skipped]:
        try:
            yield isolated(self._whole, original, name)
        except UnreadableVideo as error:
            yield Skipped(replace(original.entry, path=name).name, str(error))
        except self._skipped_faults as error:
            yield Skipped(replace(original.entry, path=name).name, f"it cannot be opened ({error.strerror})")

    def _resuming(self, original: Original, name: str, cut: Cut) -> Iterator[Window | Skipped]:
        with closing(self.attempts(original, name, cut, range(cut.count))) as attempts:
            yield from with_gaps_named(attempts, name, cut)

    def attempts(
        self, original: Original, name: str, cut: Cut, numbers: range
    ) -> Generator[Window | Lost | Skipped, None, None]:
        """Each of the windows with these `numbers`, or why it is lost. Frames after the video's last one are `Skipped`.

        It is one pass, which begins again after a window that is damaged, or that crashes the decoder.
        """
        done = numbers.start
        packets_end = cache(partial(self._stored_end, original))
        while done < numbers.stop:
            lost = Lost(_ENDS_EARLY)
            try:
                with closing(isolated_each(self._windows, original, name, cut, range(done, numbers.stop))) as results:
                    for result in results:
                        done += 1
                        yield result
            except UnreadableVideo as error:
                lost = Lost(str(error))
            if done < numbers.stop:
                yield lost
                done += 1
                if cut.start + done * cut.hop >= packets_end():
                    yield from repeat(lost, numbers.stop - done)
                    return

    def _stored_end(self, original: Original) -> float:
        try:
            return isolated(stored_end, original, self.packing)
        except UnreadableVideo:  # Each window is then tried, and gives its own reason.
            return math.inf

    # These three run in the helper.

    def _cut(self, original: Original, tick: Tick) -> Cut | None:
        assert self.windowing
        if not self.windowing.cut(seconds_of(original, self.packing, tick)):
            return None
        span = pictured(original, self.packing, tick)
        cut = self.windowing.cut(span.end - span.start)
        return cut and replace(cut, start=span.start)

    def _whole(self, original: Original, name: str, tick: Tick) -> Window:
        """Which frames are sampled depends on their number. If the header is wrong about it, it decodes again."""

        def sampled(count: Callable[[Timeline], int]) -> tuple[Window, int]:
            with timeline_of(original, self.packing, tick, timeline.MAX_SECONDS) as opened:
                frames = upright_frames(opened, self.packing.short_side)
                window, seen = whole_window(frames, float(opened.rate), self.samplings, count(opened), name)
                return replace(window, start=opened.start, end=opened.start + window.end), seen

        window, seen = sampled(lambda opened: max(round(opened.seconds * opened.rate), 1))
        if seen != window.frames:
            window, _ = sampled(lambda _: seen)
        span = original.entry.span
        return replace(window, start=span.start, end=span.end) if span else window

    def _windows(
        self, original: Original, name: str, cut: Cut, numbers: range, tick: Tick
    ) -> Iterator[Window | Skipped]:
        first = numbers.start
        rest = cut.span(first, cut.count - 1)
        with timeline_of(original, self.packing, tick, MAX_RECORDING_SECONDS, Onward(rest.start)) as opened:
            frames, rate = upright_frames(opened, self.packing.short_side), float(opened.rate)
            windows = cut_windows(frames, rate, self.samplings, cut.length, cut.hop, name, cut.start, first)
            yield from islice(windows, len(numbers))
            if numbers.stop == cut.count and any(frame.time > rest.end + _UNREMARKED for frame in frames):
                yield Skipped(f"{name} after {rest.end:.2f} s", "its header ends there, and its frames go on; remux it")


def with_gaps_named(attempts: Iterable[Timed | Lost | Skipped], name: str, cut: Cut) -> Iterator[Timed | Skipped]:
    """The windows among the `attempts` at all of a video's. Windows that are lost in a row become one `Skipped`."""
    first_lost, reason = None, ""
    reached = cut.start

    def gap(first: int, stop: int) -> Skipped:
        span = cut.span(first, stop - 1)
        return _lacking(name, replace(span, start=min(span.start, reached)), reason)

    if cut.start > _UNREMARKED:
        yield _lacking(name, Span(0.0, cut.start), "it has no picture there")
    for number, attempt in enumerate(attempts):
        if isinstance(attempt, Lost):
            if first_lost is None:
                first_lost, reason = number, attempt.reason
            continue
        if first_lost is not None:
            yield gap(first_lost, number)
            first_lost = None
        reached = math.inf if isinstance(attempt, Skipped) else attempt.end
        yield attempt
    if first_lost is not None:
        yield gap(first_lost, cut.count)
    elif reached < (end := cut.span(0, cut.count - 1).end) - _UNREMARKED:
        yield _lacking(name, Span(reached, end), _ENDS_EARLY)


def _lacking(name: str, span: Span, reason: str) -> Skipped:
    return Skipped(Entry(name, "", span=span).name, reason)
