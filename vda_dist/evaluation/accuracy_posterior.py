"""What a few labels say of several models' accuracies on a target, and which label would say the most.

As in CODA (Kay et al., ICCV 2025), the models' consensus is the prior. Here it is the mean of a Gaussian process over
*claims*, each of which is a video with a class that some model gives it, and is 1 if that is right and 0 if not. A
model's accuracy is the mean of its claims, so its posterior is Gaussian too. How much a label narrows that does not
depend on the answer, so a whole list can be chosen at once. Shapes: M models, n videos, K classes, c claims.
"""

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.video_similarity import directions

MAX_VIDEOS = 1000  # The unlabelled videos that are looked at. Memory grows with the square of this.
_MAX_CLAIMS_A_VIDEO = 5
_UNIFORM_SHARE = 0.6  # Of the prior of a video's class, as all the models may be wrong together
# How the truth may differ from the consensus, as parts of the covariance of the claims:
_LIKE_SOME_MODELS = 3.0  # It differs as some of the models do, on all videos.
_BY_CLASS = 1.0  # A class is more or less common on all videos.
_BY_FEATURES = 0.5  # Videos with similar features differ in the same way.
_NOISE = 0.5  # A video differs by itself.
_REFEREE_WEIGHT = 0.5  # A model's prior lead over another gains this part of the lead that the referee expects.


class AccuracyPosterior:
    """The models' accuracies on the `counted` videos [n], given the labels that have been observed so far.

    It takes their `probabilities` [M, n, K], the videos' `features` [n, D], and the accuracies that the referee expects
    of them, `referee_scores` [M].
    """

    def __init__(
        self, probabilities: np.ndarray, features: np.ndarray, counted: NDArray[np.bool_], referee_scores: np.ndarray
    ) -> None:
        class_count = probabilities.shape[2]
        predictions = probabilities.argmax(2)
        consensus = (1 - _UNIFORM_SHARE) * probabilities.mean(0) + _UNIFORM_SHARE / class_count
        self._counted = counted
        self._videos, self._classes = _claims(predictions, class_count)
        self._covariance, self._noise = _covariances(probabilities, consensus, features, self._videos, self._classes)
        self._prior = consensus[self._videos, self._classes].astype(np.float64)
        self._claim_means = self._prior.copy()
        self._claim_variances = np.diag(self._covariance + self._noise).astype(np.float64)
        self._cholesky = np.zeros((0, len(self._videos)))  # Its columns for the claims that have been observed

        makes_claim = predictions[:, self._videos] == self._classes
        self._weights = (makes_claim * counted[self._videos] / max(counted.sum(), 1)).astype(np.float32)  # [M, c]
        self.means = self._weights @ self._prior + _REFEREE_WEIGHT * (referee_scores - referee_scores.mean())
        self._with_claims = (self._weights @ self._covariance).astype(np.float64)  # The covariance of the two, [M, c]
        self._between_models = (self._with_claims + self._weights @ self._noise) @ self._weights.T

    def observe(self, video: int, label: int | None) -> None:
        """Take in a video's class, which is K for "none of these". None stands for an answer that is still to come."""
        for claim in np.flatnonzero(self._videos == video):
            deviation = np.sqrt(self._claim_variances[claim])
            explained = self._cholesky[:, claim] @ self._cholesky
            of_claims = (self._covariance[claim] + self._noise[claim] - explained) / deviation
            of_models = self._with_claims[:, claim] / deviation
            if label is not None:
                surprise = (float(label == self._classes[claim]) - self._claim_means[claim]) / deviation
                self._claim_means += surprise * of_claims
                self.means = self.means + surprise * of_models
            self._claim_variances = np.maximum(self._claim_variances - of_claims**2, 1e-9)
            self._with_claims -= np.outer(of_models, of_claims)
            self._between_models -= np.outer(of_models, of_models)
            self._cholesky = np.vstack([self._cholesky, of_claims])

    def most_telling(self, available: NDArray[np.bool_]) -> int:
        """Return the `available` video whose label would most narrow the differences between the accuracies."""
        of_claims = self._with_claims.var(0) / self._claim_variances
        # A video's claims exclude each other, so together they say less than their sum.
        gains = np.bincount(self._videos, of_claims * (1 - self._prior), len(available))
        counted = available & self._counted
        return int(np.where(counted if counted.any() else available, gains, -1).argmax())

    def difference(self, first: int, second: int) -> tuple[float, float]:
        """Return the mean and the standard deviation of the `first` model's accuracy less the `second`'s."""
        covariance = self._between_models
        variance = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        return float(self.means[first] - self.means[second]), float(np.sqrt(max(variance, 0)))


def _claims(predictions: NDArray[np.int64], class_count: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each claim's video and class, [c]. Of a video's many classes, only those with the most votes count."""
    votes = np.stack([np.bincount(of_video, minlength=class_count) for of_video in predictions.T])
    ranks = np.argsort(np.argsort(-votes, 1, kind="stable"), 1)
    videos, classes = np.nonzero((votes > 0) & (ranks < _MAX_CLAIMS_A_VIDEO))
    return videos, classes


def _covariances(
    probabilities: np.ndarray, consensus: np.ndarray, features: np.ndarray, videos: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of the claims' covariance that videos share, and the part that is one video's noise, [c, c]."""
    prior = consensus[videos, classes]
    variances = prior * (1 - prior)
    # A claim moves with the other claims of its class, and against those of the classes that compete with it.
    class_directions = np.eye(consensus.shape[1], dtype=np.float32)[classes] - consensus[videos]
    class_directions *= (np.sqrt(variances) / np.linalg.norm(class_directions, axis=1))[:, None]
    of_classes = class_directions @ class_directions.T

    claimed = probabilities[:, videos, classes]
    deviations = claimed - claimed.mean(0)
    shared = _LIKE_SOME_MODELS / len(deviations) * deviations.T @ deviations
    points = directions(features)
    shared += of_classes * (_BY_CLASS + _BY_FEATURES * points @ points.T)[np.ix_(videos, videos)]
    of_one_video = of_classes * (videos[:, None] == videos) + np.diag(variances / 10)  # The last keeps it invertible.
    return shared, _NOISE * of_one_video
