"""Making a target's referee, and judging the default's adaptation by it.

The referee is the default itself, adapted once under each plausible hypothesis about the target.

A hypothesis is plausible if its probability is 0.1 or more.
"""

import numpy as np
import scipy

from vda_dist.data.loading.split import Split
from vda_dist.evaluation.comparison import Review, TargetUse
from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD
from vda_dist.evaluation.referee import Referee
from vda_dist.methods.base import TrainingData
from vda_dist.methods.vda.adaptation import TargetSample
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.samples import label_correction, sample_features, sample_target
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.target_labels import Correction

_MIN_PROBABILITY = 0.1  # A hypothesis that is at least this probable can veto a verdict.
_SELF_TRAINING = SelfTraining(weight=3.0, rounds=3)  # A run's settings must not change what it is judged by.


def referee_for(label_weight: float, network: VdaNetwork, split: Split, data: TrainingData) -> Referee:
    """Return the referee of the target `split`. The network must have been fitted to the source."""
    target = sample_target(network, split, data)
    correct = label_correction(network, split.domain, target.inlier_features, data, label_weight)
    return _build_referee(target, correct)


def review_target(label_weight: float, network: VdaNetwork, split: Split, data: TrainingData) -> Review:
    """Count the videos of the target `split` that were of use, and compare the network with its baseline on them."""
    if not network.source.is_known:  # Only a source can say what is foreign, or give a baseline.
        features = sample_features(network, split, data)
        active = int(network.layout.is_active(features, DEFAULT_IDLE_THRESHOLD).sum())
        return Review(TargetUse(len(features), kept=active, idle=len(features) - active, foreign=0), None)

    target = sample_target(network, split, data)
    correct = label_correction(network, split.domain, target.inlier_features, data, label_weight)
    adapted = network.classifier.get_map(split.domain)
    baseline = correct(target.source.baseline().restricted_to(network.allowed))
    adapted_classes = adapted.restricted_to(network.allowed)(target.features).argmax(1)
    baseline_classes = baseline.restricted_to(network.allowed)(target.features).argmax(1)
    return Review(target.use, _build_referee(target, correct).compare(adapted_classes, baseline_classes))


def _build_referee(target: TargetSample, correct: Correction) -> Referee:
    """Adapt under each plausible hypothesis. `correct` fits each of those models to any labelled target videos."""
    plausible = [hypothesis for hypothesis in target.hypotheses if hypothesis.probability >= _MIN_PROBABILITY]
    if not plausible:
        no_posteriors = np.zeros((1, 0, len(target.allowed)))
        return Referee(np.zeros_like(target.inliers), no_posteriors, np.ones(1))
    models = [correct(target.model_under(hypothesis, _SELF_TRAINING)) for hypothesis in plausible]
    posteriors = np.stack([scipy.special.softmax(model(target.inlier_features), 1) for model in models])
    probabilities = np.array([hypothesis.probability for hypothesis in plausible])
    return Referee(target.inliers, posteriors, probabilities / probabilities.sum())
