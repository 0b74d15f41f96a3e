"""Scores of a model's predictions on target videos that need no label. Higher is better.

The weights of the combined score were chosen on the development pairs.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location

Probabilities = NDArray[np.float32]  # [videos, classes]
Labels = NDArray[np.int64]
_NEIGHBOURS = 5
_WEIGHTS = {"class_ami": 1.0, "neighbours": 1.0, "reverse": 0.75, "source_accuracy": 0.5}


def combined(scores: Mapping[str, float]) -> float:
    """Return the weighted sum of the scores that track accuracy. One that is missing counts as 0."""
    return sum(weight * scores.get(name, 0.0) for name, weight in _WEIGHTS.items())


def information(probabilities: Probabilities) -> float:
    """Return the entropy of the mean prediction minus the mean entropy (information maximisation), from 0 to 1."""
    marginal_entropy = scipy.stats.entropy(probabilities.mean(0))
    conditional_entropy = scipy.stats.entropy(probabilities, axis=1).mean()
    return float((marginal_entropy - conditional_entropy) / np.log(probabilities.shape[1]))


def nuclear_norm(probabilities: Probabilities) -> float:
    """Return the batch nuclear norm (Cui et al., CVPR 2020), divided by that of confident, balanced predictions."""
    return float(np.linalg.norm(probabilities, "nuc") / np.sqrt(len(probabilities) * min(probabilities.shape)))


def classes_in_use(predictions: Labels) -> float:
    """Return the perplexity of the predictions: how many equally common classes would have their entropy."""
    return float(np.exp(scipy.stats.entropy(np.bincount(predictions))))


@dataclass(frozen=True)
class Reference:
    """The structure of both domains in features that no candidate has trained, against which all are scored.

    A model's own features would flatter it: a hidden layer clusters by the model's predictions, right or wrong.
    """

    target: NDArray[np.float32]  # The target's features, [m, D], centred and of length 1
    clusters: Labels  # Each target video's K-means cluster, [m]
    neighbours: Labels  # The rows of each target video's nearest neighbours, [m, up to 5]
    source: NDArray[np.float32]  # The source's features, [n, D], times the inverse of a ridge regression on `target`
    source_labels: Labels

    @staticmethod
    def of(source: NDArray[np.float32], labels: Labels, target: NDArray[np.float32], classes: int) -> "Reference":
        """Build the reference from both domains' features and the source's `labels`."""
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import normalize

        source = normalize(source - source.mean(0))
        target = normalize(target - target.mean(0))
        distinct_videos = len(np.unique(target.round(5), axis=0))
        clusters = KMeans(min(classes, distinct_videos), n_init=3, random_state=0).fit_predict(target).astype(np.int64)

        similarities = target @ target.T
        np.fill_diagonal(similarities, -2)  # This is below any cosine, so that no video is its own neighbour.
        neighbour_count = min(_NEIGHBOURS, max(len(target) - 1, 1))
        neighbours = np.argsort(-similarities, 1, kind="stable")[:, :neighbour_count]

        ridge = target.T @ target + np.eye(target.shape[1], dtype=np.float32)
        solved_source = np.linalg.solve(ridge, source.T).T
        return Reference(target, clusters, neighbours.copy(), solved_source.copy(), labels)

    def scores(self, predictions: Labels) -> dict[str, float]:
        """Score the predictions for the target's videos. Giving one class to every video gets 0 in each score."""
        from sklearn.metrics import adjusted_mutual_info_score

        if not np.ptp(predictions):
            return {"class_ami": 0.0, "neighbours": 0.0, "reverse": 0.0}
        return {
            "class_ami": float(adjusted_mutual_info_score(self.clusters, predictions)),
            "neighbours": self._neighbour_agreement(predictions),
            "reverse": self._reverse_validation(predictions),
        }

    def _neighbour_agreement(self, predictions: Labels) -> float:
        """Return how much more often than by chance neighbouring videos get the same class."""
        chance = np.square(np.bincount(predictions) / len(predictions)).sum()
        agreement = np.mean(predictions[self.neighbours] == predictions[:, None])
        # Merging classes makes neighbours agree, so a model is credited only for the classes that it uses.
        normalised_entropy = np.log(classes_in_use(predictions)) / np.log(self._class_count(predictions))
        return float(normalised_entropy * (agreement - chance) / (1 - chance))

    def _reverse_validation(self, predictions: Labels) -> float:
        """Fit a ridge regression to the predictions, and return how far the source's true classes stand out under it.

        It is the only score that notices clean clusters with the wrong names.
        """
        one_hot = np.eye(self._class_count(predictions), dtype=np.float32)[predictions]
        source_scores = self.source @ (self.target.T @ (one_hot - one_hot.mean(0)))
        standardised = source_scores / (source_scores.std(0) + 1e-9)
        return float(np.take_along_axis(standardised, self.source_labels[:, None], 1).mean())

    def _class_count(self, predictions: Labels) -> int:
        return int(max(predictions.max(), self.source_labels.max())) + 1

    def save(self, file: Location) -> None:
        write_arrays(file, asdict(self))

    @staticmethod
    def load(file: Location) -> "Reference":
        return read_arrays(file, Reference, "Repeat the command.")
