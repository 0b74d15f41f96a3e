"""Scores of a model's predictions on target videos that need no label. Higher is better."""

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
    return sum(weight * scores.get(name, 0.0) for name, weight in _WEIGHTS.items())


def information(probabilities: Probabilities) -> float:
    """Information maximisation: the entropy of the mean prediction, less the mean entropy, from 0 to 1."""
    spread = scipy.stats.entropy(probabilities.mean(0))
    doubt = scipy.stats.entropy(probabilities, axis=1).mean()
    return float((spread - doubt) / np.log(probabilities.shape[1]))


def nuclear_norm(probabilities: Probabilities) -> float:
    """The batch nuclear norm (Cui et al., CVPR 2020), divided by that of predictions that are sure and balanced."""
    return float(np.linalg.norm(probabilities, "nuc") / np.sqrt(len(probabilities) * min(probabilities.shape)))


def classes_in_use(predictions: Labels) -> float:
    """How many equally common classes would give the predictions' entropy."""
    return float(np.exp(scipy.stats.entropy(np.bincount(predictions))))


@dataclass(frozen=True)
class Reference:
    """One view of both domains, from features that no candidate has trained, against which all are scored.

    A model's own features would flatter it: a hidden layer clusters by the model's predictions, right or wrong.
    """

    target: NDArray[np.float32]  # [m, D], centred and of length 1
    clusters: Labels  # [m]
    neighbours: Labels  # [m, up to 5]
    source: NDArray[np.float32]  # [n, D], times the inverse that a ridge regression on `target` needs
    source_labels: Labels

    @staticmethod
    def of(source: NDArray[np.float32], labels: Labels, target: NDArray[np.float32], classes: int) -> "Reference":
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import normalize

        source, target = (normalize(rows - rows.mean(0)) for rows in (source, target))
        count = min(classes, len(np.unique(target.round(5), axis=0)))
        clusters = KMeans(count, n_init=3, random_state=0).fit_predict(target).astype(np.int64)
        likeness = target @ target.T
        np.fill_diagonal(likeness, -2)
        neighbours = np.argsort(-likeness, 1, kind="stable")[:, : min(_NEIGHBOURS, max(len(target) - 1, 1))]
        solved = np.linalg.solve(target.T @ target + np.eye(target.shape[1], dtype=np.float32), source.T).T
        return Reference(target, clusters, neighbours.copy(), solved.copy(), labels)

    def scores(self, predictions: Labels) -> dict[str, float]:
        """Score the predictions of the target's videos. One class for every video gets 0 in each score."""
        from sklearn.metrics import adjusted_mutual_info_score

        parts = dict.fromkeys(("class_ami", "neighbours", "reverse"), 0.0)
        if np.ptp(predictions):
            chance = np.square(np.bincount(predictions) / len(predictions)).sum()
            alike = np.mean(predictions[self.neighbours] == predictions[:, None])
            parts["class_ami"] = float(adjusted_mutual_info_score(self.clusters, predictions))
            # Merging classes makes neighbours agree, so a model is credited only for the classes that it uses.
            variety = np.log(classes_in_use(predictions)) / np.log(max(self.source_labels.max(), predictions.max()) + 1)
            parts["neighbours"] = float(variety * (alike - chance) / (1 - chance))
            parts["reverse"] = self._reverse(predictions)
        return parts

    def _reverse(self, predictions: Labels) -> float:
        """Reverse validation: fit the predictions, and see how far each source video's own class stands out.

        It is the one score that can tell clean clusters with the wrong names.
        """
        wanted = np.eye(max(predictions.max(), self.source_labels.max()) + 1, dtype=np.float32)[predictions]
        fitted = self.source @ (self.target.T @ (wanted - wanted.mean(0)))
        return float(np.take_along_axis(fitted / (fitted.std(0) + 1e-9), self.source_labels[:, None], 1).mean())

    def save(self, file: Location) -> None:
        write_arrays(file, asdict(self))

    @staticmethod
    def load(file: Location) -> "Reference":
        return read_arrays(file, Reference, "Repeat the command.")
