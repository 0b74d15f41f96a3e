"""The cues that the referee has of a target: appearance, motion, the classes' names, and changes over time.

Each is a linear scorer that has been fitted to the source, and has not been adapted.
"""

from dataclasses import replace

import numpy as np

from vda_dist.data.loading.split import Split, labels_of
from vda_dist.evaluation.cues import Cue
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, TrainingData
from vda_dist.methods.encoder import Block
from vda_dist.methods.vda.layout import EMBEDDING, MOTION, Layout
from vda_dist.methods.vda.linear_map import Array, LinearMap, Mask
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.samples import all_rows
from vda_dist.methods.vda.source_fit import SourceSums, fit_source
from vda_dist.methods.vda.source_model import LinearScorer, SourceModel
from vda_dist.methods.vda.target_sample import TargetSample

_APPEARANCE_WEIGHT = 0.5  # The names and the changes come from the same backbone, and repeat some of its mistakes.
_SOURCE_VIDEOS = 1000  # About this many are used to fit the scorer of the changes.
_MIN_VIDEOS_PER_CLASS = 5


def cues_of_source_model(target: TargetSample) -> list[Cue]:
    """Return the cues of the target's inliers that the source's model has. Only the appearance is always there."""
    source = target.source
    features = target.inlier_features
    is_motion = target.layout.columns(MOTION)
    weight = source.ridge.scores.weight * ~is_motion[:, None]
    appearance = replace(source.ridge, scores=LinearMap(weight, -source.mean @ weight))
    cues = [replace(_cue(appearance, source, features, ~is_motion), weight=_APPEARANCE_WEIGHT, sees_scene=True)]
    if source.motion:
        cues.append(_cue(source.motion, source, features, is_motion))
    if source.names:
        names = _cue(source.names, source, features, target.layout.columns(EMBEDDING))
        cues.append(replace(names, precision=names.precision * min(source.names_weight, 1), sees_scene=True))
    return cues


def cue_of_changes(network: VdaNetwork, split: Split, inliers: Mask, data: TrainingData) -> Cue | None:
    """Return what the changes of the target's `inliers` say of their classes. Every rank must call it.

    There is no such cue if a video has only one clip, or if some class has no source videos at hand.
    """
    per_class = max(_SOURCE_VIDEOS // data.classes, _MIN_VIDEOS_PER_CLASS)
    sources = [_first_of_classes(source, max(per_class // len(data.sources), 1)) for source in data.whole_sources]
    if not sources or len(np.unique(labels_of(sources))) < data.classes:
        return None
    target_changes = all_rows(network.changes, split.first(MAX_SAMPLE_VIDEOS), data)[inliers]
    if not target_changes.size:
        return None
    source_changes = np.concatenate([all_rows(network.changes, source, data) for source in sources])

    def fit() -> Cue:
        labels = labels_of(sources)
        membership = np.eye(data.classes)[labels]
        sums = SourceSums(membership.sum(0), membership.T @ source_changes, None, source_changes, labels)
        layout = Layout((Block("changes", source_changes.shape[1]),))
        model = fit_source(sums, layout, class_vectors=None, penalty=1.0, max_names_weight=0.0)
        return _cue(model.ridge, model, target_changes, layout.columns())

    return data.context.on_main(fit)


def _cue(scorer: LinearScorer, source: SourceModel, features: Array, columns: Mask) -> Cue:
    """Return the cue of a `scorer` that reads the given `columns` of the target's `features`."""
    shift = source.squared_shift(features, columns)
    return Cue(scorer.scores(features), scorer.mean_square, precision=scorer.correlation**2, squared_shift=shift)


def _first_of_classes(split: Split, per_class: int) -> Split:
    """Return up to `per_class` videos of each class."""
    places = np.sort(np.concatenate([of_class[:per_class] for of_class in split.places_by_class]))
    return replace(split, rows=split.rows[places])
