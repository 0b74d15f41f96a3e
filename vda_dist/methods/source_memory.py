"""What a finished model keeps of its source, so that it can be adapted again when the source is gone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vda_dist.evaluation.ood import FootageProfile
from vda_dist.evaluation.video_groups import NO_CLASS
from vda_dist.methods.source_mixture import SourceMixture
from vda_dist.models.weights import Weights


@dataclass(frozen=True)
class SourceMemory:
    """Statistics of the source. The profile and the mixture are of the features by which videos are compared."""

    statistics: Weights  # What `Recipe.source_statistics` gave for the model's method
    profile: FootageProfile
    mixture: SourceMixture

    def relabelled(self, new_labels: Sequence[int]) -> "SourceMemory":
        """Return the memory with a new number for each class, which is `NO_CLASS` for one that is dropped."""
        numbers = np.array([*new_labels, NO_CLASS])  # As an index, `NO_CLASS` is the last.
        profile = replace(self.profile, labels=numbers[self.profile.labels])
        mixture = replace(self.mixture, labels=numbers[self.mixture.labels])
        return replace(self, profile=profile, mixture=mixture)
