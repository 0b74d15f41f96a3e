"""The blocks of channels that make up a video's features."""

from dataclasses import dataclass, replace

import numpy as np

from vda_dist.evaluation.ood import APPEARANCE_ASPECT, MOTION_ASPECT, Aspects, temporal_variance_ratio
from vda_dist.methods.encoder import Block
from vda_dist.methods.vda.linear_map import Array, Mask

# These two blocks also get scorers of their own, if a run has them.
EMBEDDING = "embedding"  # The video's embedding in the space of the class names
MOTION = "motion"
TREND = "trend"  # How the backbone's features change from the first clip to the last, in a model of rare events
_VARIANCE_FLOOR = 0.3  # As a part of a block's mean variance. It keeps a quiet channel's noise from being magnified.


@dataclass(frozen=True)
class Layout:
    """The blocks of a video's features, in order. A block's `weight` is its share of the standardised variance."""

    blocks: tuple[Block, ...]

    def __contains__(self, name: str) -> bool:
        return any(block.stream == name for block in self.blocks)

    @property
    def width(self) -> int:
        """The number of channels in all blocks together."""
        return sum(block.width for block in self.blocks)

    def columns(self, *names: str) -> Mask:
        """Return which channels belong to the named blocks, or to any block if none is named."""
        return np.concatenate([np.full(block.width, not names or block.stream in names) for block in self.blocks])

    @property
    def aspects(self) -> Aspects:
        """The groups of channels in which foreign videos are detected: the motion, which comes last, and the rest."""
        appearance_width = int((~self.columns(MOTION)).sum())
        groups = {APPEARANCE_ASPECT: (0, appearance_width)}
        if MOTION in self:
            groups[MOTION_ASPECT] = (appearance_width, self.width)
        return groups

    def is_active(self, features: Array, idle_threshold: float) -> Mask:
        """Return which videos show something happening. Without motion features, all count as active."""
        if MOTION not in self:
            return np.ones(len(features), bool)
        return temporal_variance_ratio(features[:, self.columns(MOTION)]) >= idle_threshold

    def with_weight(self, name: str, weight: float) -> "Layout":
        """Return this layout with another weight for the named block."""
        return Layout(tuple(replace(block, weight=weight) if block.stream == name else block for block in self.blocks))

    def scale(self, variance: Array) -> Array:
        """Return the factors that standardise each channel, and give each block its share of a total variance of 1."""
        total_weight = sum(block.weight for block in self.blocks)
        scales = []
        for block in self.blocks:
            block_variance = variance[self.columns(block.stream)]
            floored = block_variance + _VARIANCE_FLOOR * block_variance.mean() + 1e-12
            standardised_variance = max((block_variance / floored).sum(), 1)
            scales.append(np.sqrt(block.weight / total_weight / floored / standardised_variance))
        return np.concatenate(scales)
