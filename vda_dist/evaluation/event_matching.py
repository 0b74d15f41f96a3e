"""Matching found events with true ones, by their labels and how far they overlap."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from vda_dist.evaluation.event_merging import Event

OVERLAP = 0.3  # The default for the least intersection over union at which two events match


def are_correct(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> list[bool]:
    """Return whether each found event matches a true one.

    The most confident goes first, and takes the unmatched true event that it overlaps most.
    """
    true_spans = defaultdict(list)
    for event in truth:
        true_spans[event.path, event.label].append((event.start, event.end))
    unmatched = {key: _UnmatchedSpans(spans) for key, spans in true_spans.items()}
    correct = [False] * len(found)
    for index in by_falling_confidence(found):
        event = found[index]
        candidates = unmatched.get((event.path, event.label))
        correct[index] = candidates is not None and candidates.take(event, overlap)
    return correct


class _UnmatchedSpans:
    """The true events of one class in one recording. Only those near a found event are compared with it."""

    def __init__(self, spans: list[tuple[float, float]]) -> None:
        self._spans = sorted(spans)
        self._latest_ends = list(accumulate((end for _, end in self._spans), max))
        self._taken: set[int] = set()

    def take(self, event: Event, least_overlap: float) -> bool:
        """Remove the span that `event` overlaps most, if that is enough, and return whether it was."""
        nearby = range(bisect(self._latest_ends, event.start), bisect(self._spans, (event.end,)))
        overlaps = {index: _overlap(event, *self._spans[index]) for index in nearby if index not in self._taken}
        if not overlaps or max(overlaps.values()) < least_overlap - 1e-9:
            return False
        self._taken.add(max(overlaps, key=overlaps.__getitem__))
        return True


def _overlap(event: Event, start: float, end: float) -> float:
    """Return the intersection over union of an event and a span that it touches."""
    return (min(end, event.end) - max(start, event.start)) / (max(end, event.end) - min(start, event.start))


def by_falling_confidence(events: Sequence[Event]) -> list[int]:
    """Return the positions of the `events`, from the most confident."""
    return sorted(range(len(events)), key=lambda index: -events[index].confidence)
