"""A sample of the target, and which of its videos are worth adapting to. Shapes: n videos, D channels, K classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vda_dist.config.schema import TargetShares
from vda_dist.evaluation.comparison import TargetUse
from vda_dist.evaluation.ood import FootageProfile, OodDetector
from vda_dist.methods.vda.layout import Layout
from vda_dist.methods.vda.linear_map import Array, Mask
from vda_dist.methods.vda.source_model import SourceModel


@dataclass(frozen=True)
class TargetSample:
    """A sample of the target's videos, to which the source's model is adapted. Idle and foreign videos are ignored."""

    source: SourceModel
    layout: Layout
    features: Array  # [n, D]
    allowed: Mask  # [K]: false for a class that the user has ruled out
    source_exemplars: Array  # [m, D]: the features of some source videos, or stand-ins for them
    source_profile: FootageProfile

    @cached_property
    def ood_detector(self) -> OodDetector:
        """The detector of this target's idle and foreign videos."""
        return OodDetector.fit(self.source_profile, self.features, self.source.idle_threshold)

    @cached_property
    def inliers(self) -> Mask:
        """Which videos are neither idle nor foreign, [n]."""
        return self.ood_detector.inliers(self.features)

    @cached_property
    def inlier_features(self) -> Array:
        return self.features[self.inliers]

    @property
    def use(self) -> TargetUse:
        """How many videos adapting keeps, and why it leaves the others out."""
        videos = len(self.features)
        kept = int(self.inliers.sum())
        active = int(self.ood_detector.is_active(self.features).sum())
        return TargetUse(videos, kept, idle=videos - active, foreign=active - kept)

    def shares(self, known: TargetShares) -> Array | None:
        """Return the class shares [K] that the key `target_shares` stands for, or None if it names none."""
        if known == "auto":
            return None
        weights = self.allowed * (self.source.class_priors if known == "source" else 1.0)
        return np.asarray(weights / weights.sum())
