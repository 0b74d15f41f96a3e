"""Deciding whether a video fits any of a model's classes, or is rejected as "none of these".

When several runs are fused, a video's ratios to their limits are averaged.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.ood import Features, KnnOodDetector

_MIN_UNCERTAINTY_LIMIT = 0.5  # A class that is more likely than not is always certain enough.
_UNCERTAINTY_PERCENTILE = 90  # It is taken over the target's in-distribution videos.
_NEGATIVE_DISTANCE_RATIO = 2.0  # A video this many times nearer to a negative example than to any action is rejected.


@dataclass(frozen=True)
class LabelledExamples:
    """The features of target videos that a user has labelled."""

    negatives: NDArray[np.float16]  # Videos that show none of the classes
    positives: NDArray[np.float16]  # Videos that show one of them


@dataclass(frozen=True)
class RejectionRule:
    """A video fits if it is in distribution, and if one minus its confidence is at most `max_uncertainty`.

    If there are labelled `examples`, it must also not be far nearer to a negative one than to any action.
    """

    detector: KnnOodDetector
    max_uncertainty: float = 1.0
    examples: LabelledExamples | None = None

    @staticmethod
    def fit(detector: KnnOodDetector, features: Features, probabilities: Features) -> "RejectionRule":
        """Choose `max_uncertainty` from the features and probabilities of a sample of the target."""
        in_distribution = detector.ood_score(features) <= 1
        uncertainties = 1 - probabilities[in_distribution].max(1)
        limit = float(np.percentile(uncertainties, _UNCERTAINTY_PERCENTILE)) if len(uncertainties) else 1.0
        return RejectionRule(detector, max(limit, _MIN_UNCERTAINTY_LIMIT))

    def rejection_score(self, features: Features, probabilities: Features) -> NDArray[np.float64]:
        """Return each video's worst measure divided by its limit."""
        uncertainty = 1 - probabilities.max(1)
        score = np.maximum(self.detector.ood_score(features), uncertainty / self.max_uncertainty)
        if not self.examples:
            return score
        actions = np.concatenate([self.examples.positives, self.detector.exemplars])
        to_action = self.detector.nearest_distance(features, actions)
        to_negative = self.detector.nearest_distance(features, self.examples.negatives)
        negative_score = (to_action + 1e-6) / (_NEGATIVE_DISTANCE_RATIO * to_negative.clip(0) + 1e-6)
        return np.asarray(np.maximum(score, negative_score))


def threshold_for(sensitivity: float) -> float:
    """Return the lowest score with which a video fits a class at this sensitivity."""
    return 1 - sensitivity


def action_probabilities(probabilities: Features, classes: Sequence[str], background: str | None) -> Features:
    """Return the probabilities [videos, classes], with -1 for `background` so that it is never the best class."""
    return np.where(np.array(classes, object) == background, -1.0, probabilities)
