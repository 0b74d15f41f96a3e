"""Self-training in closed form: a ridge regression from the target's features to the model's own predictions.

A video's prediction never counts towards its own new score, and the class proportions stay as they were.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch

from vda_dist.methods.parts.self_training import pseudo_label_weights
from vda_dist.methods.vda.layout import MOTION, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap

_RIDGE_PENALTY = 3.0
_MOTION_WEIGHT = 0.3  # The motion's share of the variance, against 1 for each other block
_SINKHORN_STEPS = 20


@dataclass(frozen=True)
class SelfTraining:
    """The settings of self-training."""

    weight: float  # `method.self_training_weight`: how much the target's regression counts
    rounds: int  # `parts.self_training`
    keep: float = 1.0  # `parts.keep`: the share of each class's videos that give a pseudo-label
    confidence: float = 0.0  # `parts.confidence`: the least confidence that gives a pseudo-label

    def apply(self, start: LinearMap, features: Array, layout: Layout, strength: float) -> LinearMap:
        """Return `start` plus the regression on the target's `features` [n, D], multiplied by `strength`.

        Each round predicts every video as if it had been left out, and keeps the class priors as `start` has them.
        """
        strength = strength * self.weight
        if not self.rounds or not strength:
            return start
        mean = features.mean(0)
        scale = layout.with_weight(MOTION, _MOTION_WEIGHT).scale(features.var(0))
        standardised = (features - mean) * scale
        solver = _ridge_solver(standardised)
        leverage = np.einsum("nd,dn->n", standardised, solver)[:, None]
        start_logits = start(features)
        class_priors = scipy.special.softmax(start_logits, 1).mean(0)

        logits = start_logits
        for _ in range(self.rounds):
            targets = self._soft_targets(scipy.special.softmax(logits, 1))
            weight = solver @ targets
            logits = start_logits + strength * (standardised @ weight - leverage * targets) / (1 - leverage)
            logits += _bias_for_priors(class_priors, logits)
        model = start + LinearMap.from_standardised(weight, mean, scale).times(strength)
        return model.plus(_bias_for_priors(class_priors, model(features)))

    def correction(self, start_logits: Array, features: Array, layout: Layout) -> LinearMap:
        """Return the map that self-training adds to any model, whose logits for `features` [n, D] are given."""
        classes = start_logits.shape[1]
        given = LinearMap(np.vstack([np.zeros((features.shape[1], classes)), np.eye(classes)]), np.zeros(classes))
        if len(features) < 2:
            return LinearMap(given.weight[:-classes], given.bias)
        both = Layout((*layout.blocks, replace(layout.blocks[0], stream="logits", width=classes, weight=0.0)))
        strength = float(np.median(np.ptp(start_logits.clip(-50), axis=1)))
        model = self.apply(given, np.hstack([features, start_logits]), both, strength)
        return LinearMap(model.weight[:-classes], model.bias)

    def _soft_targets(self, probabilities: Array) -> Array:
        """Return the centred soft labels. They are zero for a video that is not among the surest of its class."""
        confidences, labels = torch.from_numpy(probabilities).max(1)
        kept = pseudo_label_weights(labels, confidences, self.keep, self.confidence).numpy() > 0
        return np.asarray(kept[:, None] * (probabilities - probabilities.mean(0)))


def _ridge_solver(rows: Array) -> Array:
    """Return (X'X + penalty I)^-1 X' for X = `rows`, through the smaller of the two systems that give it."""
    videos, width = rows.shape
    if videos < width:
        return rows.T @ np.linalg.inv(rows @ rows.T + _RIDGE_PENALTY * np.eye(videos))
    return np.asarray(np.linalg.solve(rows.T @ rows + _RIDGE_PENALTY * np.eye(width), rows.T), np.float64)


def _bias_for_priors(class_priors: Array, logits: Array) -> Array:
    """Return the bias that brings the mean prediction to `class_priors`, by Sinkhorn's iteration."""
    bias = np.zeros(len(class_priors))
    for _ in range(_SINKHORN_STEPS):
        mean_prediction = scipy.special.softmax(logits + bias, 1).mean(0)
        bias += np.log((class_priors + 1e-9) / (mean_prediction + 1e-9))
    return bias
