"""Merging the predictions of sliding windows into events, as they arrive."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

# Both are in window lengths, between the starts of two windows, so that they mean the same at any hop.
_SETTLES = 0.4  # Windows in a row that agree for this long show an action. Fewer are a flicker.
_PAUSE = 0.8  # A window that fits no class, this long after the last that did, ends the event.


@dataclass(frozen=True)
class Event:
    """One action, from `start` to `end` in seconds. `confidence` is the mean probability of its windows."""

    path: str
    label: str
    confidence: float
    start: float
    end: float


class Answer(Protocol):
    """What merging reads of a `Prediction`."""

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
    """Each event, as soon as it has ended. The windows of one path come together, in order of time."""
    merger = EventMerger()
    for prediction in predictions:
        yield from merger.add(prediction)
    yield from merger.close()


@dataclass
class _Stretch:
    """Fitting windows in a row. `before` is the window that came just before them."""

    before: Answer | None
    first: Answer
    last: Answer
    count: int = 0
    votes: Counter[str] = field(default_factory=Counter)
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, last: Answer, votes: Mapping[str, int], sums: Mapping[str, float]) -> None:
        self.last, self.count = last, self.count + sum(votes.values())
        self.votes.update(votes)
        self.sums = {label: self.sums.get(label, 0.0) + value for label, value in sums.items()}


class EventMerger:
    """Holds the one event that is still going on. Its memory does not grow with that event's length."""

    def __init__(self) -> None:
        self._previous: Answer | None = None
        self._after: Answer | None = None  # The window that followed the last fitting one
        self._body: _Stretch | None = None  # The open event, up to its streak
        self._streak: _Stretch | None = None  # Its latest windows, which all have one label
        self._label: str | None = None  # Its label, once a streak has settled it

    def add(self, window: Answer) -> list[Event]:
        """The events that this window brings to an end."""
        ended, previous = [], self._previous
        if previous and not _follows(window, previous):
            ended += self.close()
        if window.fits:
            ended += self._extend(window)
        elif self._streak:
            self._after = self._after or window
            if window.start - self._streak.last.start >= _PAUSE * _length(window):
                ended += self.close()
        self._previous = window
        return ended

    def close(self) -> list[Event]:
        """End the open event, as at the end of a video or a cut in a stream."""
        self._absorb_streak()
        ended = [_event(self._body, self._label, self._after)] if self._body else []
        self._previous = self._after = self._body = self._label = None
        return ended

    def _extend(self, window: Answer) -> list[Event]:
        if not self._streak or self._streak.last.label != window.label:
            self._absorb_streak()
            self._streak = _Stretch(self._previous, window, window)
        streak, ended, self._after = self._streak, [], None
        streak.add(window, {window.label: 1}, window.probabilities)
        if window.start - streak.first.start >= _SETTLES * _length(window):
            if self._body and self._label not in (None, window.label):
                ended, self._body = [_event(self._body, self._label, streak.first)], None
            self._label = window.label
        return ended

    def _absorb_streak(self) -> None:
        if self._body and self._streak:
            self._body.add(self._streak.last, self._streak.votes, self._streak.sums)
        self._body, self._streak = self._body or self._streak, None


def _follows(window: Answer, previous: Answer) -> bool:
    """Time goes back where the same video is given twice."""
    return window.path == previous.path and previous.start < window.start <= previous.end + _length(previous)


def _length(window: Answer) -> float:
    return window.end - window.start


def _event(stretch: _Stretch, label: str | None, after: Answer | None) -> Event:
    """An event ends in the middle of what its outer windows share with their neighbours.

    Beside a neighbour that fits no class, that may not leave it shorter than one window.
    """
    first, last, before = stretch.first, stretch.last, stretch.before
    spare = (last.end - first.start - _length(first)) / 2

    def margin(neighbour: Answer, shared: float) -> float:
        return max(shared / 2 if neighbour.fits else min(shared / 2, spare), 0.0)

    start = first.start + (margin(before, before.end - first.start) if before else 0.0)
    end = last.end - (margin(after, last.end - after.start) if after else 0.0)
    label = label or max(stretch.votes, key=stretch.sums.__getitem__)
    return Event(first.path, label, stretch.sums[label] / stretch.count, start, end)
