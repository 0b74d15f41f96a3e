"""Merging the predictions of sliding windows into events, as they arrive.

A single window of another class does not split an event, but another class that lasts begins a new one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

# Both are in window lengths, between the starts of two windows, so that they mean the same at any hop.
_SETTLING_TIME = 0.4  # Consecutive windows that agree for this long settle an event's label. Fewer are a flicker.
_MAX_PAUSE = 0.8  # A window that fits no class, this long after the last that did, ends the event.


@dataclass(frozen=True)
class Event:
    """One action, from `start` to `end` in seconds. `confidence` is the mean probability of its windows."""

    path: str
    label: str
    confidence: float
    start: float
    end: float


class Answer(Protocol):
    """The fields of a `Prediction` that merging needs."""

    @property
    def path(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def probabilities(self) -> Mapping[str, float]: ...
    @property
    def fits(self) -> bool: ...


def merge_events(predictions: Iterable[Answer]) -> Iterator[Event]:
    """Yield each event as soon as it has ended. The windows of one path must come together, in order of time."""
    merger = EventMerger()
    for prediction in predictions:
        yield from merger.add(prediction)
    yield from merger.close()


@dataclass
class _Segment:
    """A summary of consecutive windows that fit a class."""

    before: Answer | None  # The window that came just before them
    first: Answer
    last: Answer
    count: int = 0
    votes: Counter[str] = field(default_factory=Counter)  # How many of the windows have each label
    probability_sums: dict[str, float] = field(default_factory=dict)

    def extend(self, last: Answer, votes: Mapping[str, int], probability_sums: Mapping[str, float]) -> None:
        """Add the windows up to `last`, which have these votes and sums."""
        self.last = last
        self.count += sum(votes.values())
        self.votes.update(votes)
        self.probability_sums = {
            label: self.probability_sums.get(label, 0.0) + total for label, total in probability_sums.items()
        }


class EventMerger:
    """Holds the one event that is still going on. Its memory does not grow with that event's length.

    The open event has two parts: the streak is its latest windows that share a label, and the body is all before that.
    """

    def __init__(self) -> None:
        self._previous: Answer | None = None
        self._after: Answer | None = None  # The window that followed the last fitting one
        self._body: _Segment | None = None
        self._streak: _Segment | None = None
        self._label: str | None = None  # The open event's label, once a streak has settled it

    def add(self, window: Answer) -> list[Event]:
        """Take the next window, and return the events that it brings to an end."""
        ended = []
        if self._previous and not _follows(window, self._previous):
            ended += self.close()
        if window.fits:
            ended += self._extend(window)
        elif self._streak:
            self._after = self._after or window
            if window.start - self._streak.last.start >= _MAX_PAUSE * _length(window):
                ended += self.close()
        self._previous = window
        return ended

    def close(self) -> list[Event]:
        """End and return the open event, as at the end of a video or a cut in a stream."""
        self._absorb_streak()
        ended = [_event(self._body, self._label, self._after)] if self._body else []
        self._previous = self._after = self._body = self._label = None
        return ended

    def _extend(self, window: Answer) -> list[Event]:
        """Add a fitting window. If that settles a new label, return the event that had the old one."""
        if not self._streak or self._streak.last.label != window.label:
            self._absorb_streak()
            self._streak = _Segment(self._previous, window, window)
        self._after = None
        self._streak.extend(window, {window.label: 1}, window.probabilities)
        ended = []
        if window.start - self._streak.first.start >= _SETTLING_TIME * _length(window):
            if self._body and self._label not in (None, window.label):
                ended.append(_event(self._body, self._label, self._streak.first))
                self._body = None
            self._label = window.label
        return ended

    def _absorb_streak(self) -> None:
        if not self._body:
            self._body = self._streak
        elif self._streak:
            self._body.extend(self._streak.last, self._streak.votes, self._streak.probability_sums)
        self._streak = None


def _follows(window: Answer, previous: Answer) -> bool:
    """Return whether `window` continues the same recording. Time goes back where one video is given twice."""
    return window.path == previous.path and previous.start < window.start <= previous.end + _length(previous)


def _length(window: Answer) -> float:
    return window.end - window.start


def _event(segment: _Segment, label: str | None, after: Answer | None) -> Event:
    """Return the event of a segment. If no `label` was settled, it takes the most probable one that had a vote.

    The event starts and ends in the middle of the time that its outer windows share with their neighbours. Beside a
    neighbour that fits no class, that trimming may not leave it shorter than one window.
    """
    first = segment.first
    last = segment.last
    before = segment.before
    max_trim = (last.end - first.start - _length(first)) / 2

    def trim(neighbour: Answer, shared_seconds: float) -> float:
        half = shared_seconds / 2
        return max(half if neighbour.fits else min(half, max_trim), 0.0)

    start = first.start + (trim(before, before.end - first.start) if before else 0.0)
    end = last.end - (trim(after, last.end - after.start) if after else 0.0)
    label = label or max(segment.votes, key=lambda voted: segment.probability_sums[voted])
    return Event(first.path, label, segment.probability_sums[label] / segment.count, start, end)
