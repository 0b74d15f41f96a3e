"""Scoring found events against true ones, as work on temporal action detection does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.evaluation.event_merging import Event

OVERLAP = 0.3  # The default for the least intersection over union at which two events match
USUAL_OVERLAPS = (0.3, 0.4, 0.5, 0.6, 0.7)  # The thresholds of the THUMOS14 benchmark


@dataclass(frozen=True)
class EventScore:
    """How well the found events match the true ones.

    A found event is `correct` if it has a true one's label, and an intersection over union of at least `overlap` with
    it. Each true event counts once, so a second detection of it is a false alarm. A fraction of no events is None.
    """

    overlap: float
    seconds: float  # The total length of the recordings
    true_events: int
    found_events: int
    correct: int
    false_alarms: int
    precision: float | None
    recall: float | None
    false_alarms_per_hour: float
    mean_average_precision: dict[str, float | None]  # By overlap, over the classes that have a true event


def score_events(
    found: Sequence[Event], truth: Sequence[Event], seconds: float, overlap: float = OVERLAP
) -> EventScore:
    """Score the events in recordings that are `seconds` long in all. The true events' confidences are ignored."""
    thresholds = sorted({overlap, *USUAL_OVERLAPS})
    correct = sum(are_correct(found, truth, overlap))
    return EventScore(
        overlap=overlap,
        seconds=seconds,
        true_events=len(truth),
        found_events=len(found),
        correct=correct,
        false_alarms=len(found) - correct,
        precision=correct / len(found) if found else None,
        recall=correct / len(truth) if truth else None,
        false_alarms_per_hour=(len(found) - correct) * 3600 / seconds,
        mean_average_precision={
            f"{threshold:g}": _mean_average_precision(found, truth, threshold) for threshold in thresholds
        },
    )


def are_correct(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> list[bool]:
    """Return whether each found event matches a true one.

    The most confident goes first, and takes the unmatched true event that it overlaps most.
    """
    true_spans = defaultdict(list)
    for event in truth:
        true_spans[event.path, event.label].append((event.start, event.end))
    unmatched = {key: np.array(spans, float) for key, spans in true_spans.items()}
    correct = [False] * len(found)
    for index in _by_falling_confidence(found):
        event = found[index]
        candidates = unmatched.get((event.path, event.label))
        if candidates is None:
            continue
        starts, ends = candidates.T
        intersections = np.minimum(ends, event.end) - np.maximum(starts, event.start)
        unions = np.maximum(ends, event.end) - np.minimum(starts, event.start)
        overlaps = intersections / unions
        if overlaps.max() >= overlap - 1e-9:
            correct[index] = True
            candidates[overlaps.argmax()] = event.start  # With no length, that span cannot be matched again.
    return correct


def _by_falling_confidence(events: Sequence[Event]) -> list[int]:
    return sorted(range(len(events)), key=lambda index: -events[index].confidence)


def _mean_average_precision(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> float | None:
    """Return the mean over the true classes of the interpolated average precision, as ActivityNet computes it."""
    correct = are_correct(found, truth, overlap)
    ranked_hits = defaultdict(list)
    for index in _by_falling_confidence(found):
        ranked_hits[found[index].label].append(correct[index])
    average_precisions = []
    for label, true_count in Counter(event.label for event in truth).items():
        hits = np.array(ranked_hits[label], bool)
        precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]  # The best precision at this recall or above
        average_precisions.append(interpolated[hits].sum() / true_count)
    return float(np.mean(average_precisions)) if average_precisions else None
