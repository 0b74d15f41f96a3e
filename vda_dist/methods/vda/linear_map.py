"""Linear maps from a video's D features to the scores of K classes. Every model of the default is one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.methods.base import RULED_OUT

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class LinearMap:
    """The map whose scores are `features @ weight + bias`."""

    weight: Array  # [D, K]
    bias: Array  # [K]

    @staticmethod
    def zero(width: int, classes: int) -> "LinearMap":
        return LinearMap(np.zeros((width, classes)), np.zeros(classes))

    @staticmethod
    def from_standardised(weight: Array, mean: Array, scale: Array) -> "LinearMap":
        """Return the map that applies `weight` to `(features - mean) * scale`."""
        return LinearMap(scale[:, None] * weight, -(mean * scale) @ weight)

    def __call__(self, features: Array) -> Array:
        return features @ self.weight + self.bias

    def __add__(self, other: "LinearMap") -> "LinearMap":
        return LinearMap(self.weight + other.weight, self.bias + other.bias)

    def times(self, factor: float | Array) -> "LinearMap":
        """Return the map whose scores are multiplied by one factor, or by a factor for each class."""
        return LinearMap(factor * self.weight, factor * self.bias)

    def plus(self, bias: Array) -> "LinearMap":
        return LinearMap(self.weight, self.bias + bias)

    def restricted_to(self, allowed: Mask) -> "LinearMap":
        """Return the same map, changed so that it predicts only the `allowed` classes."""
        return self.plus(np.where(allowed, 0, RULED_OUT))

    def only(self, classes: Mask) -> "LinearMap":
        """Return the map to the scores of these `classes` alone, less their mean."""
        return LinearMap(centred(self.weight[:, classes]), centred(self.bias[classes]))

    def among(self, classes: Mask) -> "LinearMap":
        """Return the map to all classes, if this one is to those that are true in `classes`. The others score 0."""
        placed = LinearMap.zero(len(self.weight), len(classes))
        placed.weight[:, classes] = self.weight
        placed.bias[classes] = self.bias
        return placed


def centred(scores: Array) -> Array:
    """Return the scores less their mean over the classes."""
    return scores - scores.mean(-1, keepdims=True)


def deviation(scores: Array) -> float:
    """Return how much scores [n, K] differ from video to video. It is never quite 0."""
    return float(np.sqrt(centred(scores).var(0).mean())) + 1e-9
