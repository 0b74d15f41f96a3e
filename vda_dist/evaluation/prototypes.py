"""Noticing an unknown action in a familiar scene, of which a classifier can be as sure as of a known one.

A video of a class differs from its camera's mean appearance in the direction in which that class differs from the
source's mean. A video of another action differs in some other direction. The cosine of the two is its alignment.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.ood import APPEARANCE_ASPECT, FootageProfile
from vda_dist.evaluation.video_groups import NO_CLASS, Features, Indices, unit_rows

_TYPICAL_PERCENTILE = 75  # It is high, because the camera's videos may include unknown actions.
# Alignment counts as much as the camera's videos show it, so not at all where appearance says nothing about the class.
_CONCENTRATION_FACTOR = 7.0


@dataclass(frozen=True)
class ClassPrototypes:
    """Measures how typical one camera's videos are of the classes that they are given."""

    source: FootageProfile
    centre: NDArray[np.float32]  # The mean appearance of the camera's videos
    typical_alignment: float = 0.0
    concentration: float = 0.0  # How fast the log of the typicality falls with the alignment

    @staticmethod
    def fit(source: FootageProfile, features: Features, predicted: Indices) -> "ClassPrototypes":
        """Measure a sample of the camera's videos, whose best classes are `predicted`."""
        prototypes = ClassPrototypes(source, unit_rows(_appearance(features, source)).mean(0))
        alignments = prototypes._alignments(features, predicted)
        return replace(
            prototypes,
            typical_alignment=float(np.percentile(alignments, _TYPICAL_PERCENTILE)),
            concentration=_CONCENTRATION_FACTOR * max(float(alignments.mean()), 0.0),
        )

    def typicality(self, features: Features, predicted: Indices) -> Features:
        """Return a number from 0 to 1 for each video. It is 1 for a class that is too small to have a prototype."""
        shortfall = (self.typical_alignment - self._alignments(features, predicted)).clip(0)
        return np.where(np.isin(predicted, list(self._directions)), np.exp(-self.concentration * shortfall), 1.0)

    def _alignments(self, features: Features, predicted: Indices) -> Features:
        deviations = unit_rows(_appearance(features, self.source)) - self.centre
        no_direction = np.zeros_like(self.centre)
        directions = np.array([self._directions.get(label, no_direction) for label in predicted.tolist()])
        return np.asarray((unit_rows(deviations) * directions).sum(1))

    @cached_property
    def _directions(self) -> dict[int, Features]:
        """The direction in which each class of the source differs from the mean of the classes."""
        labels = sorted(set(self.source.labels.tolist()) - {NO_CLASS})
        if len(labels) < 2:
            return {}
        centres = _appearance(self.source.centres, self.source)
        means = np.array([centres[self.source.labels == label].mean(0, np.float32) for label in labels])
        return dict(zip(labels, unit_rows(means - means.mean(0)), strict=True))


def _appearance(features: Features, source: FootageProfile) -> Features:
    return features[:, slice(*source.aspects[APPEARANCE_ASPECT])]
