"""Self-training in closed form: a ridge regression from the target's features to the model's own predictions.

A video's prediction never counts towards its own new score. The regression sees centred features, so it says nothing of
how common a class is. That is left to a bias, which either holds the class shares or lets them move.
Shapes: n videos, D channels, K classes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
import torch

from vda_dist.methods.base import RULED_OUT
from vda_dist.methods.pseudo_labels import pseudo_label_weights
from vda_dist.methods.vda.layout import MOTION, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, centred, deviation

LOGIT_DEVIATION = 2.0  # Scores are scaled to vary this much on the target, which sets how sure the pseudo-labels are.
_RIDGE_PENALTY = 3.0
_MOTION_WEIGHT = 0.3  # The motion's share of the variance, against 1 for each other block
_SINKHORN_STEPS = 20


class TargetRegression:
    """The ridge regression on a target's `features` [n, D], solved once for whatever is to be predicted."""

    def __init__(self, features: Array, layout: Layout, penalty: float = _RIDGE_PENALTY) -> None:
        self.width = layout.width
        self._mean = features.mean(0)
        self._scale = layout.with_weight(MOTION, _MOTION_WEIGHT).scale(features.var(0))
        self._standardised = (features - self._mean) * self._scale
        self._solver = _ridge_solver(self._standardised, penalty)
        self._leverage = np.einsum("nd,dn->n", self._standardised, self._solver)[:, None]

    def fit(self, targets: Array) -> tuple[LinearMap, Array]:
        """Return the map to `targets` [n, K], and each video's prediction by a fit that has left it out."""
        weight = self._solver @ targets
        left_out = (self._standardised @ weight - self._leverage * targets) / (1 - self._leverage)
        return LinearMap.from_standardised(weight, self._mean, self._scale), left_out


@dataclass(frozen=True)
class SelfTrained:
    """What self-training has found."""

    correction: LinearMap  # It is added to the logits that self-training started from.
    shares: Array  # [K]: the class shares that it has ended with


@dataclass(frozen=True)
class SelfTraining:
    """The settings of self-training. Its `logits` [n, K] are expected to have about `LOGIT_DEVIATION`."""

    weight: float  # `method.self_training_weight`: how much the target's regression counts
    rounds: int  # `parts.self_training`
    keep: float = 1.0  # `parts.keep`: the share of each class's videos that give a pseudo-label
    confidence: float = 0.0  # `parts.confidence`: the least confidence that gives a pseudo-label

    def correction(
        self, start_logits: Array, features: Array, layout: Layout, shares: Array | None = None
    ) -> LinearMap:
        """Return the map that self-training adds to any model, whose logits for `features` [n, D] are given.

        The logits may have any scale. The classes get the `shares` [K], or else keep those that the model gives them.
        """
        classes = start_logits.shape[1]
        if len(features) < 2:
            return LinearMap.zero(layout.width, classes)
        allowed = start_logits.max(0) > RULED_OUT / 2
        logits = centred(start_logits[:, allowed])
        unit = deviation(logits) / LOGIT_DEVIATION
        held_shares = _mean_prediction(logits) if shares is None else shares[allowed]
        trained = self.with_shares(logits / unit, TargetRegression(features, layout), held_shares)
        return trained.correction.times(unit).among(allowed)

    def with_shares(self, logits: Array, regression: TargetRegression, shares: Array) -> SelfTrained:
        """Self-train on pseudo-labels that a bias holds to the class `shares` [K]."""
        mean = logits.mean(0)
        first_bias = _bias_for_shares(shares, logits - mean)
        added, left_out, _ = self._train(
            logits - mean, regression, first_bias, lambda new_logits, _: _bias_for_shares(shares, new_logits)
        )
        return SelfTrained(added.plus(lean_towards(shares, left_out) - mean), shares)

    def with_free_shares(self, logits: Array, regression: TargetRegression, shares: Array, kept: float) -> SelfTrained:
        """Self-train while the class shares follow the predictions.

        The part `kept` of the mean logits stays as a bias throughout. The rest is taken for a shift, and in its place
        the first round gets a bias towards the expected `shares` [K].
        """
        mean = logits.mean(0)
        first_bias = kept * mean + (1 - kept) * lean_towards(shares, logits - mean)

        def next_bias(new_logits: Array, probabilities: Array) -> Array:
            return kept * mean + _mean_of_mixture(new_logits, probabilities)

        added, left_out, bias = self._train(logits - mean, regression, first_bias, next_bias)
        return SelfTrained(added.plus(bias - mean), _mean_prediction(left_out + bias))

    def _train(
        self, start: Array, regression: TargetRegression, bias: Array, next_bias: Callable[[Array, Array], Array]
    ) -> tuple[LinearMap, Array, Array]:
        """Return the map that is added to the centred logits `start`, the new left-out logits, and the last bias.

        `next_bias` gives a round's bias from its left-out logits and its pseudo-labels.
        """
        # A one-hot label's entries have a deviation of about one over the root of the number of classes.
        strength = self.weight * LOGIT_DEVIATION * np.sqrt(start.shape[1])
        added = LinearMap.zero(regression.width, start.shape[1])
        logits = start
        for _ in range(self.rounds if self.weight else 0):
            probabilities = scipy.special.softmax(logits + bias, 1)
            added, left_out = regression.fit(strength * self._soft_targets(probabilities))
            logits = start + left_out
            bias = next_bias(logits, probabilities)
        return added, logits, bias

    def _soft_targets(self, probabilities: Array) -> Array:
        """Return the centred soft labels. They are zero for a video that is not among the surest of its class."""
        confidences, labels = torch.from_numpy(probabilities).max(1)
        kept = pseudo_label_weights(labels, confidences, self.keep, self.confidence).numpy() > 0
        return np.asarray(kept[:, None] * (probabilities - probabilities.mean(0)))


def _ridge_solver(rows: Array, penalty: float) -> Array:
    """Return (X'X + penalty I)^-1 X' for X = `rows`, through the smaller of the two systems that give it."""
    videos, width = rows.shape
    if videos < width:
        return rows.T @ np.linalg.inv(rows @ rows.T + penalty * np.eye(videos))
    return np.asarray(np.linalg.solve(rows.T @ rows + penalty * np.eye(width), rows.T), np.float64)


def _mean_prediction(logits: Array) -> Array:
    return np.asarray(scipy.special.softmax(logits, 1).mean(0))


def _bias_for_shares(shares: Array, logits: Array) -> Array:
    """Return the bias that brings the mean prediction to `shares`, by Sinkhorn's iteration."""
    odds = scipy.special.softmax(logits, 1) + 1e-30
    factors = np.ones(len(shares))
    for _ in range(_SINKHORN_STEPS):
        mean_prediction = factors * (1 / (odds @ factors) @ odds) / len(odds)
        factors *= (shares + 1e-9) / (mean_prediction + 1e-9)
    return np.log(factors)


def lean_towards(shares: Array, logits: Array) -> Array:
    """Return the bias that centred `logits` need for these `shares`. For even shares, centring is enough."""
    even = np.full(len(shares), 1 / len(shares))
    return _bias_for_shares(shares, logits) - _bias_for_shares(even, logits)


def _mean_of_mixture(logits: Array, probabilities: Array) -> Array:
    """Return the mean that centring has taken off the `logits`, if the videos' classes are as `probabilities` say.

    A video's own class is ahead by some margin, so a class's mean logit is that margin times its share.
    """
    shares = probabilities.mean(0)
    differences = probabilities - shares
    margin = (logits * differences).sum() / (np.square(differences).sum() + 0.1)  # It is 0 if all have one class.
    return centred(margin * shares)
