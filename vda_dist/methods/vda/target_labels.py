"""Correcting a model with a few labelled target videos: a logistic regression whose prior mean is that model.

The prior allows large corrections in the directions in which the source hardly varies, and small ones in those about
which the source has said much. For a model of rare events it is the same in all directions, because the labelled
windows are its alarms, and those lie in the very direction of which the source has said most.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
import scipy
from numpy.typing import NDArray

from vda_dist.methods.vda.layout import TREND, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap

Correction = Callable[[LinearMap], LinearMap]
_PRIOR_VARIANCE = 15.0  # Of what the labels add to a logit
_PRIOR_VARIANCE_OF_EVENTS = 5.0
_MAX_EFFECTIVE_VIDEOS = 400  # More source videos than this do not narrow the prior further.


@dataclass(frozen=True)
class TargetLabels:
    """The labelled videos of one target, and the other videos that shape the prior."""

    features: Array  # [n, D]
    labels: NDArray[np.int64]  # [n]
    unlabelled_features: Array  # [m, D]: a sample of the same target
    source_exemplars: Array  # The features of some source videos
    layout: Layout
    weight: float = 1.0  # `parts.label_weight`

    def correct(self, model: LinearMap, alternatives: Sequence[LinearMap] = ()) -> LinearMap:
        """Return `model` plus the most probable correction, given the labels.

        If there are `alternatives`, the model is first averaged with them, by how likely each makes the labels.
        """
        model = self._average([model, *alternatives])
        centre, basis = self._centre_and_basis
        coordinates = (self.features - centre) @ basis
        start_logits = model(self.features)
        rank = coordinates.shape[1]
        classes = start_logits.shape[1]
        targets = np.eye(classes)[self.labels]
        variance = _PRIOR_VARIANCE_OF_EVENTS if self._is_of_events else _PRIOR_VARIANCE
        penalty = 1 / (variance * self.weight)

        def loss_and_gradient(flat_weight: Array) -> tuple[float, Array]:
            weight = flat_weight.reshape(rank, classes)
            log_probabilities = scipy.special.log_softmax(start_logits + coordinates @ weight, 1)
            loss = penalty * (flat_weight @ flat_weight) / 2 - (targets * log_probabilities).sum()
            gradient = coordinates.T @ (np.exp(log_probabilities) - targets) + penalty * weight
            return float(loss), gradient.ravel()

        tolerances = {"ftol": 1e-14, "gtol": 1e-8}
        optimum = scipy.optimize.minimize(
            loss_and_gradient, np.zeros(rank * classes), jac=True, method="L-BFGS-B", options=tolerances
        )
        weight = basis @ optimum.x.reshape(rank, classes)
        return model + LinearMap(weight, -centre @ weight)

    def _average(self, models: Sequence[LinearMap]) -> LinearMap:
        log_probabilities = scipy.special.log_softmax([model(self.features) for model in models], 2)
        log_likelihoods = log_probabilities[:, np.arange(len(self.labels)), self.labels].sum(1)
        posterior = scipy.special.softmax(self.weight * log_likelihoods)
        return reduce(add, map(LinearMap.times, models, posterior))

    @property
    def _is_of_events(self) -> bool:
        return TREND in self.layout and len(self.unlabelled_features) > 1

    @cached_property
    def _centre_and_basis(self) -> tuple[Array, Array]:
        """The centre [D] and the basis [D, r] in which the prior is isotropic. The basis spans the labelled videos."""
        target_features = np.concatenate([self.unlabelled_features, self.features])
        reference = self.source_exemplars if len(self.source_exemplars) > 1 else target_features
        scale = self.layout.scale((target_features if self._is_of_events else reference).var(0))
        whiten = _unchanged if self._is_of_events else _whitening((reference - reference.mean(0)) * scale)

        # With no unlabelled videos, the labelled ones keep their shift from the source, which then serves as a bias.
        centre = self.unlabelled_features.mean(0) if len(self.unlabelled_features) > 1 else reference.mean(0)
        mean_square = np.square(whiten((target_features - centre) * scale)).sum(1).mean()
        _, _, span = np.linalg.svd(whiten((self.features - centre) * scale), full_matrices=False)
        return centre, (whiten(span) * scale).T / np.sqrt(mean_square + 1e-12)


def _whitening(deviations: Array) -> Callable[[Array], Array]:
    """Return the map that shrinks rows in the directions in which the `deviations` [n, D] vary most."""
    _, singular_values, axes = np.linalg.svd(deviations, full_matrices=False)
    evidence = np.square(singular_values) * min(_MAX_EFFECTIVE_VIDEOS / len(deviations), 1)
    shrinkage = 1 - (1 + evidence) ** -0.5
    return lambda rows: np.asarray(rows - (rows @ axes.T * shrinkage) @ axes)


def _unchanged(rows: Array) -> Array:
    return rows
