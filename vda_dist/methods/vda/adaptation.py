"""Adapting the source's model to a sample of the target, or making a model from class names and that sample alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vda_dist.evaluation.comparison import CLEAR_Z_SCORE_IF_MORE_BALANCED, TargetUse
from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD, KnnOodDetector, temporal_variance_ratio
from vda_dist.methods.vda.accounts import Account, accounts_of, spreads
from vda_dist.methods.vda.linear_map import EMBEDDING, MOTION, Array, Layout, LinearMap, Mask, centred
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.source import NAMES_SHARE, SourceModel, View, zero_shot

_NAMES_IF_SHIFTED = 0.5  # What a large shift adds to `NAMES_SHARE`
_NOISE_MARGIN = 2.0  # Videos from one recording resemble each other, so a mean is noisier than their count says.
_FEW = 10  # A target of this many videos moves the model half way.
_SHARE_FLOOR = 0.1  # Of an even share, so that a class which the target seemed to lack can still be predicted
_USUAL_SKILL = 0.5  # How well names' scores correlate with the labels, where there is no source to measure that on
_SOFTENING = 0.2  # The share that self-training's overconfidence takes off the logits, as measured
_ZERO_SHOT_SCALE = 100.0  # X-CLIP's own temperature


def lively(features: Array, layout: Layout, still: float) -> Mask:
    """Which videos show something happening. Without motion features, all count."""
    return (
        temporal_variance_ratio(features[:, layout.columns(MOTION)]) >= still
        if MOTION in layout
        else np.ones(len(features), bool)
    )


@dataclass(frozen=True)
class Target:
    """A sample [n, D] of the target's features, seen from the source. Its idle and foreign videos have no say."""

    source: SourceModel
    layout: Layout
    sample: Array
    allowed: Mask  # [K]: false for a class that the user has ruled out
    exemplars: Array  # [m, D]: the features of some source videos

    @cached_property
    def familiarity(self) -> KnnOodDetector:
        return KnnOodDetector.fit(self.exemplars, self.sample, self.layout.aspects, self.source.still)

    @cached_property
    def live(self) -> Mask:
        """Which videos are neither idle nor foreign."""
        return self.familiarity.ood_score(self.sample) <= 1

    @property
    def use(self) -> TargetUse:
        kept, moving = int(self.live.sum()), int(lively(self.sample, self.layout, self.source.still).sum())
        return TargetUse(len(self.sample), kept, len(self.sample) - moving, moving - kept)

    @cached_property
    def features(self) -> Array:
        return self.sample[self.live]

    @cached_property
    def accounts(self) -> list[Account]:
        """The ways in which the target may differ from the source. It takes two lively videos to have any."""
        if len(self.features) < 2:
            return []
        source = self.source
        by_block = [(source.with_names(NAMES_SHARE), ()), (source.motion, (MOTION,)), (source.names, (EMBEDDING,))]
        views = [(view, blocks) for view, blocks in by_block if view]
        units = np.array([view.noise**-0.5 for view, _ in views])[:, None, None]
        scores = units * np.stack([view.scores(self.features) for view, _ in views])
        # A class's measured mean is noisy, and is pulled half way to that of a view that never confuses classes.
        means = units * np.stack([(view.means + centred(np.eye(len(view.means)))) / 2 for view, _ in views])
        moves = np.array([_NOISE_MARGIN * self._distance(*blocks) + 0.01 for _, blocks in views])
        return accounts_of(scores, means, moves, source.shares, self.allowed)

    def adapted(self, training: SelfTraining, corrects: bool = True) -> LinearMap:
        """The default's model. With few lively videos, it stays near the baseline. `corrects` removes the shift."""
        if len(self.features) < 2:
            return self.source.baseline()
        plain = self.source.uncalibrated()
        if corrects:
            model = self.corrected(self.accounts, training)
        else:
            model = self._self_trained(plain, self.source.with_names(NAMES_SHARE), training)
        trust = len(self.features) / (len(self.features) + _FEW) * float(self.live.mean())
        model = model.times(trust) + plain.only(self.allowed).times(1 - trust)
        if self._only_spreads(model, plain.only(self.allowed)):
            return self.source.baseline()
        # Self-training inflates confidence, so the logits get a little less than the baseline's spread.
        before, after = (centred(each(self.features)).std(0).mean() + 1e-9 for each in (plain, model))
        return model.times(self.source.sharpness * min(before / after, 1) * (1 - _SOFTENING * trust * self._realness))

    def _only_spreads(self, model: LinearMap, plain: LinearMap) -> bool:
        """Whether `model` spreads a target that seems lopsided over more classes, on the word of a few videos."""
        ours, theirs = model(self.features).argmax(1), plain(self.features).argmax(1)
        lopsided = sum(each.probability for each in self.accounts if each.even) < 0.5
        return (
            lopsided
            and spreads(ours, theirs, len(self.allowed))
            and int((ours != theirs).sum()) < CLEAR_Z_SCORE_IF_MORE_BALANCED**2
        )

    def under(self, account: Account, training: SelfTraining) -> LinearMap:
        """The model that would be right if this account were certain."""
        return self.corrected([replace(account, probability=1.0)], training)

    def corrected(self, accounts: Sequence[Account], training: SelfTraining) -> LinearMap:
        """The source's model without the accounts' mean shift and with their shares, and then self-trained."""
        source, centre = self.source, self.features.mean(0)
        share = NAMES_SHARE + _NAMES_IF_SHIFTED * self._shift / (1 + self._shift)
        if source.names:  # A shift changes the two spreads differently, so the share is of those on the target.
            share *= self._growth(source.ridge) / self._growth(source.names)
        view = source.with_names(share)
        mean, unmoved = view.scores(centre), source.with_names(NAMES_SHARE).scores(centre)
        shift, shares = np.zeros_like(mean), np.full_like(mean, _SHARE_FLOOR / len(mean))
        for each in accounts:
            unexplained = mean - each.lead * each.shares @ view.means
            own = self._realness * each.variety * unexplained if each.shifted else mean - unmoved
            shift, shares = shift + each.probability * own, shares + each.probability * each.shares
        start = view.scores.plus(-shift).times(1 / view.noise).plus(np.log(shares))
        variety = sum(each.probability * each.variety for each in accounts)  # Self-training would split one class.
        return self._self_trained(start, view, replace(training, weight=variety * training.weight))

    def _self_trained(self, start: LinearMap, view: View, training: SelfTraining) -> LinearMap:
        """Where there is no shift, the source's labels know better than the target's guesses."""
        return training.apply(start.only(self.allowed), self.features, self.layout, self._realness / view.noise)

    @cached_property
    def _shift(self) -> float:
        return self._distance()

    @property
    def _realness(self) -> float:
        """From 0 to 1, as the shift stands out from what sampling alone would give."""
        return self._shift / (self._shift + _NOISE_MARGIN / len(self.features))

    def _distance(self, *blocks: str) -> float:
        """The squared shift that no mix of classes and no sampling can explain, over the source's variance."""
        source, columns = self.source, self.layout.columns(*blocks)
        standard, span = ((self.features - source.mean) * source.scale)[:, columns], source.class_means[:, columns]
        shift = standard.mean(0)
        shift = shift - span.T @ np.linalg.lstsq(span @ span.T, span @ shift, rcond=1e-8)[0]
        beyond = shift @ shift - standard.var(0).sum() / (len(standard) - 1)
        return max(float(beyond / (source.variance[columns].sum() + 1e-12)) - 1 / source.videos, 0.0)

    def _growth(self, view: View) -> float:
        """How much more the view's scores spread on the target than on the source. A few videos say little of that."""
        count, ratio = len(self.features), view.scores(self.features).var(0).sum() / (view.square + 1e-12)
        return float(np.sqrt((count * ratio + _FEW) / (count + _FEW)))


def from_names(class_vectors: Array, layout: Layout, sample: Array, allowed: Mask, training: SelfTraining) -> LinearMap:
    """With no source, a name's bias cannot be told from its class's share. So all allowed ones count as there."""
    names, features = zero_shot(layout, class_vectors), sample[lively(sample, layout, DEFAULT_IDLE_THRESHOLD)]
    if len(features) < 2:
        return names.times(_ZERO_SHOT_SCALE)
    classes, scores = int(allowed.sum()), centred(names(features)[:, allowed])
    # As in a `View`, the right class leads by 1, if the names have the skill that is usual.
    lead = _USUAL_SKILL * np.sqrt(scores.var(0).sum() * classes / max(classes - 1, 1)) + 1e-9
    noise = (1 / _USUAL_SKILL**2 - 1) / classes
    start = names.plus(-names(features.mean(0)) * len(features) / (len(features) + 1)).times(1 / lead / noise)
    return training.apply(start.only(allowed), features, layout, 1 / noise)
