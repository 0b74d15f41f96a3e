"""Giving each video one score from 0 to 1: how likely it is to show its best class other than `background`.

A video fits a class if its score reaches a threshold, which is 0.5 by default. The score is the product of two parts:

- The certainty is how sure the model is of that class.
- The plausibility is 1, unless the video is idle, foreign, or like those that are labelled "none of these".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.negatives import NegativeScorer
from vda_dist.evaluation.ood import APPEARANCE_ASPECT, FootageProfile, OodDetector
from vda_dist.evaluation.prototypes import ClassPrototypes
from vda_dist.evaluation.video_groups import MIN_GROUP_SIZE, Features

_ENOUGH_CONFIDENCE = 0.4  # This much always reaches the default threshold.
_REJECTED_PERCENTILE = 10  # No more of a camera's own in-distribution videos fall below the default threshold.
_FALL_OFF = 4  # Beyond a limit, the plausibility falls with this power of the measure.
_NO_AND_FULL_RESEMBLANCE = (1 / 3, 1.0)  # To the negatives. Between them, the plausibility falls from 1 to 0.


@dataclass(frozen=True)
class Assessment:
    """What a rule makes of each video of a batch."""

    certainty: Features  # From 0 to 1, as if the model had no `background` class
    plausibility: Features  # From 0 to 1
    is_judged: NDArray[np.bool_]  # False for a foreign video
    is_active: NDArray[np.bool_]  # False for an idle video

    @staticmethod
    def without_rule(probabilities: Features) -> "Assessment":
        """Return the assessment of a model that has no rule, in which every video reaches the default threshold."""
        count = len(probabilities)
        return Assessment(
            certainty_of(probabilities.max(1)), np.ones(count), np.ones(count, bool), np.ones(count, bool)
        )

    def put(self, rows: NDArray[np.bool_], part: "Assessment") -> None:
        """Overwrite some rows with the assessment of just those videos."""
        for name, values in vars(self).items():
            values[rows] = getattr(part, name)


@dataclass(frozen=True)
class RejectionRule:
    """What a model knows of one camera's videos, in order to tell which of them show none of its classes."""

    detector: OodDetector
    min_confidence: float = 0.0  # The product of probability and typicality that gives a certainty of 0.5
    prototypes: ClassPrototypes | None = None
    negatives: NegativeScorer | None = None

    @staticmethod
    def fit(detector: OodDetector, features: Features, probabilities: Features) -> "RejectionRule":
        """Return the rule for a camera, from the features and probabilities of a sample of its videos."""
        inliers = detector.inliers(features)
        if inliers.sum() < MIN_GROUP_SIZE:
            return RejectionRule(detector)
        features = features[inliers]
        probabilities = probabilities[inliers]
        prototypes = ClassPrototypes.fit(detector.source, features, probabilities.argmax(1))
        rule = RejectionRule(_knowing_target(detector, features), prototypes=prototypes)
        low_confidence = float(np.percentile(rule._confidence(features, probabilities), _REJECTED_PERCENTILE))
        return replace(rule, min_confidence=min(low_confidence, _ENOUGH_CONFIDENCE))

    def assess(self, features: Features, probabilities: Features, has_background: bool = False) -> Assessment:
        """Assess a batch. A model with a background class can itself say that nothing happens in a new scene."""
        detector = self.detector
        limits = detector.limits
        if has_background:
            limits = {aspect: max(limit, detector.source.new_scene_limit(aspect)) for aspect, limit in limits.items()}
        foreign_scores = {aspect: values / limits[aspect] for aspect, values in detector.distances(features).items()}
        foreign_score = np.max([np.zeros(len(features)), *foreign_scores.values()], 0)
        idle_score = detector.idle_score(features)
        excess = np.maximum(foreign_score, idle_score)
        plausibility = np.where(excess <= 1, 1.0, 0.5 / excess.clip(1) ** _FALL_OFF)
        # The motion of an idle video is only noise, so it cannot make that video foreign.
        looks_familiar = foreign_scores.get(APPEARANCE_ASPECT, np.zeros(len(features))) <= 1
        is_judged = (foreign_score <= 1) | ((idle_score > 1) & looks_familiar)
        if self.negatives:
            unlike_negatives = np.interp(self.negatives.resemblance(features), _NO_AND_FULL_RESEMBLANCE, (1, 0))
            plausibility *= unlike_negatives
            is_judged |= unlike_negatives < 0.5
        certainty = certainty_of(self._confidence(features, probabilities), self.min_confidence)
        return Assessment(certainty, plausibility, is_judged, idle_score <= 1)

    def _confidence(self, features: Features, probabilities: Features) -> Features:
        """Return the probability of each video's best class, lowered as far as the video is untypical of it."""
        typicality = self.prototypes.typicality(features, probabilities.argmax(1)) if self.prototypes else 1.0
        return np.asarray(probabilities.max(1) * typicality, np.float64)


def threshold_for(sensitivity: float) -> float:
    """Return the lowest score with which a video fits a class at this sensitivity."""
    return 1 - sensitivity


def certainty_of(confidence: Features, min_confidence: float = 0.0) -> Features:
    """Stretch confidences so that `min_confidence` becomes 0.5. One threshold then suits any number of classes."""
    return np.asarray(np.interp(confidence, (0, min_confidence, 1), (0, 0.5, 1)))


def best_actions(probabilities: Features, classes: Sequence[str], background: str | None) -> NDArray[np.int64]:
    """Return the index of each video's best class other than `background`."""
    return np.asarray(np.where(np.array(classes, object) == background, -1.0, probabilities).argmax(1))


def certainty_against_background(probabilities: Features, background: int) -> Features:
    """Return how sure a model is of each video's best class other than the one with the index `background`.

    With one such class, that is its probability. With several, it reaches 0.5 where that class beats the background.
    """
    actions = np.delete(probabilities, background, 1).astype(np.float64) + 1e-30
    best = actions.max(1)
    among_actions = certainty_of(best / actions.sum(1))
    return np.asarray(np.minimum(best / (best + probabilities[:, background]), among_actions))


def _knowing_target(detector: OodDetector, inliers: Features) -> OodDetector:
    """Return a detector that knows a camera's `inliers` as well as the source.

    A large shift needs a limit so wide that nothing is foreign. Measured from the camera's videos, it can be narrower.
    """
    source = detector.source
    if not detector.limits:
        return detector
    target = FootageProfile.of(inliers, source.aspects)
    needed = max(target.limit(APPEARANCE_ASPECT), source.limit(APPEARANCE_ASPECT))
    needed = max(needed, source.new_scene_limit(APPEARANCE_ASPECT))
    limits = {**detector.limits, APPEARANCE_ASPECT: min(detector.limits[APPEARANCE_ASPECT], needed)}
    return replace(detector, limits=limits, target_centres=target.centres)
