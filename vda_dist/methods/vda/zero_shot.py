"""Classifying by the classes' names, and making a model from names and unlabelled target videos alone.

With no source, a name may score highly because the encoder favours it or because its class is common, and the two
cannot be told apart. So the scores are centred on the target and self-trained, which assumes even classes.
A model of rare events assumes instead that the target is mostly background.
"""

import numpy as np

from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD
from vda_dist.methods.vda.events import EventScorer, adapt_to_camera
from vda_dist.methods.vda.layout import EMBEDDING, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask, centred, deviation
from vda_dist.methods.vda.self_training import LOGIT_DEVIATION, SelfTraining, TargetRegression

_TYPICAL_CORRELATION = 0.5  # Of the names' scores with the labels, for when there is no source to measure it on
_LOGIT_SCALE = 100.0  # X-CLIP's inverse temperature
_TYPICAL_MARGIN = 0.03  # By so much an event raises the cosine with its name, against that with the background's.


def zero_shot(layout: Layout, class_vectors: Array) -> LinearMap:
    """Return the map to the cosine of a video's embedding with each class's name, less its mean over the classes."""
    columns = layout.columns(EMBEDDING)
    weight = np.zeros((len(columns), len(class_vectors)))
    weight[columns] = centred(class_vectors.T)
    return LinearMap(weight, np.zeros(len(class_vectors)))


def fit_from_names(
    class_vectors: Array,
    layout: Layout,
    target_features: Array,
    allowed: Mask,
    self_training: SelfTraining,
    background: int | None = None,
) -> LinearMap:
    """Centre the names' scores on the target, and self-train them. With under two active videos, use them as they are.

    Without a source, a name's bias cannot be told from its class's prior. So all `allowed` classes count as present.
    """
    names = zero_shot(layout, class_vectors)
    features = target_features[layout.is_active(target_features, DEFAULT_IDLE_THRESHOLD)]
    if background is not None:
        scorer = EventScorer.of(names, _TYPICAL_MARGIN * np.diag(np.arange(len(allowed)) != background), background)
        return adapt_to_camera(scorer, features, layout, allowed, self_training)
    if len(np.unique(features, axis=0)) < 2:
        return names.times(_LOGIT_SCALE)

    start = names.only(allowed)
    start = start.times(LOGIT_DEVIATION / deviation(start(features)))
    classes = int(allowed.sum())
    trained = self_training.with_shares(
        start(features), TargetRegression(features, layout), np.full(classes, 1 / classes)
    )
    model = start + trained.correction

    # A Gaussian model's logits would vary this much, if the names are as good as they typically are.
    typical_deviation = np.sqrt(classes - 1) * _TYPICAL_CORRELATION / (1 - _TYPICAL_CORRELATION**2)
    return model.times(typical_deviation / deviation(model(features))).among(allowed).restricted_to(allowed)
