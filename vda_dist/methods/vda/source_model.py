"""What the default learns from the source: a ridge regression, and how far the classes' names can be trusted.

Shapes: D channels, K classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vda_dist.methods.vda.events import EventScorer
from vda_dist.methods.vda.layout import MOTION, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask

NAMES_RATIO = 0.25  # The deviation of the names' scores over that of the regression's, in the baseline
_MIN_EVENT_MARGIN = 1.0  # Half of what a scorer with a margin of 1 has between its background and an action
MIN_CORRELATION = 0.1  # It keeps the scale of a useless scorer finite.


@dataclass(frozen=True)
class LinearScorer:
    """A map to class scores, with the statistics of those scores on source videos that it has not seen."""

    scores: LinearMap
    class_means: Array  # [K, K]: the mean scores of each class's videos
    mean_square: float  # The mean squared length of a video's scores

    def with_unit_margin(self) -> "LinearScorer":
        """Return this scorer, scaled so that the right class is ahead by 1 on average."""
        margin = max(self.correlation, MIN_CORRELATION) * self._deviation
        return LinearScorer(self.scores.times(1 / margin), self.class_means / margin, self.mean_square / margin**2)

    @property
    def correlation(self) -> float:
        """The correlation of the scores with the labels, or 0 if that is negative."""
        classes = len(self.class_means)
        margin = float(np.trace(self.class_means)) / (classes - 1)
        return max(margin / self._deviation, 0.0)

    @property
    def noise_variance(self) -> float:
        """The variance of the scores within a class, in each direction."""
        classes = len(self.class_means)
        between_classes = float(np.square(self.class_means).sum()) / classes
        return max(self.mean_square - between_classes, 0.0) / (classes - 1) + 1e-3

    @property
    def _deviation(self) -> float:
        return float(np.sqrt(self.mean_square / (len(self.class_means) - 1))) + 1e-12


@dataclass(frozen=True)
class SourceModel:
    """All that adapting needs to know of the source. It holds no single video."""

    videos: float  # How many the source has
    class_priors: Array  # [K]
    mean: Array  # [D]: the mean of the classes' mean features
    scale: Array  # [D]: the factor that standardises each channel
    variance: Array  # [D]: of the standardised features
    class_means: Array  # [K, D]: of the standardised features
    ridge: LinearScorer  # The regression on all features
    motion: LinearScorer | None  # The regression on the motion alone
    names: LinearScorer | None  # The zero-shot scorer, unless the classes' names are worth nothing
    names_weight: float  # From 0, for names that say nothing about the source's videos, to `method.names`
    ridge_names_covariance: float  # The mean product of the scores of `ridge` and `names`
    idle_threshold: float  # A video is idle if the temporal variance ratio of its motion is below this.
    inverse_temperature: float = 1.0  # The factor of the logits under which their confidence fits unseen source videos
    background: int | None = None  # In a model of rare events, the index of the class that they stand out from

    def with_names(self, ratio: float) -> LinearScorer:
        """Return the regression plus the names, whose scores have `ratio` times its deviation if fully trusted."""
        if self.names is None:
            return self.ridge
        factor = self.names_factor(ratio)
        mean_square = (
            self.ridge.mean_square + 2 * factor * self.ridge_names_covariance + factor**2 * self.names.mean_square
        )
        scores = self.plus_names(self.ridge.scores, ratio)
        class_means = self.ridge.class_means + factor * self.names.class_means
        return LinearScorer(scores, class_means, mean_square).with_unit_margin()

    def plus_names(self, scores: LinearMap, ratio: float) -> LinearMap:
        """Add the names to `scores` that are on the regression's scale, as `with_names` does."""
        return scores + self.names.scores.times(self.names_factor(ratio)) if self.names else scores

    def names_factor(self, ratio: float) -> float:
        """Return the factor by which `with_names` multiplies the names' scores."""
        if self.names is None:
            return 0.0
        return ratio * self.names_weight * float(np.sqrt(self.ridge.mean_square / self.names.mean_square))

    def appearance(self, layout: Layout) -> LinearMap:
        """Return the regression's part that reads no motion, scaled to the margin of the whole."""
        weight = self.ridge.scores.weight
        is_appearance = ~layout.columns(MOTION)
        margin_by_channel = ((self.class_means / self.scale).T * weight).sum(1)
        part_of_margin = margin_by_channel[is_appearance].sum() / (margin_by_channel.sum() + 1e-12)
        weight = weight * is_appearance[:, None] / max(part_of_margin, MIN_CORRELATION)
        return LinearMap(weight, -self.mean @ weight)

    def squared_shift(self, features: Array, columns: Mask) -> float:
        """Return the squared shift of `columns` that neither class shares nor sampling explain, over their variance."""
        scale = self.scale[columns]
        class_means = self.class_means[:, columns]
        shift = (features.mean(0) - self.mean)[columns] * scale
        shift -= class_means.T @ np.linalg.lstsq(class_means @ class_means.T, class_means @ shift, rcond=1e-8)[0]
        sampling_noise = features.var(0)[columns] @ np.square(scale) / (len(features) - 1)
        relative_shift = (shift @ shift - sampling_noise) / (self.variance[columns].sum() + 1e-12)
        return float(max(relative_shift - 1 / self.videos, 0))

    def baseline(self) -> LinearMap:
        """Return the model that does not adapt."""
        if self.event_scorer:
            return self.event_scorer.unadapted()
        return self.uncalibrated().times(self.inverse_temperature)

    @cached_property
    def event_scorer(self) -> EventScorer | None:
        """The scorer of a model of rare events, or None for a model of clips."""
        if self.background is None:
            return None
        scorer = self.with_names(NAMES_RATIO)
        return EventScorer.of(scorer.scores, scorer.class_means, self.background, _MIN_EVENT_MARGIN)

    def uncalibrated(self) -> LinearMap:
        """Return the logits of a Gaussian model of each class, which are the scores divided by their noise variance."""
        scorer = self.with_names(NAMES_RATIO)
        return scorer.scores.times(1 / scorer.noise_variance).plus(np.log(self.class_priors))
