"""Estimating the class of each target video from several cues, such as its appearance and its motion.

The cues make different mistakes. So one that agrees with the others over the target still works there, and one that
does not has been misled (as in Steinhardt and Liang, NeurIPS 2016). Their agreement is a covariance, which no shift of
the mean changes. The cues' means say which classes are common. They count as far as they point the same way, which
shifts seldom do, and as far as a cue's features have stayed where they were.

Shapes: n videos, K classes. The constants were chosen on the fitting half of tests/benchmarks/verdicts.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
import scipy
from numpy.typing import NDArray

Array = NDArray[np.float64]
_AGREEMENT_WEIGHT = 0.8  # The weight of a cue that agrees with the others as well as the source would suggest
_PRIOR_AGREEMENT = 0.5  # The part of that agreement which is assumed before any video has been seen
_PRIOR_STRENGTH = 100.0  # That assumption counts as much as about 40 videos do with the default backbone.
_MAX_MEAN_WEIGHT = 1.7  # The weight of a cue's mean scores, where all means agree and there is no shift
_HALVING_SHIFT = 0.125  # The squared shift that halves that weight
_BREAK_EVEN = 0.4  # Means that agree this much, relative to single videos, get half of their greatest weight.
_STEEPNESS = 6.0  # Of that weight's logistic curve
_CLASS_PRIOR_WEIGHT = 0.5  # Of the estimated class priors, which the cues' means have already counted in part
_ROUNDS = 3


@dataclass(frozen=True)
class Cue:
    """The class scores that one kind of feature gives the target's videos, and what the source says of them."""

    scores: Array  # [n, K]: on the source, the right class is ahead by 1 on average.
    source_variance: float  # The mean squared length of a source video's scores
    precision: float  # The factor that turns a source video's scores into logits
    squared_shift: float  # How far the cue's features have moved, over their variance on the source
    weight: float = 1.0  # Less for a cue whose mistakes others repeat, as that inflates its agreement
    sees_scene: bool = False  # Whether it sees the static scene. A shift moves the means of all such cues alike.

    @cached_property
    def centred_logits(self) -> Array:
        """The logits less their mean over the videos, scaled to vary as much as on the source."""
        videos = len(self.scores)
        variance_ratio = self.scores.var(0).sum() / (self.source_variance + 1e-12)
        variance_ratio = (videos * variance_ratio + 2) / (videos + 2)  # A few videos say little about their variance.
        return np.asarray(self.precision * (self.scores - self.scores.mean(0)) / np.sqrt(variance_ratio))

    @property
    def mean_logits(self) -> Array:
        """The logits' mean over the videos, [K]. Both the class priors and a shift move it."""
        return np.asarray(self.precision * self.scores.mean(0))


def combined_logits(cues: Sequence[Cue]) -> Array:
    """Return the sum of the cues' logits [n, K], in which a cue counts as much as it agrees with the others."""
    agreements = [_agreement(cue, [other for other in cues if other is not cue]) for cue in cues]
    # Cues that agree on which videos differ from the mean show that the target has several classes.
    excess = _agreement_of_means(cues) - _BREAK_EVEN * np.mean(agreements)
    mean_weight = _MAX_MEAN_WEIGHT * scipy.special.expit(_STEEPNESS * excess)

    logits = np.zeros_like(cues[0].scores)
    for cue, agreement in zip(cues, agreements, strict=True):
        logits += _AGREEMENT_WEIGHT * cue.weight * agreement * cue.centred_logits
        logits += mean_weight * cue.mean_logits / (1 + cue.squared_shift / _HALVING_SHIFT)
    return logits


def class_posteriors(logits: Array, neighbour_weights: NDArray[np.floating]) -> Array:
    """Return each video's class probabilities, given its own `logits` and those of the other videos.

    Row i of `neighbour_weights` [n, n] predicts a value of video i from the values of the others.
    """
    videos, classes = logits.shape
    posteriors = scipy.special.softmax(logits, 1)
    for _ in range(_ROUNDS):
        mean_posterior = posteriors.mean(0)
        class_priors = (videos * mean_posterior + 1) / (videos + classes)
        votes = neighbour_weights @ (posteriors - mean_posterior).astype(neighbour_weights.dtype)
        from_others = np.sqrt(classes) * votes + _CLASS_PRIOR_WEIGHT * np.log(class_priors)
        posteriors = scipy.special.softmax(logits + from_others, 1)
    return np.asarray(posteriors)


def _agreement(cue: Cue, others: Sequence[Cue]) -> float:
    """Return the cue's covariance with the `others` as a part of what their precisions on the source would give.

    Cues that were poor on the source too are expected to give little, and so cannot discredit a good one.
    """
    videos, classes = cue.scores.shape
    observed = sum(np.vdot(cue.centred_logits, other.centred_logits) for other in others) / (classes - 1)
    expected = videos * cue.precision * sum(other.precision for other in others) / classes
    return float(np.clip((observed + _PRIOR_STRENGTH * _PRIOR_AGREEMENT) / (expected + _PRIOR_STRENGTH), 0, 1))


def _agreement_of_means(cues: Sequence[Cue]) -> float:
    """Return the product of the cues' mean logits, as a part of what an unshifted target of one class would give."""
    classes = cues[0].scores.shape[1]
    pairs = [(first, second) for first, second in permutations(cues, 2) if not (first.sees_scene and second.sees_scene)]
    observed = sum(first.mean_logits @ second.mean_logits for first, second in pairs) / (1 - 1 / classes)
    expected = sum(first.precision * second.precision for first, second in pairs)
    return float((observed + _BREAK_EVEN * _PRIOR_AGREEMENT) / (expected + 1))  # A lone cue so breaks even.
