"""Out-of-distribution (OOD) detection: telling videos that are like the source's from idle and foreign ones.

It needs no labels. A video's distance is one minus its mean cosine similarity to the nearest group of source videos,
which takes only that group's mean. A domain shift lengthens every distance, so the limit is set from the nearest tenth
of the target, which is assumed to show the source's actions.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.video_groups import (
    NO_CLASS,
    Features,
    Indices,
    group_labels,
    group_means,
    group_videos,
    unit_rows,
)

# An aspect is a range of feature columns that is compared separately. This maps its name to its start and end.
Aspects = Mapping[str, tuple[int, int]]
# Stored models use these two names as keys.
APPEARANCE_ASPECT = "looks"
MOTION_ASPECT = "moves"  # Its features are motion histograms.
MAX_EXEMPLARS = 1000  # The most videos that a profile is made from
DEFAULT_IDLE_THRESHOLD = 0.005  # Sensor noise alone has a temporal variance ratio of up to 0.004.
# A video may be this many times farther from the source than the target's nearest tenth is.
_DISTANCE_FACTOR = {APPEARANCE_ASPECT: 1.75, MOTION_ASPECT: 3.0}
# Compression alone changes the appearance by this much, and a window that cuts an action short changes the motion.
_MIN_LIMIT = {APPEARANCE_ASPECT: 0.01, MOTION_ASPECT: 0.075}
_UNRELATED_DISTANCE = 0.65  # In X-CLIP's features, most pairs of unrelated scenes are farther apart than this.
_NEW_SCENE_FACTOR = 12.0  # Other backbones keep all videos closer, so the source's own distances set a bound too.


@dataclass(frozen=True)
class FootageProfile:
    """What is kept of a set of videos in order to compare others with them. It holds no single video's features."""

    aspects: Aspects
    centres: NDArray[np.float16]  # The mean of `unit_aspects` over each group of videos, [groups, D]
    labels: Indices  # The class of each group, or `NO_CLASS`
    percentiles: Mapping[str, tuple[float, ...]]  # The 10th, 90th and 99th of the videos' distances in each aspect
    idle_threshold: float  # The output of `fit_idle_threshold`, or 0 without motion features
    peak_variance_ratio: float  # The highest temporal variance ratio among the videos

    @staticmethod
    def of(features: Features, aspects: Aspects, labels: Indices | None = None) -> "FootageProfile":
        """Summarise some videos. With too few for a group, the profile has no centres and nothing is foreign to it."""
        labels = np.full(len(features), NO_CLASS) if labels is None else labels
        rows = unit_aspects(features, aspects)
        groups = group_videos(rows, labels)
        centres = group_means(rows, groups)
        percentiles = {}
        for aspect, columns in columns_of(aspects).items() if groups else ():
            distances = _distances_to_others(rows[:, columns], centres[:, columns], groups)
            percentiles[aspect] = tuple(np.percentile(distances, [10, 90, 99]).tolist())
        idle_threshold = 0.0
        peak = 0.0
        if MOTION_ASPECT in aspects and len(features):
            histograms = features[:, slice(*aspects[MOTION_ASPECT])].astype(np.float64)
            idle_threshold = fit_idle_threshold(histograms)
            peak = float(temporal_variance_ratio(histograms).max())
        stored_centres = centres.astype(np.float16)
        return FootageProfile(aspects, stored_centres, group_labels(labels, groups), percentiles, idle_threshold, peak)

    def limit(self, aspect: str, target_p10: float | None = None) -> float:
        """Return the greatest in-distribution distance for a target whose nearest tenth is within `target_p10`.

        Without a target, the farthest tenth of these videos stands in for it, which allows a modest shift.
        """
        p10, p90, p99 = self.percentiles[aspect]
        target_p10 = p90 if target_p10 is None else target_p10
        return max(_DISTANCE_FACTOR[aspect] * target_p10, target_p10 + p99 - p10, _MIN_LIMIT[aspect])

    def new_scene_limit(self, aspect: str) -> float:
        """Return the greatest distance of the same kind of footage from a scene that these videos do not show."""
        if aspect == MOTION_ASPECT:
            return self.limit(aspect)
        _, p90, _ = self.percentiles[aspect]
        return min(_NEW_SCENE_FACTOR * p90, _UNRELATED_DISTANCE)


@dataclass(frozen=True)
class OodDetector:
    """Scores videos by their distance to the nearest group of known videos, and by how little their motion varies."""

    source: FootageProfile
    limits: Mapping[str, float]  # The greatest in-distribution distance in each aspect
    idle_threshold: float  # A video whose temporal variance ratio is lower than this is idle.
    target_centres: NDArray[np.float16] | None = None  # Those of the target's videos that count as known too

    @staticmethod
    def fit(source: FootageProfile, target: Features | None, idle_threshold: float | None = None) -> "OodDetector":
        """Choose the limits for a sample of the target. One that is wholly idle counts as none.

        `idle_threshold` takes the place of the source's. Either is lowered for a target that is calmer than the source.
        """
        idle_threshold = source.idle_threshold if idle_threshold is None else idle_threshold
        if target is not None:
            idle_threshold = _lowered_idle_threshold(idle_threshold, source, target)
        detector = OodDetector(source, {}, idle_threshold)
        active = source.centres[:0] if target is None else target[detector.is_active(target)]
        limits = {}
        for aspect, distances in detector.distances(active).items():
            limits[aspect] = source.limit(aspect, float(np.percentile(distances, 10)) if len(active) else None)
        return OodDetector(source, limits, idle_threshold)

    def inliers(self, features: Features) -> NDArray[np.bool_]:
        """Return which videos are neither idle nor foreign."""
        is_near = [distances <= self.limits[aspect] for aspect, distances in self.distances(features).items()]
        return np.asarray(np.all([self.is_active(features), *is_near], 0))

    def is_active(self, features: Features) -> NDArray[np.bool_]:
        """Return whether something happens in each video, which is to say that it is not idle."""
        return self.idle_score(features) <= 1

    def idle_score(self, features: Features) -> Features:
        """Return the threshold divided by each video's temporal variance ratio, which is above 1 for an idle video."""
        if MOTION_ASPECT not in self.source.aspects:
            return np.zeros(len(features))
        histograms = features[:, slice(*self.source.aspects[MOTION_ASPECT])].astype(np.float64)
        return self.idle_threshold / (temporal_variance_ratio(histograms) + 1e-12)

    def distances(self, features: Features) -> dict[str, Features]:
        """Return each video's distance in each aspect. A source that has no groups gives none."""
        if not len(self.source.centres):
            return {}
        rows = unit_aspects(features, self.source.aspects)
        return {
            aspect: 1 - (rows[:, columns] @ self._centres[:, columns].T).max(1)
            for aspect, columns in columns_of(self.source.aspects).items()
        }

    @cached_property
    def _centres(self) -> NDArray[np.float32]:
        parts = [self.source.centres] if self.target_centres is None else [self.source.centres, self.target_centres]
        return np.concatenate(parts, dtype=np.float32)


def columns_of(aspects: Aspects) -> dict[str, slice]:
    return {aspect: slice(*columns) for aspect, columns in aspects.items()}


def unit_aspects(features: Features, aspects: Aspects) -> NDArray[np.float32]:
    """Return the features with each video's columns of each aspect scaled to length 1, [videos, D]."""
    rows = np.zeros(features.shape, np.float32)
    for columns in columns_of(aspects).values():
        rows[:, columns] = unit_rows(features[:, columns])
    return rows


def _lowered_idle_threshold(threshold: float, source: FootageProfile, target: Features) -> float:
    """Lower the threshold as far as the target's liveliest video is calmer than the source's.

    In the dark, a sensor's noise makes every action look calm. The threshold stays above that of noise alone.
    """
    if MOTION_ASPECT not in source.aspects or threshold <= DEFAULT_IDLE_THRESHOLD:
        return threshold
    histograms = target[:, slice(*source.aspects[MOTION_ASPECT])].astype(np.float64)
    relative_peak = temporal_variance_ratio(histograms).max(initial=0) / max(source.peak_variance_ratio, threshold)
    return float(np.clip(threshold * relative_peak, DEFAULT_IDLE_THRESHOLD, threshold))


def _distances_to_others(rows: Features, centres: Features, groups: list[Indices]) -> Features:
    """Return each video's distance to the nearest group, with the video itself left out of its group."""
    similarities = rows @ centres.T
    for number, group in enumerate(groups):
        to_itself = np.square(rows[group]).sum(1)
        similarities[group, number] = (len(group) * similarities[group, number] - to_itself) / (len(group) - 1)
    return np.asarray(1 - similarities.max(1))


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
