"""What a trained network is given before it is saved: its temperature, its cameras and a memory of its source.

Every rank must call these.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vda_dist.data.domains import titles_of
from vda_dist.data.loading.split import Split, labels_of, sample_of
from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD, MAX_EXEMPLARS, KnnOodDetector
from vda_dist.evaluation.rejection import LabelledExamples, RejectionRule
from vda_dist.inference.passes import class_probabilities, probabilities_and_features
from vda_dist.methods.base import Network
from vda_dist.methods.encoder import encoders_of
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.methods.vda.source import sharpness
from vda_dist.runs.cameras import Camera
from vda_dist.training.loaded_job import LoadedJob

_FEWEST_HELD_OUT = 20  # Fewer videos say too little about how often a model errs.


def fit_temperature(loaded: LoadedJob, network: Network) -> float:
    """From the held-out source videos. A run that an earlier release began gives the model that it would have."""
    if loaded.start and not loaded.job.source:
        return loaded.start.saved.temperature
    held_out = loaded.training.held_out
    if network.calibrates_itself or sum(len(split.rows) for split in held_out) < _FEWEST_HELD_OUT:
        return 1.0
    if loaded.context.broadcast(loaded.job.run.version) == 1:
        return 1.0
    sample = sample_of(held_out, MAX_EXEMPLARS)
    probabilities = np.concatenate([class_probabilities(network, split, loaded.context) for split in sample])
    return 1 / sharpness(np.log(probabilities.astype(np.float64) + 1e-45), labels_of(sample))


def remember_source(loaded: LoadedJob, network: Network, with_statistics: bool) -> SourceMemory | None:
    """A run without a source passes on the memory that it was given."""
    data = loaded.training
    if not data.sources:
        return data.memory
    sample = sample_of(data.whole_sources, MAX_EXEMPLARS)
    statistics = loaded.builder.recipe.source_statistics(network, data) if with_statistics else {}
    return SourceMemory(statistics, _features(loaded, network, sample), labels_of(sample))


def fit_cameras(loaded: LoadedJob, network: Network, memory: SourceMemory | None) -> list[Camera]:
    """Each gate comes from samples of the source and of its target. With no source, the target is all that is known."""
    targets, nothing = loaded.targets(MAX_EXEMPLARS), loaded.answered("target_labels", nothing=True)
    if not targets:
        known = memory and KnnOodDetector.fit(memory.exemplars, None, network.aspects(memory.exemplars.shape[1]))
        return [Camera(gate=RejectionRule(known, examples=_answered(loaded, network, nothing)) if known else None)]
    cameras, titles = [], titles_of(loaded.job.config)
    for split, looks in zip(targets, loaded.looks(encoders_of(network)[-1]), strict=True):
        probabilities, features = probabilities_and_features(network, split, loaded.context)
        aspects = network.aspects(features.shape[1])
        if memory:
            familiarity = KnnOodDetector.fit(memory.exemplars, features, aspects)
        else:
            familiarity = KnnOodDetector.fit(features, None, aspects, DEFAULT_IDLE_THRESHOLD)
        answered = _answered(loaded, network, [each for each in nothing if each.domain == split.domain])
        gate = replace(RejectionRule.fit(familiarity, features, probabilities), examples=answered)
        cameras.append(Camera(titles[split.domain.name], looks, gate))
    return cameras


def _answered(loaded: LoadedJob, network: Network, nothing: Sequence[Split]) -> LabelledExamples | None:
    """`nothing` has one camera's videos that are labelled "none of these"."""
    if not nothing:
        return None
    features = _features(loaded, network, sample_of(nothing, MAX_EXEMPLARS))
    actions = [split for split in loaded.training.target_labels if split.domain == nothing[0].domain]
    return LabelledExamples(
        features, _features(loaded, network, sample_of(actions, MAX_EXEMPLARS)) if actions else features[:0]
    )


def _features(loaded: LoadedJob, network: Network, splits: Sequence[Split]) -> NDArray[np.float16]:
    each = [probabilities_and_features(network, split, loaded.context)[1] for split in splits]
    return np.concatenate(each).astype(np.float16)
