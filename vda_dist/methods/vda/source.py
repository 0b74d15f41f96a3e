"""What the default learns from the source: a ridge regression, and how far the classes' names can be trusted.

Shapes: n videos, D channels, K classes. Every class weighs the same, and its share comes back as a bias.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import log_softmax

from vda_dist.evaluation.ood import fit_idle_threshold
from vda_dist.methods.vda.linear_map import EMBEDDING, MOTION, Array, Layout, LinearMap, Mask, centred

NAMES_SHARE = 0.25  # The spread of the names' scores against the regression's, where there is no shift
_LEAST_SKILL = 0.1  # Keeps the scale of a useless view finite.


@dataclass(frozen=True)
class SourceSums:
    """All that the regression needs of the source, however large it is, and a sample on which to measure it."""

    counts: Array  # [K]
    sums: Array  # [K, D]: of each class's features
    # [D, D]: the sum over classes of the mean outer product of a class's features. None if the sample is all there is.
    products: Array | None
    sample: Array  # [n, D]: the features of some videos of every class
    labels: NDArray[np.int64]  # [n]


@dataclass(frozen=True)
class View:
    """One opinion about the classes, scaled so that on unseen source videos the right class leads by 1."""

    scores: LinearMap
    means: Array  # [K, K]: the mean scores of each class's unseen videos
    square: float  # The mean squared length of their scores

    @staticmethod
    def scaled(scores: LinearMap, means: Array, square: float) -> "View":
        lead = max(View(scores, means, square).skill, _LEAST_SKILL) * _spread(square, len(means))
        return View(scores.times(1 / lead), means / lead, square / lead**2)

    @property
    def skill(self) -> float:
        """The correlation of its scores with the labels, or 0 if that is negative."""
        classes = len(self.means)
        return max(float(np.trace(self.means)) / (classes - 1) / _spread(self.square, classes), 0.0)

    @property
    def noise(self) -> float:
        """The variance of its scores within a class, in each direction."""
        classes = len(self.means)
        return max(self.square - float(np.square(self.means).sum()) / classes, 0.0) / (classes - 1) + 1e-3


@dataclass(frozen=True)
class SourceModel:
    """All that adapting needs to know of the source. It holds no single video."""

    videos: float
    shares: Array  # [K]: how common each class is
    mean: Array  # [D]
    scale: Array  # [D]: standardises each channel
    variance: Array  # [D], after scaling
    class_means: Array  # [K, D], after centring and scaling
    ridge: View  # From all the features
    motion: View | None  # From the motion alone
    names: View | None  # From the classes' names, unless they are worth nothing
    names_weight: float  # From 0 for names that say nothing about the source's videos, to `method.names`
    overlap: float  # The mean product of the scores of `ridge` and `names`
    still: float  # A video whose motion has less liveliness than this is idle.
    sharpness: float = 1.0  # The factor of the logits under which their confidence fits unseen source videos

    def with_names(self, share: float) -> View:
        """The regression plus the names, whose scores have `share` of its spread if they are fully trusted."""
        ridge, names, weight = self.ridge, self.names, self.weight_of_names(share)
        if names is None:
            return ridge
        square = ridge.square + 2 * weight * self.overlap + weight**2 * names.square
        return View.scaled(ridge.scores + names.scores.times(weight), ridge.means + weight * names.means, square)

    def weight_of_names(self, share: float) -> float:
        return share * self.names_weight * float(np.sqrt(self.ridge.square / self.names.square)) if self.names else 0.0

    def baseline(self) -> LinearMap:
        """The model that does not adapt."""
        return self.uncalibrated().times(self.sharpness)

    def uncalibrated(self) -> LinearMap:
        """Divided by their noise, the scores are the logits of a Gaussian model of each class."""
        view = self.with_names(NAMES_SHARE)
        return view.scores.times(1 / view.noise).plus(np.log(self.shares))


def fit_source(
    source: SourceSums, layout: Layout, class_vectors: Array | None, penalty: float, names: float, balance: bool = False
) -> SourceModel:
    """`names` is the most weight that the names can get. With `balance`, the classes count as equally common."""
    videos, classes, labels = source.counts.sum(), len(source.counts), source.labels
    mean = (source.sums / source.counts[:, None]).mean(0)
    weights = videos / classes / source.counts[labels]  # Of each video of the sample
    if source.products is None:
        variance = weights @ np.square(source.sample - mean) / videos
    else:
        variance = source.products.diagonal() / classes - np.square(mean)
    scale = layout.scale(variance.clip(0))
    variance = variance * np.square(scale)
    class_means, standard = (source.sums / source.counts[:, None] - mean) * scale, (source.sample - mean) * scale
    members = np.eye(classes)[labels] / np.bincount(labels)  # [n, K]: takes the mean of each class's sample

    def mean_product(first: Array, second: Array) -> float:
        return float(members.sum(1) @ (first * second).sum(1)) / classes

    def view_of(scores: LinearMap, unseen: Array) -> tuple[View, Array]:
        """The view, and the sample's `unseen` scores on its scale."""
        view = View.scaled(scores, members.T @ unseen, square := mean_product(unseen, unseen))
        return view, unseen * np.sqrt(view.square / (square + 1e-30))

    def ridge(columns: Mask) -> tuple[View, Array]:
        """Each video of the sample is scored as if it had been left out, which a ridge gives in closed form."""
        damping, weight = penalty * variance[columns].sum().clip(0) + 1e-9, np.zeros((len(mean), classes))
        if source.products is None:
            wanted = centred(np.eye(classes))[labels]
            weight[columns], leverage = _ridge_by_video(standard[:, columns], wanted, weights, damping)
        else:
            own = source.products[np.ix_(columns, columns)] / classes - np.outer(mean[columns], mean[columns])
            own *= np.outer(videos * scale[columns], scale[columns])
            own[np.diag_indices_from(own)] += damping
            factor = cho_factor(own, lower=True)
            weight[columns] = cho_solve(factor, videos / classes * centred(class_means[:, columns].T))
            reach = np.square(solve_triangular(factor[0], standard[:, columns].T, lower=True)).sum(0)
            leverage = (reach * weights)[:, None]
        unseen = (standard @ weight - leverage * centred(np.eye(classes))[labels]) / (1 - leverage)
        return view_of(LinearMap(scale[:, None] * weight, -(mean * scale) @ weight), unseen)

    whole, whole_scores = ridge(layout.columns())
    motion, still, named, names_weight, overlap = None, 0.0, None, 0.0, 0.0
    named_scores = np.zeros_like(whole_scores)
    if MOTION in layout:
        motion = ridge(layout.columns(MOTION))[0]
        still = fit_idle_threshold(source.sample[:, layout.columns(MOTION)])
    if class_vectors is not None:
        scores = zero_shot(layout, class_vectors)
        scores = scores.plus(-scores(mean))
        named, named_scores = view_of(scores, scores(source.sample))
        relative = min(named.skill / max(whole.skill, _LEAST_SKILL), 1)
        names_weight = names * relative * _beyond_chance(class_means / scale, scores, layout)
        overlap = mean_product(whole_scores, named_scores)
    model = SourceModel(
        videos=float(videos),
        shares=np.full(classes, 1 / classes) if balance else source.counts / videos,
        mean=mean,
        scale=scale,
        variance=variance,
        class_means=class_means,
        ridge=whole,
        motion=motion,
        names=named if names_weight else None,
        names_weight=names_weight,
        overlap=overlap,
        still=still,
    )
    unseen = whole_scores + model.weight_of_names(NAMES_SHARE) * named_scores
    view = model.with_names(NAMES_SHARE)
    unseen *= np.sqrt(view.square / (mean_product(unseen, unseen) + 1e-30))
    # The sample's classes are not as common as the source's, if it has been drawn by class.
    return replace(model, sharpness=sharpness(unseen / view.noise + np.log(np.bincount(labels)), labels))


def _ridge_by_video(rows: Array, wanted: Array, weights: Array, damping: float) -> tuple[Array, Array]:
    """The same regression and leverages [n, 1] from a system of n equations, which is smaller than one of D."""
    roots = np.sqrt(weights)[:, None]
    weighted = roots * rows
    inverse = np.linalg.inv(weighted @ weighted.T + damping * np.eye(len(rows)))
    return weighted.T @ (inverse @ (roots * wanted)), 1 - damping * inverse.diagonal()[:, None]


def zero_shot(layout: Layout, class_vectors: Array) -> LinearMap:
    """The cosine of a video's embedding with each class's name, less its mean over the classes."""
    columns = layout.columns(EMBEDDING)
    weight = np.zeros((len(columns), len(class_vectors)))
    weight[columns] = centred(class_vectors.T)
    return LinearMap(weight, np.zeros(len(class_vectors)))


def sharpness(logits: Array, labels: NDArray[np.int64]) -> float:
    """Temperature scaling (Guo et al., ICML 2017). One video's worth of doubt keeps the factor finite."""
    factors, doubt, classes = np.geomspace(1 / 16, 2, 21), 1 / len(labels), logits.shape[1]
    wanted = (1 - doubt) * np.eye(classes)[labels] + doubt / classes
    return float(max(factors, key=lambda factor: (wanted * log_softmax(factor * logits, 1)).sum()))


def _beyond_chance(class_means: Array, names: LinearMap, layout: Layout) -> float:
    """From 0 to 1, as the names point at their classes' means better than random directions would."""
    columns = layout.columns(EMBEDDING)
    seen, said = class_means[:, columns], names.weight[columns].T
    cosine = (seen * said).sum() / (np.linalg.norm(seen) * np.linalg.norm(said) + 1e-12)
    deviations = float(cosine * np.sqrt(columns.sum() * (len(seen) - 1)))
    return 1 - 1 / max(deviations, 1) ** 2


def _spread(square: float, classes: int) -> float:
    return float(np.sqrt(square / (classes - 1))) + 1e-12
