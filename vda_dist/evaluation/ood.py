"""Out-of-distribution (OOD) detection: telling videos that are like the source's from idle and foreign ones.

It needs no labels. A video's distance is one minus its mean cosine similarity to the three nearest source videos.
A domain shift lengthens every distance, so the limit is set from the nearest tenth of the target, which is assumed to
show the source's actions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Features = NDArray[np.floating]
# An aspect is a range of feature columns that is compared separately. This maps its name to its start and end.
Aspects = Mapping[str, tuple[int, int]]
# Stored models use these two names as keys.
APPEARANCE_ASPECT = "looks"
MOTION_ASPECT = "moves"  # Its features are motion histograms.
MAX_EXEMPLARS = 1000
DEFAULT_IDLE_THRESHOLD = 0.005  # Sensor noise alone has a temporal variance ratio of up to 0.004.
_NEIGHBOURS = 3
# A video may be this many times farther from the source than the target's nearest tenth is.
_DISTANCE_FACTOR = {APPEARANCE_ASPECT: 1.75, MOTION_ASPECT: 3.0}
# Compression alone changes the appearance by this much, and a window that cuts an action short changes the motion.
_MIN_LIMIT = {APPEARANCE_ASPECT: 0.01, MOTION_ASPECT: 0.075}


@dataclass(frozen=True)
class KnnOodDetector:
    """Scores videos by their distance to the nearest source videos, and by how little their motion varies."""

    exemplars: NDArray[np.float16]  # The features of some source videos, [exemplars, D]
    aspects: Aspects
    limits: Mapping[str, float]  # The greatest in-distribution distance in each aspect
    idle_threshold: float  # A video whose temporal variance ratio is lower than this is idle.

    @staticmethod
    def fit(
        source: Features, target: Features | None, aspects: Aspects, idle_threshold: float | None = None
    ) -> "KnnOodDetector":
        """Choose the limits from samples of both domains.

        If the target is missing or wholly idle, the farthest tenth of the source stands in for it, which allows a
        modest shift.
        """
        source = source[:MAX_EXEMPLARS]
        if idle_threshold is None:
            has_motion = MOTION_ASPECT in aspects
            idle_threshold = fit_idle_threshold(source[:, slice(*aspects[MOTION_ASPECT])]) if has_motion else 0.0
        detector = KnnOodDetector(source.astype(np.float16), aspects, {}, idle_threshold)
        active_target = source[:0] if target is None else target[detector.is_active(target)]
        limits = {}
        for aspect in aspects:
            source_distances = detector._distances(source, aspect, skip=1)
            source_p10, source_p90, source_p99 = np.percentile(source_distances, [10, 90, 99])
            if len(active_target):
                target_p10 = np.percentile(detector._distances(active_target, aspect), 10)
            else:
                target_p10 = source_p90
            scaled = _DISTANCE_FACTOR[aspect] * target_p10
            shifted = target_p10 + source_p99 - source_p10
            limits[aspect] = float(max(scaled, shifted, _MIN_LIMIT[aspect]))
        return replace(detector, limits=limits)

    def ood_score(self, features: Features) -> NDArray[np.float64]:
        """Return each video's worst measure divided by its limit. A video that scores above 1 is idle or foreign."""
        scores = [self._distances(features, aspect) / limit for aspect, limit in self.limits.items()]
        return np.asarray(np.max([*scores, self._idle_score(features)], 0), np.float64)

    def is_active(self, features: Features) -> NDArray[np.bool_]:
        """Return whether something happens in each video, which is to say that it is not idle."""
        return self._idle_score(features) <= 1

    def nearest_distance(self, features: Features, others: Features) -> Features:
        """Return each video's distance to the nearest of `others`, summed over the aspects in units of their limits."""
        distances = []
        for aspect, limit in self.limits.items():
            similarities = self._unit_rows(features, aspect) @ self._unit_rows(others, aspect).T
            distances.append((1 - similarities) / limit)
        return np.asarray(np.sum(distances, 0).min(1))

    def _idle_score(self, features: Features) -> Features:
        if MOTION_ASPECT not in self.aspects:
            return np.zeros(len(features))
        histograms = features[:, slice(*self.aspects[MOTION_ASPECT])].astype(np.float64)
        return self.idle_threshold / (temporal_variance_ratio(histograms) + 1e-12)

    def _distances(self, features: Features, aspect: str, skip: int = 0) -> Features:
        """Return each video's mean cosine distance to its nearest exemplars.

        `skip` leaves out that many of the very nearest, for videos that are exemplars themselves.
        """
        ascending = np.sort(1 - self._unit_rows(features, aspect) @ self._unit_exemplars[aspect].T, 1)
        first = min(skip, ascending.shape[1] - 1)
        return np.asarray(ascending[:, first : first + _NEIGHBOURS].mean(1))

    @cached_property
    def _unit_exemplars(self) -> dict[str, Features]:
        return {aspect: self._unit_rows(self.exemplars, aspect) for aspect in self.aspects}

    def _unit_rows(self, features: Features, aspect: str) -> Features:
        """Return the aspect's columns, with each row scaled to length 1."""
        rows = features[:, slice(*self.aspects[aspect])].astype(np.float32)
        return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12))


def temporal_variance_ratio(histograms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the fraction of each video's motion energy that varies over time. Noise on a still scene does not vary.

    `histograms` are the output of `motion.over_time`, whose thirds are the mean, deviation and trend over time.
    """
    mean, deviation, _ = (np.square(part).sum(1) for part in np.split(histograms, 3, 1))
    return np.asarray(deviation / (mean + deviation + 1e-9))


def fit_idle_threshold(histograms: Features) -> float:
    """Return half the temporal variance ratio of the source's calmest videos.

    The threshold stays above a sensor's noise, unless the source itself is as calm as that.
    """
    p1, p5 = np.percentile(temporal_variance_ratio(histograms.astype(np.float64)), (1, 5))
    return float(max(p1 / 2, min(DEFAULT_IDLE_THRESHOLD, p5)))
