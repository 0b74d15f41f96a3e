"""Telling a domain shift from other class shares, both of which move the target's mean scores.

One scorer cannot tell them apart, but two that read different things can. A common class raises its mean score in both,
whereas a shift moves each in a direction of its own. And if the target has several classes, the two agree on which
videos differ from the mean, whatever the shift. Shapes: n videos, K classes.
"""

from dataclasses import dataclass

import numpy as np

from vda_dist.methods.vda.linear_map import Array

# Up to the first of these, an agreement of the means is taken for chance. From the second on, it is fully believed.
_CHANCE_AND_CERTAIN = (0.1, 0.4)
_WITHIN_WEIGHT = 0.5  # How much the agreement on single videos counts against that of the means
_CLEAR_Z_SCORE = 3.0


@dataclass(frozen=True)
class Agreement:
    """How far two scorers agree on a target. The products are 1 for scorers that work as they did on the source."""

    of_means: float  # The product of their mean scores, which is greatest if the target has one class
    within: float  # The covariance of their scores, which is greatest if the classes are equally common
    z_score: float  # Of that covariance, against scorers that have nothing in common

    @staticmethod
    def of(first: Array, second: Array) -> "Agreement":
        """Compare two scorers' scores [n, K], in which the right class was ahead by 1 on the source."""
        videos, classes = first.shape
        first_mean = first.mean(0)
        second_mean = second.mean(0)
        covariance = ((first - first_mean) * (second - second_mean)).mean(0).sum()
        correlation = covariance / np.sqrt(first.var(0).sum() * second.var(0).sum() + 1e-30)
        squared_length = 1 - 1 / classes  # Of a class's mean scores
        return Agreement(
            of_means=float(first_mean @ second_mean / squared_length),
            within=float(covariance / squared_length),
            z_score=float(correlation * np.sqrt(videos * (classes - 1))),
        )

    @property
    def due_to_shares(self) -> float:
        """The part of the target's mean scores that is put down to its class shares and not to a shift, from 0 to 1."""
        excess = self.of_means - _WITHIN_WEIGHT * max(self.within, 0)
        return float(np.interp(excess, _CHANCE_AND_CERTAIN, (0, 1)))

    @property
    def is_conclusive(self) -> bool:
        """Whether the scorers clearly agree on single videos, and the mean is put down to one cause alone."""
        return self.z_score > _CLEAR_Z_SCORE and self.due_to_shares in (0, 1)
