"""Recognising videos that resemble those which a user has labelled "none of these"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.ood import Aspects, FootageProfile, columns_of, unit_aspects
from vda_dist.evaluation.video_groups import Features

# The penalties of the ridge regression, for features with a variance of 1. An unlabelled video may be a negative too.
_LABELLED_PENALTY = 0.01
_UNLABELLED_PENALTY = 3.0
# Without a sample of the camera, the regression learns to recognise the camera too. So it must fall faster from 1.
_STEEPNESS_WITHOUT_SAMPLE = 3.0


@dataclass(frozen=True)
class NegativeScorer:
    """A linear regression that gives 1 for the videos labelled "none of these", and 0 for all others."""

    aspects: Aspects
    weight: NDArray[np.float32]  # [D]
    bias: float

    @staticmethod
    def fit(source: FootageProfile, negatives: Features, positives: Features, unlabelled: Features) -> "NegativeScorer":
        """Fit it to one camera's videos: those with no class, those with one, and a sample of all. The source is 0."""
        videos = unit_aspects(np.concatenate([negatives, positives, unlabelled]), source.aspects)
        rows = np.concatenate([videos, source.centres], dtype=np.float64)
        mean = rows.mean(0)
        scale = np.zeros(len(mean))
        for columns in columns_of(source.aspects).values():
            scale[columns] = (len(source.aspects) * rows[:, columns].var(0).sum() + 1e-9) ** -0.5
        rows = (rows - mean) * scale

        places = np.arange(len(rows))
        penalties = np.where(places < len(negatives) + len(positives), _LABELLED_PENALTY, _UNLABELLED_PENALTY)
        targets = (places < len(negatives)).astype(np.float64)
        coefficients = np.linalg.solve(rows @ rows.T + 1 + np.diag(penalties), targets)  # The 1 gives it a bias.
        weight = coefficients @ rows * scale
        bias = float(coefficients.sum() - mean @ weight)
        steepness = 1.0 if len(unlabelled) else _STEEPNESS_WITHOUT_SAMPLE
        return NegativeScorer(source.aspects, (steepness * weight).astype(np.float32), 1 + steepness * (bias - 1))

    def resemblance(self, features: Features) -> Features:
        """Return how much each video resembles the negatives, which is about 1 for one of them."""
        return unit_aspects(features, self.aspects) @ self.weight + self.bias
