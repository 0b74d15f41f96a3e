"""Making a target's referee from the source's model and the features, and judging an adapted model by it.

Every rank must call these functions.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from vda_dist.data.loading.split import Split
from vda_dist.evaluation.comparison import Comparison, Review, TargetUse
from vda_dist.evaluation.cues import Cue, class_posteriors, combined_logits
from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD
from vda_dist.evaluation.referee import Predictions, Referee
from vda_dist.methods.base import RULED_OUT, TrainingData
from vda_dist.methods.vda.linear_map import Array, LinearMap
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.samples import label_correction, sample_features, sample_target
from vda_dist.methods.vda.target_cues import cue_of_changes, cues_of_source_model
from vda_dist.methods.vda.target_labels import Correction
from vda_dist.methods.vda.target_sample import TargetSample


def referee_for(label_weight: float, network: VdaNetwork, split: Split, data: TrainingData) -> Referee:
    """Return the referee of the target `split`. The network must have been fitted to the source."""
    target = sample_target(network, split, data)
    correct = label_correction(network, split.domain, target.inlier_features, data, label_weight)
    return _build_referee(network, split, target, correct, data)


def review_without_source(network: VdaNetwork, split: Split, data: TrainingData) -> Review:
    """Count the idle videos of the target `split`. Only a source can say what is foreign, or give a baseline."""
    features = sample_features(network, split, data)
    active = int(network.layout.is_active(features, DEFAULT_IDLE_THRESHOLD).sum())
    return Review(TargetUse(len(features), kept=active, idle=len(features) - active, foreign=0), None)


def review_target(
    label_weight: float, network: VdaNetwork, split: Split, target: TargetSample, data: TrainingData
) -> Review:
    """Count the videos of the sample `target` that were of use, and compare the network with its baseline on them."""
    adapted = network.classifier.get_map(split.domain).restricted_to(network.allowed)
    classes = adapted(target.features).argmax(1)
    return Review(target.use, compare_with_baseline(classes, label_weight, network, split, target, data))


def compare_with_baseline(
    classes: Predictions,
    label_weight: float,
    network: VdaNetwork,
    split: Split,
    target: TargetSample,
    data: TrainingData,
) -> Comparison | None:
    """Compare any model's `classes` for the sample `target` of `split` with those of the network's baseline.

    A model of events gets no comparison, as the referee estimates top-1, which says little about rare events.
    """
    if data.background is not None:
        return None
    correct = label_correction(network, split.domain, target.inlier_features, data, label_weight)
    baseline = correct(target.source.baseline().restricted_to(network.allowed))
    baseline_classes = baseline.restricted_to(network.allowed)(target.features).argmax(1)
    return _build_referee(network, split, target, correct, data).compare(classes, baseline_classes)


def _build_referee(
    network: VdaNetwork, split: Split, target: TargetSample, correct: Correction, data: TrainingData
) -> Referee:
    if len(target.inlier_features) < 2:
        return Referee(np.zeros_like(target.inliers), np.zeros((0, len(target.allowed))))
    cues = cues_of_source_model(target)
    if changes := cue_of_changes(network, split, target.inliers, data):
        cues.append(changes)
    return Referee(target.inliers, data.context.on_main(partial(_posteriors, cues, target, correct)))


def _posteriors(cues: Sequence[Cue], target: TargetSample, correct: Correction) -> Array:
    """Return the inliers' class probabilities. `correct` fits a linear model to any labelled target videos."""
    features = target.inlier_features
    mean = features.mean(0)
    scale = target.layout.scale(features.var(0))
    standardised = ((features - mean) * scale).astype(np.float32)
    identity = np.eye(len(features), dtype=np.float32)
    ridge_inverse = np.linalg.inv(standardised @ standardised.T + identity)

    # The labels can correct only a linear model, so they correct the one that is nearest to the cues.
    logits = combined_logits(cues)
    weight = standardised.T @ (ridge_inverse @ (logits - logits.mean(0)))
    nearest = LinearMap.from_standardised(weight, mean, scale).plus(logits.mean(0)).restricted_to(target.allowed)
    logits += correct(nearest)(features) - nearest(features)

    # These weights give a ridge regression's prediction for a video that it was fitted without.
    neighbour_weights = identity - ridge_inverse / ridge_inverse.diagonal()[:, None]
    return class_posteriors(np.where(target.allowed, logits, RULED_OUT), neighbour_weights)
