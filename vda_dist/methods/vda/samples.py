"""Passing a run's videos through the network, to get the arrays that the closed forms work on.

Every rank must call these functions, and every rank gets the whole result.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.data.loading.split import Split, labels_of, sample_of
from vda_dist.evaluation.ood import MAX_EXEMPLARS, FootageProfile
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, TrainingData
from vda_dist.methods.vda.linear_map import Array, LinearMap
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.target_labels import Correction, TargetLabels
from vda_dist.methods.vda.target_sample import TargetSample


@torch.no_grad()
def all_rows(compute: Callable[[Videos], Tensor], split: Split, data: TrainingData) -> Array:
    """Return the row that `compute` gives each video of `split`, [videos, columns]."""
    batches = [compute(videos)[videos.valid > 0].cpu() for videos in data.one_pass(split)]
    return torch.cat(data.context.gather(torch.cat(batches))).double().numpy()


def all_features(network: VdaNetwork, split: Split, data: TrainingData) -> Array:
    """Return the features of every video of `split`, [videos, D]."""
    return all_rows(network.features, split, data)


def sample_features(network: VdaNetwork, split: Split, data: TrainingData) -> Array:
    """Return the features of a random sample of `split`, [videos, D]."""
    return all_features(network, split.first(MAX_SAMPLE_VIDEOS), data)


def source_exemplars(network: VdaNetwork, data: TrainingData) -> Array:
    """Return the features of some source videos. If the source is gone, they are stand-ins for those."""
    if data.sources:
        splits = sample_of(data.whole_sources, MAX_EXEMPLARS)
        return np.concatenate([sample_features(network, split, data) for split in splits])
    if data.memory:
        return data.memory.mixture.stand_ins
    return np.zeros((0, network.layout.width))


def sample_target(network: VdaNetwork, split: Split, data: TrainingData) -> TargetSample:
    """Return a sample of the target `split`, together with the source's model that the network holds."""
    exemplars = source_exemplars(network, data)
    if data.memory and not data.sources:
        profile = data.memory.profile
    else:
        labels = labels_of(sample_of(data.whole_sources, MAX_EXEMPLARS))
        profile = FootageProfile.of(exemplars, network.layout.aspects, labels)
    return TargetSample(
        source=network.source.load(),
        layout=network.layout,
        features=sample_features(network, split, data),
        allowed=network.allowed,
        source_exemplars=exemplars,
        source_profile=profile,
    )


def label_correction(
    network: VdaNetwork,
    domain: Domain,
    unlabelled_features: Array,
    data: TrainingData,
    weight: float,
    alternatives: Sequence[LinearMap] = (),
) -> Correction:
    """Return a function that corrects a model with the labelled videos of `domain`. Without any, it changes nothing."""
    splits = [split for split in data.target_labels if split.domain == domain]
    if not splits:
        return lambda model: model
    target_labels = TargetLabels(
        features=np.concatenate([all_features(network, split, data) for split in splits]),
        labels=labels_of(splits),
        unlabelled_features=unlabelled_features,
        source_exemplars=source_exemplars(network, data),
        layout=network.layout,
        weight=weight,
    )
    return partial(target_labels.correct, alternatives=alternatives)
