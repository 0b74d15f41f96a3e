"""Scoring found events against true ones, as work on temporal action detection does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.evaluation.event_matching import OVERLAP, are_correct, by_falling_confidence
from vda_dist.evaluation.event_merging import Event
from vda_dist.evaluation.intervals import Interval, hourly_rate_interval, share_interval

USUAL_OVERLAPS = (0.3, 0.4, 0.5, 0.6, 0.7)  # The thresholds of the THUMOS14 benchmark


@dataclass(frozen=True)
class EventScore:
    """How well the found events match the true ones.

    A found event is `correct` if it has a true one's label, and an intersection over union of at least `overlap` with
    it. Each true event counts once, so a second detection of it is a false alarm. A fraction of no events is None.
    The intervals are of 95%.
    """

    overlap: float
    seconds: float  # The total length of the recordings
    true_events: int
    found_events: int
    correct: int
    false_alarms: int
    precision: float | None
    recall: float | None
    false_alarms_per_hour: float | None  # Of the footage that was judged
    mean_average_precision: dict[str, float | None]  # By overlap, over the classes that have a true event
    precision_interval: Interval | None
    recall_interval: Interval | None
    false_alarms_per_hour_interval: Interval | None


def score_events(
    found: Sequence[Event],
    truth: Sequence[Event],
    seconds: float,
    overlap: float = OVERLAP,
    judged_seconds: float | None = None,
) -> EventScore:
    """Score the events in recordings that are `seconds` long in all. The true events' confidences are ignored.

    By default, all of those seconds were judged.
    """
    judged_seconds = seconds if judged_seconds is None else judged_seconds
    thresholds = sorted({overlap, *USUAL_OVERLAPS})
    correct = sum(are_correct(found, truth, overlap))
    false_alarms = len(found) - correct
    return EventScore(
        overlap=overlap,
        seconds=seconds,
        true_events=len(truth),
        found_events=len(found),
        correct=correct,
        false_alarms=false_alarms,
        precision=correct / len(found) if found else None,
        recall=correct / len(truth) if truth else None,
        false_alarms_per_hour=false_alarms * 3600 / judged_seconds if judged_seconds else None,
        mean_average_precision={
            f"{threshold:g}": _mean_average_precision(found, truth, threshold) for threshold in thresholds
        },
        precision_interval=share_interval(correct, len(found)),
        recall_interval=share_interval(correct, len(truth)),
        false_alarms_per_hour_interval=hourly_rate_interval(false_alarms, judged_seconds),
    )


def _mean_average_precision(found: Sequence[Event], truth: Sequence[Event], overlap: float) -> float | None:
    """Return the mean over the true classes of the interpolated average precision, as ActivityNet computes it."""
    correct = are_correct(found, truth, overlap)
    ranked_hits = defaultdict(list)
    for index in by_falling_confidence(found):
        ranked_hits[found[index].label].append(correct[index])
    average_precisions = []
    for label, true_count in Counter(event.label for event in truth).items():
        hits = np.array(ranked_hits[label], bool)
        precisions = hits.cumsum() / np.arange(1, len(hits) + 1)
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]  # The best precision at this recall or above
        average_precisions.append(interpolated[hits].sum() / true_count)
    return float(np.mean(average_precisions)) if average_precisions else None
