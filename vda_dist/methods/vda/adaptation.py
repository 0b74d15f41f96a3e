"""Adapting the source's model to a sample of the target. Shapes: n videos, D channels, K classes.

The shift on which the hypotheses agree is removed, and their class proportions become the prior. The fewer classes the
target has, the less is removed. The larger the shift is, the more the class names count. After self-training, the
result is blended with the baseline, so that a handful of videos cannot move the model far. The baseline is kept if
adapting would spread a target that seems to have few classes over more of them, while changing the answers for fewer
than 25 videos. The result is again one linear layer, so a video's prediction depends on no other video.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vda_dist.evaluation.class_balance import is_more_even
from vda_dist.evaluation.comparison import CLEAR_Z_SCORE_IF_MORE_BALANCED, TargetUse
from vda_dist.evaluation.ood import KnnOodDetector
from vda_dist.methods.vda.hypotheses import ShiftHypothesis, fit_hypotheses
from vda_dist.methods.vda.layout import EMBEDDING, MOTION, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask, centred
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.source_model import NAMES_RATIO, LinearScorer, SourceModel

_EXTRA_NAMES_RATIO = 0.5  # What a large shift adds to `NAMES_RATIO`
_NOISE_INFLATION = 2.0  # Videos from one recording resemble each other, so a mean is noisier than their count says.
_PRIOR_VIDEOS = 10  # A target of this many videos moves the model half way.
_PRIOR_FLOOR = 0.1  # As a part of the uniform prior. A class that the target seemed to lack can so still be predicted.
_OVERCONFIDENCE = 0.2  # The part of the logits that is due to self-training's overconfidence, as measured


@dataclass(frozen=True)
class TargetSample:
    """A sample of the target's videos, to which the source's model is adapted. Idle and foreign videos are ignored."""

    source: SourceModel
    layout: Layout
    features: Array  # [n, D]
    allowed: Mask  # [K]: false for a class that the user has ruled out
    source_exemplars: Array  # [m, D]: the features of some source videos

    @cached_property
    def ood_detector(self) -> KnnOodDetector:
        """The detector of this target's idle and foreign videos."""
        return KnnOodDetector.fit(self.source_exemplars, self.features, self.layout.aspects, self.source.idle_threshold)

    @cached_property
    def inliers(self) -> Mask:
        """Which videos are neither idle nor foreign, [n]."""
        return self.ood_detector.ood_score(self.features) <= 1

    @cached_property
    def inlier_features(self) -> Array:
        return self.features[self.inliers]

    @property
    def use(self) -> TargetUse:
        """How many videos adapting keeps, and why it leaves the others out."""
        videos = len(self.features)
        kept = int(self.inliers.sum())
        active = int(self.layout.is_active(self.features, self.source.idle_threshold).sum())
        return TargetUse(videos, kept, idle=videos - active, foreign=active - kept)

    @cached_property
    def hypotheses(self) -> list[ShiftHypothesis]:
        """The ways in which the target may differ from the source. With fewer than two inliers there are none."""
        if len(self.inlier_features) < 2:
            return []
        source = self.source
        scorers_and_blocks = [
            (source.with_names(NAMES_RATIO), ()),
            (source.motion, (MOTION,)),
            (source.names, (EMBEDDING,)),
        ]
        scores = []
        class_means = []
        shift_variances = []
        for scorer, blocks in scorers_and_blocks:
            if scorer is None:
                continue
            to_noise_units = scorer.noise_variance**-0.5
            # A class's measured mean is noisy, so it is pulled half way to that of a scorer that makes no mistakes.
            ideal_means = centred(np.eye(len(scorer.class_means)))
            scores.append(to_noise_units * scorer.scores(self.inlier_features))
            class_means.append(to_noise_units * ((scorer.class_means + ideal_means) / 2))
            shift_variances.append(_NOISE_INFLATION * self._squared_shift(*blocks) + 0.01)
        return fit_hypotheses(
            np.stack(scores), np.stack(class_means), np.array(shift_variances), source.class_priors, self.allowed
        )

    def adapt(self, self_training: SelfTraining, removes_shift: bool = True) -> LinearMap:
        """Return the adapted model. With few inliers, it stays near the baseline."""
        source = self.source
        inlier_count = len(self.inlier_features)
        if inlier_count < 2:
            return source.baseline()
        unadapted = source.uncalibrated()
        if removes_shift:
            model = self._remove_shift_and_self_train(self.hypotheses, self_training)
        else:
            model = self._self_train(unadapted, source.with_names(NAMES_RATIO), self_training)

        target_weight = inlier_count / (inlier_count + _PRIOR_VIDEOS) * float(self.inliers.mean())
        model = model.times(target_weight) + unadapted.restricted_to(self.allowed).times(1 - target_weight)
        if self._rebalances_on_little_evidence(model, unadapted.restricted_to(self.allowed)):
            return source.baseline()

        # Self-training inflates confidence, so the logits are scaled to vary a little less than the baseline's.
        deviation_ratio = min(self._logit_deviation(unadapted) / self._logit_deviation(model), 1)
        softening = 1 - _OVERCONFIDENCE * target_weight * self._shift_shrinkage
        return model.times(source.inverse_temperature * deviation_ratio * softening)

    def model_under(self, hypothesis: ShiftHypothesis, self_training: SelfTraining) -> LinearMap:
        """Return the model that would be right if `hypothesis` were certain."""
        return self._remove_shift_and_self_train([replace(hypothesis, probability=1.0)], self_training)

    def _remove_shift_and_self_train(
        self, hypotheses: Sequence[ShiftHypothesis], self_training: SelfTraining
    ) -> LinearMap:
        """Take the hypotheses' mean shift off the source's model, give it their class priors, and self-train it."""
        scorer = self.source.with_names(self._names_ratio())
        mean_features = self.inlier_features.mean(0)
        mean_scores = scorer.scores(mean_features)
        unadapted_mean_scores = self.source.with_names(NAMES_RATIO).scores(mean_features)

        mean_shift = np.zeros_like(mean_scores)
        class_priors = np.full_like(mean_scores, _PRIOR_FLOOR / len(mean_scores))
        for hypothesis in hypotheses:
            if hypothesis.is_shifted:
                unexplained = mean_scores - hypothesis.margin * hypothesis.class_priors @ scorer.class_means
                shift = self._shift_shrinkage * hypothesis.class_diversity * unexplained
            else:  # The names' greater weight must not move the mean scores.
                shift = mean_scores - unadapted_mean_scores
            mean_shift += hypothesis.probability * shift
            class_priors += hypothesis.probability * hypothesis.class_priors
        model = scorer.scores.plus(-mean_shift).times(1 / scorer.noise_variance).plus(np.log(class_priors))

        # Self-training would split a target of one class, so it gets less weight the fewer classes there are.
        diversity = sum(hypothesis.probability * hypothesis.class_diversity for hypothesis in hypotheses)
        return self._self_train(model, scorer, replace(self_training, weight=diversity * self_training.weight))

    def _names_ratio(self) -> float:
        """Return how much the class names count against the regression. The larger the shift, the more they do."""
        ratio = NAMES_RATIO + _EXTRA_NAMES_RATIO * self._total_shift / (1 + self._total_shift)
        if self.source.names:  # A shift changes the two scorers' deviations differently. Those on the target count.
            ratio *= self._deviation_growth(self.source.ridge) / self._deviation_growth(self.source.names)
        return ratio

    def _self_train(self, model: LinearMap, scorer: LinearScorer, self_training: SelfTraining) -> LinearMap:
        """Self-train as strongly as the shift is real. Without one, the source's labels beat the target's guesses."""
        strength = self._shift_shrinkage / scorer.noise_variance
        return self_training.apply(model.restricted_to(self.allowed), self.inlier_features, self.layout, strength)

    def _rebalances_on_little_evidence(self, model: LinearMap, unadapted: LinearMap) -> bool:
        """Return whether `model` spreads a target that seems imbalanced over more classes, by changing a few videos."""
        adapted_classes = model(self.inlier_features).argmax(1)
        unadapted_classes = unadapted(self.inlier_features).argmax(1)
        changed = int((adapted_classes != unadapted_classes).sum())
        probability_of_balance = sum(hypothesis.probability for hypothesis in self.hypotheses if hypothesis.is_balanced)
        return (
            probability_of_balance < 0.5
            and is_more_even(adapted_classes, unadapted_classes, len(self.allowed))
            and changed < CLEAR_Z_SCORE_IF_MORE_BALANCED**2
        )

    def _logit_deviation(self, model: LinearMap) -> float:
        return float(centred(model(self.inlier_features)).std(0).mean() + 1e-9)

    @cached_property
    def _total_shift(self) -> float:
        return self._squared_shift()

    @property
    def _shift_shrinkage(self) -> float:
        """A factor that grows from 0 to 1 as the shift stands out from what sampling alone would give."""
        return self._total_shift / (self._total_shift + _NOISE_INFLATION / len(self.inlier_features))

    def _squared_shift(self, *blocks: str) -> float:
        """Return the squared shift that no mix of classes and no sampling explains, over the source's variance.

        It is measured in the named `blocks`, or in all if none is named.
        """
        source = self.source
        columns = self.layout.columns(*blocks)
        standardised = ((self.inlier_features - source.mean) * source.scale)[:, columns]
        class_means = source.class_means[:, columns]

        shift = standardised.mean(0)
        class_mix = np.linalg.lstsq(class_means @ class_means.T, class_means @ shift, rcond=1e-8)[0]
        shift = shift - class_means.T @ class_mix
        target_sampling_noise = standardised.var(0).sum() / (len(standardised) - 1)
        source_variance = source.variance[columns].sum() + 1e-12
        relative_shift = float((shift @ shift - target_sampling_noise) / source_variance)
        return max(relative_shift - 1 / source.videos, 0.0)

    def _deviation_growth(self, scorer: LinearScorer) -> float:
        """Return the deviation of the scores on the target over that on the source. With few videos it stays near 1."""
        count = len(self.inlier_features)
        variance_ratio = scorer.scores(self.inlier_features).var(0).sum() / (scorer.mean_square + 1e-12)
        return float(np.sqrt((count * variance_ratio + _PRIOR_VIDEOS) / (count + _PRIOR_VIDEOS)))
