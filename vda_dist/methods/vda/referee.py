"""Judging any two models' predictions on the target, without its labels.

The referee is the default recipe, run once for each plausible account of the target: even or lopsided, shifted or not.
A model is better only if it wins clearly on average, and loses under none of those accounts.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location
from vda_dist.evaluation.comparison import Comparison
from vda_dist.methods.vda.accounts import spreads
from vda_dist.methods.vda.adaptation import Target
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask
from vda_dist.methods.vda.self_training import SelfTraining

Predictions = NDArray[np.int64]  # The class that a model gives each video of the target's sample
_PLAUSIBLE = 0.1  # The probability from which an account has a veto
_TRAINING = SelfTraining(weight=3.0, rounds=3)  # A run's own settings must not move the yardstick.


@dataclass(frozen=True)
class Referee:
    live: Mask  # [n]: false for idle and foreign videos, which have no say
    beliefs: Array  # [accounts, lively videos, K]: each video's class probabilities under each account
    odds: Array  # [accounts]
    still: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))  # [1]: windows never packed

    @staticmethod
    def of(target: Target, teach: Callable[[LinearMap], LinearMap] = lambda model: model) -> "Referee":
        """`teach` corrects each account's model with the target's labelled videos, if it has any."""
        if not (plausible := [each for each in target.accounts if each.probability >= _PLAUSIBLE]):
            return Referee(np.zeros_like(target.live), np.zeros((1, 0, len(target.allowed))), np.ones(1))
        beliefs = [softmax(teach(target.under(account, _TRAINING))(target.features), 1) for account in plausible]
        odds = np.array([account.probability for account in plausible])
        return Referee(target.live, np.stack(beliefs), odds / odds.sum())

    @staticmethod
    def joined(parts: Sequence["Referee"]) -> "Referee":
        """The referee of several targets' samples, end to end. Each account of one meets the others' mean beliefs."""
        means = [np.tensordot(part.odds, part.beliefs, 1) for part in parts]
        beliefs = [
            np.concatenate([*means[:at], own, *means[at + 1 :]])
            for at, part in enumerate(parts)
            for own in part.beliefs
        ]
        live, odds = (np.concatenate([getattr(part, name) for part in parts]) for name in ("live", "odds"))
        return Referee(live, np.stack(beliefs), odds / len(parts), np.sum([part.still for part in parts], 0))

    def score(self, predictions: Predictions) -> float:
        """The accuracy that the referee expects. It is too kind to models that resemble it, and serves only to rank."""
        return float(self.odds @ self._expected(predictions))

    def compare(self, first: Predictions, second: Predictions) -> Comparison:
        leads = self._expected(first) - self._expected(second)
        lead, different = float(self.odds @ leads), int((first != second)[self.live].sum())
        idle = int((~self.live).sum() + self.still.sum())
        ahead, behind = (first, second) if lead >= 0 else (second, first)
        spread = spreads(ahead[self.live], behind[self.live], self.beliefs.shape[2])
        return Comparison(lead, bool((lead * leads).min() >= 0), different, int(self.live.sum()), idle, spread)

    def save(self, file: Location) -> None:
        write_arrays(file, asdict(self))

    @staticmethod
    def load(file: Location) -> "Referee":
        return read_arrays(file, Referee, "Repeat the command.")

    def _expected(self, predictions: Predictions) -> Array:
        own = predictions[self.live]
        return np.asarray(self.beliefs[:, np.arange(len(own)), own].sum(1) / max(len(own), 1))
