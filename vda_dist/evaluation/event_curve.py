"""Recall against false alarms an hour, at every threshold, and the threshold for a wanted rate of false alarms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.evaluation.event_matching import OVERLAP, are_correct
from vda_dist.evaluation.event_merging import Event
from vda_dist.evaluation.intervals import Interval, hourly_rate_interval, share_interval

LEAST_ALLOWED_ALARMS = 3  # The rule of three: footage that allows fewer cannot show that a rate is met, even with none.
_RESOLUTION = 0.02  # Of two points with the same recall, both are given if their false alarms differ by this share.
_DIGITS = 3


@dataclass(frozen=True)
class OperatingPoint:
    """What one threshold gives. The intervals are of 95%, and a ratio of nothing is None."""

    threshold: float
    recall: float | None
    false_alarms_per_hour: float | None
    recall_interval: Interval | None
    false_alarms_per_hour_interval: Interval | None
    correct: int
    false_alarms: int


class AlarmCurve:
    """The `events` of every confidence, against the `truth`, in footage of which `judged_seconds` were judged.

    The most confident events are matched first, so one matching serves every threshold.
    """

    def __init__(
        self, events: Sequence[Event], truth: Sequence[Event], judged_seconds: float, overlap: float = OVERLAP
    ) -> None:
        confidences = np.array([event.confidence for event in events], float)
        is_correct = np.array(are_correct(events, truth, overlap), bool)
        self._correct = np.sort(confidences[is_correct])
        self._false = np.sort(confidences[~is_correct])
        self._true_events = len(truth)
        self._seconds = judged_seconds

    def at(self, threshold: float) -> OperatingPoint:
        correct = len(self._correct) - int(np.searchsorted(self._correct, threshold))
        false_alarms = len(self._false) - int(np.searchsorted(self._false, threshold))
        return OperatingPoint(
            threshold=threshold,
            recall=correct / self._true_events if self._true_events else None,
            false_alarms_per_hour=false_alarms * 3600 / self._seconds if self._seconds else None,
            recall_interval=share_interval(correct, self._true_events),
            false_alarms_per_hour_interval=hourly_rate_interval(false_alarms, self._seconds),
            correct=correct,
            false_alarms=false_alarms,
        )

    def points(self, current: float | None = None) -> list[OperatingPoint]:
        """Return the curve by rising threshold. It has each change of the recall, and the `current` threshold."""
        thresholds = set(self._correct.tolist()) | set(self._false[:1].tolist()) | ({current} if current else set())
        count = 1
        while count <= len(self._false):
            thresholds.add(float(self._false[-count]))
            count += max(int(count * _RESOLUTION), 1)
        return [self.at(threshold) for threshold in sorted(thresholds)]

    def strictest_with_recall(self) -> OperatingPoint | None:
        """Return the point at which the first true event is found, or None if none ever is."""
        return self.at(float(self._correct[-1])) if len(self._correct) else None

    def has_enough_false_alarms(self, per_hour: float) -> bool:
        """Return whether some threshold exceeds the rate. If none does, the footage cannot place the threshold."""
        return len(self._false) >= self._allowed(per_hour)

    def threshold_for(self, per_hour: float, default: float) -> float | None:
        """Return the lowest threshold that is expected to give at most `per_hour` false alarms, or None if none is.

        If false alarms come at random, a threshold just above the k-th highest in T hours gives k / T an hour on
        average in new footage. If there are fewer than k, it keeps all the events, and is at most the `default`.
        Where true events were found, it lies below the `default` only if that finds more of them.
        """
        if self.has_enough_false_alarms(per_hour):
            highest_dropped = float(self._false[-self._allowed(per_hour)])
            if highest_dropped == 1:
                return None
            threshold = _just_above(highest_dropped)
        else:
            threshold = min([default, *map(rounded_down, self._false[:1].tolist() + self._correct[:1].tolist())])
        finds_no_more = len(self._correct) and self.at(threshold).correct == self.at(default).correct
        return max(threshold, default) if finds_no_more else threshold

    def _allowed(self, per_hour: float) -> int:
        return max(math.floor(per_hour * self._seconds / 3600 + 1e-6), 1)


def seconds_needed_for(per_hour: float) -> float:
    """Return the least judged footage from which a threshold for this rate of false alarms may be chosen."""
    return LEAST_ALLOWED_ALARMS * 3600 / per_hour


def rounded_down(score: float) -> float:
    """Return a short decimal that, as a threshold, keeps an event with this score."""
    if score == 1:
        return score
    decimals = _decimals_of(score)
    return min(round(math.floor(score * 10**decimals) / 10**decimals, decimals), score)


def _just_above(score: float) -> float:
    """Return a short decimal that, as a threshold, drops an event with this score."""
    decimals = _decimals_of(score)
    return max(round(round(score, decimals) + 10.0**-decimals, decimals), math.nextafter(score, 1))


def _decimals_of(score: float) -> int:
    """Return the decimals that give a few digits of a score's distance to 0 or to 1, whichever is nearer."""
    return _DIGITS - 1 - math.floor(math.log10(min(score, 1 - score)))
