"""Adapting a model of rare events to a camera's uncut footage. Shapes: n windows, D channels, K classes.

An action's *event score* is 0 for the usual background window and 1 for the usual window of that action, on the source.
Adapting rests on three assumptions:

1. Much of what a camera sees is background, so the level of its calmer windows is where 0 lies for that camera.
2. Windows that look alike have the same class, so the model can learn from the windows that stand out.
3. An event stands out by more than half as much as on the source. So a camera that sees no event gets few alarms.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from vda_dist.methods.vda.layout import Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask
from vda_dist.methods.vda.self_training import SelfTraining, TargetRegression

_LOGITS_PER_MARGIN = 10.0  # An event score that is 0.2 above the boundary has a probability of 0.88.
_BOUNDARY = 0.55  # An event's score is at least this far above the camera's background.
_UNADAPTED_BOUNDARY = 0.45  # A shift shrinks every score, and a missed event is worse than a false alarm.
_MAX_LEVEL = 0.5  # A target whose calmer windows score higher than this is taken to be mostly events.
_PENALTY_PER_WINDOW = 0.05  # Of the target's regression. It is strong, as there are few events to learn from.
_PRIOR_WINDOWS = 60.0  # A target of this many windows moves the model half way.


@dataclass(frozen=True)
class EventScorer:
    """The map to each class's event score. That of the class with the index `background` is always 0."""

    scores: LinearMap
    background: int

    @staticmethod
    def of(scores: LinearMap, class_means: Array, background: int, min_margin: float = 1e-3) -> "EventScorer":
        """Rescale class `scores`, whose means over each class's source videos are the rows of `class_means` [K, K].

        An action that stands out less than the others is not scaled up to match them, or its noise would win.
        """
        leads = class_means - class_means[:, [background]]
        levels = leads[background]
        margins = leads.diagonal() - levels
        margins = margins.clip(max(np.delete(margins, background).mean(), min_margin))
        weight = scores.weight - scores.weight[:, [background]]
        bias = scores.bias - scores.bias[background] - levels
        return EventScorer(LinearMap(weight / margins, bias / margins), background)

    def unadapted(self) -> LinearMap:
        """Return the logits for a camera of which nothing is known."""
        return self.logits(np.full(len(self.scores.bias), _UNADAPTED_BOUNDARY))

    def logits(self, boundaries: Array) -> LinearMap:
        """Return the logits under which an action beats the background where its score passes its boundary, [K]."""
        is_action = np.arange(len(boundaries)) != self.background
        return self.scores.plus(-boundaries * is_action).times(_LOGITS_PER_MARGIN)


def adapt_to_camera(
    scorer: EventScorer, features: Array, layout: Layout, allowed: Mask, self_training: SelfTraining
) -> LinearMap:
    """Return the logits for the camera whose moving windows have these `features` [n, D]."""
    windows = len(features)
    if len(np.unique(features, axis=0)) < 2:
        return scorer.unadapted().restricted_to(allowed)
    background = scorer.background
    start = scorer.scores(features)
    top_scores = np.delete(np.where(allowed, start, -np.inf), background, 1).max(1)
    is_calm = top_scores <= np.median(top_scores)
    boundaries = np.minimum(np.median(start[is_calm], 0), _MAX_LEVEL) + _BOUNDARY

    regression = TargetRegression(features, layout, _PENALTY_PER_WINDOW * windows)
    weight = self_training.weight if self_training.rounds else 0.0
    adapted = scorer
    scores = start  # From here on, no window's score comes from a regression that has seen that window.
    for _ in range(max(self_training.rounds, 1)):
        probabilities = _probabilities(scores, boundaries, background, allowed)
        targets = probabilities - probabilities.mean(0)
        targets[:, background] = 0
        learned, left_out = regression.fit(targets)
        start_part, learned_part = _proportions(start, left_out, weight)
        scores = start_part * start + learned_part * left_out
        adapted = EventScorer(scorer.scores.times(start_part) + learned.times(learned_part), background)
        boundaries = _boundaries(scores, probabilities, background)

    trust = windows / (windows + _PRIOR_WINDOWS)
    return (adapted.logits(boundaries).times(trust) + scorer.unadapted().times(1 - trust)).restricted_to(allowed)


def _probabilities(scores: Array, boundaries: Array, background: int, allowed: Mask) -> Array:
    logits = _LOGITS_PER_MARGIN * (scores - boundaries)
    logits[:, background] = 0
    return np.asarray(scipy.special.softmax(np.where(allowed, logits, -np.inf), 1))


def _proportions(start: Array, learned: Array, weight: float) -> tuple[Array, Array]:
    """Return the factors [K] under which `learned` varies `weight` times as much as `start`.

    Their sum varies as much as `start` did, so self-training reorders the windows and makes none stand out more.
    """
    start_deviation = start.std(0)
    learned_factor = weight * start_deviation / (learned.std(0) + 1e-9)
    start_factor = start_deviation / ((start + learned_factor * learned).std(0) + 1e-9)
    return start_factor, start_factor * learned_factor


def _boundaries(scores: Array, probabilities: Array, background: int) -> Array:
    """Return each action's boundary, [K]. It is half way from the background to the action, if that is far enough."""
    weights = (probabilities + 1e-12) / (probabilities + 1e-12).sum(0)
    medians = np.quantile(scores, 0.5, axis=0, weights=weights[:, background], method="inverted_cdf")
    levels = np.minimum(medians, _MAX_LEVEL)
    margins = (weights * scores).sum(0) - levels
    return np.asarray(levels + np.maximum(margins / 2, _BOUNDARY))
