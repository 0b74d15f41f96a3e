"""Scoring found events against true ones, as work on temporal action detection does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.evaluation.event_merging import Event

OVERLAP = 0.3
USUAL_OVERLAPS = (0.3, 0.4, 0.5, 0.6, 0.7)  # Those of THUMOS14


@dataclass(frozen=True)
class EventScore:
    """A found event is `correct` if it has a true one's label, and an intersection over union of `overlap` with it.

    Each true event counts once, so a second find of it is a false alarm. A share of nothing is None.
    """

    overlap: float
    seconds: float  # Of all the recordings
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
    """`seconds` is the length of all the recordings, with or without events. The truth's confidences are ignored."""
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
            f"{each:g}": _mean_average_precision(found, truth, each) for each in sorted({overlap, *USUAL_OVERLAPS})
        },
    )


def are_correct(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> list[bool]:
    """For each found event. The surest goes first, and takes the free true event that it overlaps most."""
    spans = defaultdict(list)
    for event in truth:
        spans[event.path, event.label].append((event.start, event.end))
    free, correct = {key: np.array(each, float) for key, each in spans.items()}, [False] * len(found)
    for number in _surest_first(found):
        event = found[number]
        if (candidates := free.get((event.path, event.label))) is None:
            continue
        starts, ends = candidates.T
        shared = np.minimum(ends, event.end) - np.maximum(starts, event.start)
        overlaps = shared / (np.maximum(ends, event.end) - np.minimum(starts, event.start))
        if overlaps.max() >= overlap - 1e-9:
            correct[number] = True
            candidates[overlaps.argmax()] = event.start  # With no length, it overlaps nothing again.
    return correct


def _surest_first(found: Sequence[Event]) -> list[int]:
    return sorted(range(len(found)), key=lambda number: -found[number].confidence)


def _mean_average_precision(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> float | None:
    """Precision at each recall is the best at that recall or above, as in ActivityNet's evaluation."""
    correct, ranked, averages = are_correct(found, truth, overlap), defaultdict(list), []
    for number in _surest_first(found):
        ranked[found[number].label].append(correct[number])
    for label, count in Counter(event.label for event in truth).items():
        hits = np.array(ranked[label], bool)
        precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
        averages.append(np.maximum.accumulate(precisions[::-1])[::-1][hits].sum() / count)
    return float(np.mean(averages)) if averages else None
