"""Linear maps from a video's features to class scores. Every model of the default is one."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.ood import APPEARANCE_ASPECT, MOTION_ASPECT, Aspects
from vda_dist.methods.base import RULED_OUT
from vda_dist.methods.encoder import Block

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
EMBEDDING, MOTION = "embedding", "motion"  # The blocks that have a part of their own to play, where they exist
_VARIANCE_FLOOR = 0.3  # Of a block's mean variance, so that a quiet channel's noise is not blown up


@dataclass(frozen=True)
class LinearMap:
    """Scores are `features @ weight + bias`."""

    weight: Array  # [D, K]
    bias: Array  # [K]

    def __call__(self, features: Array) -> Array:
        return features @ self.weight + self.bias

    def __add__(self, other: "LinearMap") -> "LinearMap":
        return LinearMap(self.weight + other.weight, self.bias + other.bias)

    def times(self, factor: float) -> "LinearMap":
        return LinearMap(factor * self.weight, factor * self.bias)

    def plus(self, bias: Array) -> "LinearMap":
        return LinearMap(self.weight, self.bias + bias)

    def only(self, allowed: Mask) -> "LinearMap":
        """The same map, under which no class but the `allowed` ones is ever predicted."""
        return self.plus(np.where(allowed, 0, RULED_OUT))


@dataclass(frozen=True)
class Layout:
    """Which channels of a video's features come from where. A block's `weight` is its share of the variance."""

    blocks: tuple[Block, ...]

    def __contains__(self, name: str) -> bool:
        return any(block.stream == name for block in self.blocks)

    def columns(self, *names: str) -> Mask:
        """Which channels belong to the named blocks, or to any block if none is named."""
        return np.concatenate([np.full(block.width, not names or block.stream in names) for block in self.blocks])

    @property
    def aspects(self) -> Aspects:
        """The motion, which comes last, is compared with the source's apart from the rest."""
        width, looks = len(self.columns()), int((~self.columns(MOTION)).sum())
        return {APPEARANCE_ASPECT: (0, looks), **({MOTION_ASPECT: (looks, width)} if MOTION in self else {})}

    def weighted(self, name: str, weight: float) -> "Layout":
        return Layout(tuple(replace(block, weight=weight) if block.stream == name else block for block in self.blocks))

    def scale(self, variance: Array) -> Array:
        """The factors that standardise each channel, and give each block its share of a total variance of 1."""
        total, scales = sum(block.weight for block in self.blocks), []
        for block in self.blocks:
            own = variance[self.columns(block.stream)]
            floored = own + _VARIANCE_FLOOR * own.mean() + 1e-12
            scales.append(np.sqrt(block.weight / total / floored / max((own / floored).sum(), 1)))
        return np.concatenate(scales)


def centred(scores: Array) -> Array:
    """Scores less their mean over the classes."""
    return scores - scores.mean(-1, keepdims=True)
