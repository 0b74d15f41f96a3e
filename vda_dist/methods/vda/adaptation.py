"""Adapting the source's model to a sample of the target. Shapes: n videos, D channels, K classes.

It rests on four assumptions:

1. Motion and the classes' names suffer less from a shift than appearance does, so they count more than on the source.
2. A shift adds about the same to every video's scores. So it is in their mean, but the class shares are too.
   `Agreement` says which of the two has moved the mean. With only two classes, a shift must be shown.
3. Videos that look alike have the same class, so the model can learn from its own predictions.
4. Class shares that come out close to even, or to the source's, probably are just that.

The result is blended with the baseline, so that a handful of videos or a target with no shift cannot move the model
far. It is again one linear layer, so a video's prediction depends on no other video.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from vda_dist.config.schema import TargetShares
from vda_dist.methods.vda.agreement import Agreement
from vda_dist.methods.vda.events import adapt_to_camera
from vda_dist.methods.vda.linear_map import Array, LinearMap, centred, deviation
from vda_dist.methods.vda.self_training import (
    LOGIT_DEVIATION,
    SelfTrained,
    SelfTraining,
    TargetRegression,
    lean_towards,
)
from vda_dist.methods.vda.source_model import LinearScorer
from vda_dist.methods.vda.target_sample import TargetSample

# The deviations of these scores over that of the regression's, as they would be on the source
_NAMES_RATIO = 0.5
_MOTION_RATIO = 0.25
_TRUSTED_CORRELATION = 0.3  # A scorer that correlates less with the source's labels has less say in the shares.
_NO_AND_ENOUGH_EVIDENCE = (0.2, 0.4)  # Of a shift in a target of two classes, in the units of `Agreement`
_UNUSUAL_DIVERGENCE = 0.2  # Shares that are this far from the usual ones are not pulled towards them at all.
_PRIOR_VIDEOS = 5.0  # A target of this many videos moves the model half way.
_SAMPLING_NOISE = 1.0  # A squared shift of this over the number of videos does so too.
_MIN_VIDEOS_AT_STAKE = 0.2  # A doubt about the class of a smaller part of the target is not worth reporting.


@dataclass(frozen=True)
class Adaptation:
    """The ways to adapt to one target. Within this class, scores and shares cover only the allowed classes."""

    target: TargetSample
    self_training: SelfTraining
    known_shares: TargetShares = "auto"

    def model(self) -> LinearMap:
        """Return the adapted model."""
        if not self._can_adapt:
            return self.target.source.baseline()
        if self.known_shares != "auto":
            return self._with_expected_shares()
        free = self._with_free_shares(self._agreement.due_to_shares)
        usual = min(self._shares("source"), self._shares("even"), key=lambda shares: _divergence(free.shares, shares))
        is_usual = max(1 - _divergence(free.shares, usual) / _UNUSUAL_DIVERGENCE, 0)
        model = self._with_shares(usual).times(is_usual) + self._scaled(free).times(1 - is_usual)
        finished = self._finished(model, self._unadapted)
        if not self._caution:
            return finished
        return finished.times(1 - self._caution) + self._with_any_shares(kept=1).times(self._caution)

    def self_trained_baseline(self) -> LinearMap:
        """Return the baseline after self-training alone, with no shift removed."""
        if not self._can_adapt:
            return self.target.source.baseline()
        shares = None if self.known_shares == "auto" else self._expected_shares
        logits = self._unadapted(self._features)
        correction = self.self_training.correction(logits, self._features, self.target.layout, shares)
        return self._finished(self._unadapted + correction, self._unadapted)

    def alternatives(self) -> list[LinearMap]:
        """Return the models that other explanations of the target would give, for labelled videos to choose from."""
        if not self._can_adapt or self.known_shares != "auto":
            return []
        baseline = self.target.source.baseline().restricted_to(self.target.allowed)
        return [self._with_expected_shares(), self._with_any_shares(kept=0), self._with_any_shares(kept=1), baseline]

    def videos_in_doubt(self) -> int:
        """Return how many videos' classes depend on whether the target is shifted or has other shares.

        That is 0 if they are few, or if the user or the evidence says which it is.
        """
        if not self._can_adapt or self.known_shares != "auto":
            return 0
        if self._agreement.is_conclusive and not self._caution:
            return 0
        if_shifted = self._with_expected_shares()
        if_not_shifted = self._with_any_shares(kept=1)
        differs = if_shifted(self._features).argmax(1) != if_not_shifted(self._features).argmax(1)
        return int(differs.sum()) if differs.mean() >= _MIN_VIDEOS_AT_STAKE else 0

    def _with_expected_shares(self) -> LinearMap:
        """Return the finished model for a target that is certain to have the expected shares."""
        logits = self._unadapted(self._features)
        mean = logits.mean(0)
        unshifted = self._unadapted.plus(lean_towards(self._expected_shares, logits - mean) - mean)
        return self._finished(self._with_shares(self._expected_shares), unshifted)

    def _with_any_shares(self, kept: float) -> LinearMap:
        """Return the finished model for a target in which class shares explain the part `kept` of the mean scores."""
        return self._finished(self._scaled(self._with_free_shares(kept)), self._unadapted)

    def _with_shares(self, shares: Array) -> LinearMap:
        return self._scaled(self.self_training.with_shares(self._start(self._features), self._regression, shares))

    def _with_free_shares(self, kept: float) -> SelfTrained:
        logits = self._start(self._features)
        return self.self_training.with_free_shares(logits, self._regression, self._expected_shares, kept)

    def _scaled(self, trained: SelfTrained) -> LinearMap:
        """Return the self-trained model on a fixed scale, so that models can be blended."""
        model = self._start + trained.correction
        return model.times(LOGIT_DEVIATION / _size(model(self._features)))

    def _finished(self, model: LinearMap, fallback: LinearMap) -> LinearMap:
        """Blend `model` with `fallback`, make it no surer than the baseline, and give it all the source's classes."""
        source = self.target.source
        videos = len(self._features)
        is_shifted = self._squared_shift / (self._squared_shift + _SAMPLING_NOISE / videos + 1e-12)
        target_weight = is_shifted * videos / (videos + _PRIOR_VIDEOS)
        model = model.times(target_weight) + fallback.times(1 - target_weight)

        logits = model(self._features)
        unadapted_logits = self._unadapted(self._features)
        factor = min(measure(unadapted_logits) / measure(logits) for measure in (deviation, _size))
        allowed = self.target.allowed
        return model.times(source.inverse_temperature * factor).among(allowed).restricted_to(allowed)

    @cached_property
    def _start(self) -> LinearMap:
        """The regression with more of the names and the motion, scaled to how much it varies on the target."""
        source = self.target.source
        model = source.plus_names(source.ridge.scores, _NAMES_RATIO)
        if source.motion:
            to_ridge_units = np.sqrt(source.ridge.mean_square / (source.motion.mean_square + 1e-12))
            model += source.motion.scores.times(_MOTION_RATIO * to_ridge_units)
        model = model.only(self.target.allowed)
        return model.times(LOGIT_DEVIATION / deviation(model(self._features)))

    @cached_property
    def _agreement(self) -> Agreement:
        """That of the appearance with the motion or, in a run without motion, with the names."""
        source = self.target.source
        witness = source.motion or source.names
        if witness is None:
            return Agreement(of_means=0.0, within=0.0, z_score=0.0)
        appearance = source.appearance(self.target.layout)
        if source.motion:
            appearance = source.plus_names(appearance, _NAMES_RATIO).times(1 / (1 + source.names_factor(_NAMES_RATIO)))
        return Agreement.of(self._scores(appearance), self._trusted_scores(witness))

    @cached_property
    def _caution(self) -> float:
        """How far a target of two classes keeps its mean for want of evidence of a shift, from 0 to 1.

        Its mean is one number, so two scorers often differ on it by chance, and splitting a target of one class costs
        half its videos. The evidence is that both classes occur, or that the other scorers contradict the appearance.
        """
        if self.target.allowed.sum() > 2:
            return 0.0
        source = self.target.source
        witnesses = [self._trusted_scores(scorer) for scorer in (source.motion, source.names) if scorer]
        if not witnesses:
            return 1.0
        appearance = self._scores(source.appearance(self.target.layout))
        contradiction = -Agreement.of(appearance, np.mean(witnesses, 0)).of_means
        return float(np.interp(max(self._agreement.within, contradiction), _NO_AND_ENOUGH_EVIDENCE, (1, 0)))

    def _trusted_scores(self, scorer: LinearScorer) -> Array:
        """Return the scores, damped if the scorer hardly tells the source's classes apart and so is mostly noise."""
        return min(scorer.correlation / _TRUSTED_CORRELATION, 1) ** 2 * self._scores(scorer.scores)

    def _scores(self, model: LinearMap) -> Array:
        return model.only(self.target.allowed)(self._features)

    @cached_property
    def _unadapted(self) -> LinearMap:
        """The baseline before its calibration."""
        return self.target.source.uncalibrated().only(self.target.allowed)

    @property
    def _expected_shares(self) -> Array:
        """The shares that the user has given, or else the source's."""
        return self._shares("source" if self.known_shares == "auto" else self.known_shares)

    def _shares(self, known: TargetShares) -> Array:
        shares = self.target.shares(known)
        assert shares is not None
        return shares[self.target.allowed]

    @cached_property
    def _regression(self) -> TargetRegression:
        return TargetRegression(self._features, self.target.layout)

    @cached_property
    def _squared_shift(self) -> float:
        return self.target.source.squared_shift(self._features, self.target.layout.columns())

    @property
    def _features(self) -> Array:
        return self.target.inlier_features

    @cached_property
    def _can_adapt(self) -> bool:
        """Whether there are two different videos to learn from, and two classes to tell apart."""
        has_videos = len(self._features) > 1 and np.ptp(self._features, axis=0).any()
        return bool(has_videos and self.target.allowed.sum() > 1)


class EventAdaptation(Adaptation):
    """The one way to adapt a model of rare events, which takes the target to be mostly background."""

    def model(self) -> LinearMap:
        target = self.target
        assert target.source.event_scorer
        if not self._can_adapt:
            return target.source.baseline()
        return adapt_to_camera(
            target.source.event_scorer, self._features, target.layout, target.allowed, self.self_training
        )

    def self_trained_baseline(self) -> LinearMap:
        return self.model()

    def alternatives(self) -> list[LinearMap]:
        return []

    def videos_in_doubt(self) -> int:
        return 0


def _divergence(shares: Array, reference: Array) -> float:
    """Return the Kullback-Leibler divergence, in units of that of one class from even shares."""
    return float(scipy.special.rel_entr(shares, reference).sum() / np.log(len(shares)))


def _size(logits: Array) -> float:
    """Return how far the classes' logits [n, K] are apart. Unlike their deviation, that includes their means."""
    return float(centred(logits).std()) + 1e-9
