"""Classifying by the classes' names, and making a model from names and unlabelled target videos alone.

With no source, a name may score highly because the encoder favours it or because its class is common, and the two
cannot be told apart. So the scores are centred on the target and self-trained, which assumes even classes.
"""

import numpy as np

from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD
from vda_dist.methods.vda.layout import EMBEDDING, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask, centred
from vda_dist.methods.vda.self_training import SelfTraining

_TYPICAL_CORRELATION = 0.5  # Of the names' scores with the labels, for when there is no source to measure it on
_LOGIT_SCALE = 100.0  # X-CLIP's inverse temperature


def zero_shot(layout: Layout, class_vectors: Array) -> LinearMap:
    """Return the map to the cosine of a video's embedding with each class's name, less its mean over the classes."""
    columns = layout.columns(EMBEDDING)
    weight = np.zeros((len(columns), len(class_vectors)))
    weight[columns] = centred(class_vectors.T)
    return LinearMap(weight, np.zeros(len(class_vectors)))


def fit_from_names(
    class_vectors: Array, layout: Layout, target_features: Array, allowed: Mask, self_training: SelfTraining
) -> LinearMap:
    """Centre the names' scores on the target, and self-train them. With under two active videos, use them as they are.

    Without a source, a name's bias cannot be told from its class's prior. So all `allowed` classes count as present.
    """
    names = zero_shot(layout, class_vectors)
    features = target_features[layout.is_active(target_features, DEFAULT_IDLE_THRESHOLD)]
    if len(features) < 2:
        return names.times(_LOGIT_SCALE)

    # As in a `LinearScorer`, the right class gets a margin of 1, if the names are as good as they typically are.
    classes = int(allowed.sum())
    scores = centred(names(features)[:, allowed])
    margin = _TYPICAL_CORRELATION * np.sqrt(scores.var(0).sum() * classes / max(classes - 1, 1)) + 1e-9
    noise_variance = (1 / _TYPICAL_CORRELATION**2 - 1) / classes
    centring = -names(features.mean(0)) * len(features) / (len(features) + 1)
    model = names.plus(centring).times(1 / margin / noise_variance)
    return self_training.apply(model.restricted_to(allowed), features, layout, 1 / noise_variance)
