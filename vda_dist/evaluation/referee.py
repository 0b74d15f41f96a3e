"""Judging any two models' predictions on the target, without its labels.

The referee holds each video's class probabilities under every plausible hypothesis about the target: balanced or not,
shifted or not. A model is better only if it wins clearly on average, and loses under none of those hypotheses.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location
from vda_dist.evaluation.class_balance import is_more_even
from vda_dist.evaluation.comparison import CLEAR_Z_SCORE, Comparison

Predictions = NDArray[np.int64]  # The class that a model gives each video of the target's sample


@dataclass(frozen=True)
class Referee:
    """Class probabilities that stand in for the labels of a sample of n target videos."""

    inliers: NDArray[np.bool_]  # [n]: false for idle and foreign videos, which are not judged
    posteriors: NDArray[np.float64]  # [hypotheses, inliers, classes]
    hypothesis_probabilities: NDArray[np.float64]  # [hypotheses]
    still_windows: int = 0  # Idle windows that were never packed, and so are not among the n videos

    @staticmethod
    def concatenate(referees: Sequence["Referee"]) -> "Referee":
        """Return the referee of several targets' samples, end to end.

        Each hypothesis about one target is paired with the mean posteriors of the other targets.
        """
        means = [np.tensordot(referee.hypothesis_probabilities, referee.posteriors, 1) for referee in referees]
        posteriors = [
            np.concatenate([*means[:index], posterior, *means[index + 1 :]])
            for index, referee in enumerate(referees)
            for posterior in referee.posteriors
        ]
        probabilities = np.concatenate([referee.hypothesis_probabilities for referee in referees])
        return Referee(
            inliers=np.concatenate([referee.inliers for referee in referees]),
            posteriors=np.stack(posteriors),
            hypothesis_probabilities=probabilities / len(referees),
            still_windows=sum(referee.still_windows for referee in referees),
        )

    def score(self, predictions: Predictions) -> float:
        """Return the expected accuracy. It flatters models that resemble the referee, so it serves only to rank."""
        return float(self.hypothesis_probabilities @ self._expected_accuracies(predictions))

    def compare(self, first: Predictions, second: Predictions) -> Comparison:
        """Estimate by how much the `first` predictions are more accurate than the `second`."""
        margins = self._expected_accuracies(first) - self._expected_accuracies(second)
        margin = float(self.hypothesis_probabilities @ margins)
        winner, loser = (first, second) if margin >= 0 else (second, first)
        return Comparison(
            margin=margin,
            unanimous=bool((margin * margins).min() >= 0),
            disagreements=int((first != second)[self.inliers].sum()),
            videos=int(self.inliers.sum()),
            idle=int((~self.inliers).sum()) + self.still_windows,
            more_balanced=is_more_even(winner[self.inliers], loser[self.inliers], self.posteriors.shape[2]),
        )

    def clearly_prefers(self, first: Predictions, second: Predictions, candidates: int = 1) -> bool:
        """Return whether the `first` predictions beat the `second` by more than luck would.

        The best of several `candidates` needs a wider margin, as one of many is more likely to be lucky.
        """
        z_score = math.sqrt(CLEAR_Z_SCORE**2 + 2 * math.log(max(candidates, 1)))
        comparison = self.compare(first, second)
        return comparison.margin > 0 and comparison.is_clear(z_score)

    def save(self, file: Location) -> None:
        stored = {
            "live": self.inliers,
            "beliefs": self.posteriors,
            "odds": self.hypothesis_probabilities,
            "still": np.array([self.still_windows], np.int64),
        }
        write_arrays(file, stored)

    @staticmethod
    def load(file: Location) -> "Referee":
        def from_stored(
            live: np.ndarray, beliefs: np.ndarray, odds: np.ndarray, still: np.ndarray | None = None
        ) -> Referee:
            return Referee(live, beliefs, odds, 0 if still is None else int(still.sum()))

        return read_arrays(file, from_stored, "Repeat the command.")

    def _expected_accuracies(self, predictions: Predictions) -> NDArray[np.float64]:
        """Return the accuracy on the inliers that each hypothesis expects, [hypotheses]."""
        judged = predictions[self.inliers]
        expected_right = self.posteriors[:, np.arange(len(judged)), judged].sum(1)
        return np.asarray(expected_right / max(len(judged), 1))
