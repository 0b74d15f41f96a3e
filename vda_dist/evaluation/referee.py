"""Judging any two models' predictions on the target, without its labels.

The referee holds class probabilities for each video, which stand in for the labels. Where two models disagree on a
video, those say how likely each is to be right. `cues.py` estimates them, and no model that is judged has a say in it.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location
from vda_dist.evaluation.class_balance import is_more_even
from vda_dist.evaluation.comparison import Comparison

Predictions = NDArray[np.int64]  # The class that a model gives each video of the target's sample
_Z_SCORE_TO_PREFER = 0.5  # In standard errors. A search that acts on smaller margins gains no more, and loses oftener.


@dataclass(frozen=True)
class Referee:
    """Class probabilities that stand in for the labels of a sample of n target videos."""

    inliers: NDArray[np.bool_]  # [n]: false for idle and foreign videos, which are not judged
    posteriors: NDArray[np.float64]  # [inliers, classes]
    still_windows: int = 0  # Idle windows that were never packed, and so are not among the n videos

    @staticmethod
    def concatenate(referees: Sequence["Referee"]) -> "Referee":
        """Return the referee of several targets' samples, end to end."""
        return Referee(
            inliers=np.concatenate([referee.inliers for referee in referees]),
            posteriors=np.concatenate([referee.posteriors for referee in referees]),
            still_windows=sum(referee.still_windows for referee in referees),
        )

    def score(self, predictions: Predictions) -> float:
        """Return the accuracy that is expected on the inliers. It is rough, so it serves only to compare models."""
        return _expected_accuracy(self.posteriors, predictions[self.inliers])

    def compare(self, first: Predictions, second: Predictions) -> Comparison:
        """Estimate by how much the `first` predictions are more accurate than the `second`."""
        margin = self.score(first) - self.score(second)
        winner, loser = (first, second) if margin >= 0 else (second, first)
        return Comparison(
            margin=margin,
            disagreements=int((first != second)[self.inliers].sum()),
            videos=int(self.inliers.sum()),
            idle=int((~self.inliers).sum()) + self.still_windows,
            more_balanced=is_more_even(winner[self.inliers], loser[self.inliers], self.posteriors.shape[1]),
        )

    def prefers(self, challenger: Predictions, defaults: Predictions, challengers: int) -> bool:
        """Return whether a search should ship one of its `challengers` in the place of the `defaults`."""
        comparison = self.compare(challenger, defaults)
        return comparison.margin > _Z_SCORE_TO_PREFER * comparison.standard_error

    def save(self, file: Location) -> None:
        still_windows = np.array([self.still_windows], np.int64)
        write_arrays(file, {"inliers": self.inliers, "posteriors": self.posteriors, "still_windows": still_windows})

    @staticmethod
    def load(file: Location) -> "Referee":
        """Return the referee that a search has stored, of whichever kind it began with."""

        def from_stored(**arrays: np.ndarray) -> Referee:
            if "beliefs" in arrays:
                return _HypothesesReferee.from_stored(**arrays)
            return Referee(arrays["inliers"], arrays["posteriors"], int(arrays["still_windows"].sum()))

        return read_arrays(file, from_stored, "Repeat the command.")


@dataclass(frozen=True, kw_only=True)
class _HypothesesReferee(Referee):
    """The referee of a search that an earlier release began, which goes on by that release's rules.

    It was the default method itself, adapted under several hypotheses about the target, each of which has a veto.
    """

    by_hypothesis: NDArray[np.float64]  # [hypotheses, inliers, classes]

    @staticmethod
    def from_stored(
        live: np.ndarray, beliefs: np.ndarray, odds: np.ndarray, still: np.ndarray | None = None
    ) -> "_HypothesesReferee":
        still_windows = 0 if still is None else int(still.sum())
        return _HypothesesReferee(live, np.tensordot(odds, beliefs, 1), still_windows, by_hypothesis=beliefs)

    def compare(self, first: Predictions, second: Predictions) -> "_HypothesesComparison":
        comparison = super().compare(first, second)
        margins = [
            _expected_accuracy(posteriors, first[self.inliers]) - _expected_accuracy(posteriors, second[self.inliers])
            for posteriors in self.by_hypothesis
        ]
        unanimous = all(margin * comparison.margin >= 0 for margin in margins)
        return _HypothesesComparison(**asdict(comparison), unanimous=unanimous)

    def prefers(self, challenger: Predictions, defaults: Predictions, challengers: int) -> bool:
        comparison = self.compare(challenger, defaults)
        z_score = math.sqrt(4 + 2 * math.log(max(challengers, 1)))  # One of many is more likely to be lucky.
        return comparison.is_clear and comparison.margin > z_score * comparison.standard_error


@dataclass(frozen=True)
class _HypothesesComparison(Comparison):
    """A comparison by a `_HypothesesReferee`, which needs wider margins."""

    unanimous: bool  # Whether every hypothesis favours the same model

    @property
    def required_margin(self) -> float:
        z_score = 5 if self.more_balanced else 2
        return max(z_score * self.standard_error, 0.03) if self.unanimous else math.inf


def _expected_accuracy(posteriors: NDArray[np.float64], predictions: Predictions) -> float:
    return float(posteriors[np.arange(len(predictions)), predictions].sum() / max(len(predictions), 1))
