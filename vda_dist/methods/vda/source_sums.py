"""Summing up the sources' features, in one pass and bounded memory. Shapes: S sources, D channels, K classes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.batch import LabelledVideos
from vda_dist.data.loading.split import Split, content_ids_of, labels_of
from vda_dist.evaluation.video_groups import NO_CLASS
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, TrainingData
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.methods.source_offsets import source_offsets
from vda_dist.methods.vda.linear_map import Array, Mask
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.samples import all_features, sample_features
from vda_dist.methods.vda.source_fit import SourceSums

_MAX_SMALL_SOURCE = 1000  # A lone source of up to this many videos is fitted faster from them than from its sums.
_ALWAYS_SAME_COSINE = 1 - 1e-5  # Two rows of features that are this alike are always of one video.
_MIN_SAME_COSINE = 0.995  # The features of one video in two precisions are at least this alike.
_SAME_DISTANCE_RATIO = 0.1  # They are also nearer than this share of the distance to any other video.


@torch.no_grad()
def sum_sources(
    network: VdaNetwork, splits: Sequence[Split], data: TrainingData, memory: SourceMemory | None
) -> tuple[SourceSums, Array]:
    """Return the sums of all `splits`, each without its offset from the others, and those offsets [S, D].

    The videos in the `memory` of an earlier source count as one more source, except those that a source still has.
    """
    remembered_features, remembered_labels = _remembered_only(network, memory, data)
    labels = np.concatenate([labels_of(splits), remembered_labels])
    total_counts = np.bincount(labels, minlength=data.classes).astype(np.float64)
    one_hot = np.eye(data.classes)
    has_one_source = len(splits) == 1 and not len(remembered_labels)
    no_offset = np.zeros((1, network.layout.width))
    if has_one_source and len(labels) <= _MAX_SMALL_SOURCE:
        features = all_features(network, splits[0], data)
        return SourceSums(total_counts, one_hot[labels].T @ features, None, features, labels), no_offset

    sample_size = MAX_SAMPLE_VIDEOS // len(splits)
    sources = [_sum_split(network, split, total_counts, sample_size, data) for split in splits]
    if has_one_source:
        return sources[0], no_offset
    if len(remembered_labels):
        membership = one_hot[remembered_labels]
        remembered = SourceSums(
            counts=membership.sum(0),
            sums=membership.T @ remembered_features,
            products=remembered_features.T @ (remembered_features / total_counts[remembered_labels, None]),
            sample=remembered_features,
            labels=remembered_labels,
        )
        sources.append(remembered)
    return _pool(sources, total_counts, current=len(splits))


def _pool(sources: Sequence[SourceSums], total_counts: Array, current: int) -> tuple[SourceSums, Array]:
    """Add up the sources without their offsets, and return the sums and the offsets of the first `current` sources.

    Those are the run's own, and the offsets are measured from their mean.
    """
    counts = np.stack([source.counts for source in sources])
    sums = np.stack([source.sums for source in sources])
    offsets = source_offsets(counts, sums)
    offsets -= np.average(offsets[:current], 0, counts[:current].sum(1))

    # The products of (x - offset) are those of x, less (x - offset / 2) offset' and its transpose.
    weighted_sums = np.stack([(1 / total_counts) @ source.sums for source in sources])
    half_offsets = (counts @ (0.5 / total_counts))[:, None] * offsets
    cross_products = (weighted_sums - half_offsets).T @ offsets
    products = np.sum([source.products for source in sources if source.products is not None], 0)
    pooled = SourceSums(
        counts=total_counts,
        sums=sums.sum(0) - counts.T @ offsets,
        products=products - cross_products - cross_products.T,
        sample=np.concatenate([source.sample - offset for source, offset in zip(sources, offsets, strict=True)]),
        labels=np.concatenate([source.labels for source in sources]),
    )
    return pooled, offsets[:current]


def _remembered_only(
    network: VdaNetwork, memory: SourceMemory | None, data: TrainingData
) -> tuple[Array, NDArray[np.int64]]:
    """Return the features and labels that stand in for the remembered videos that no source has now."""
    if memory is None:
        return np.zeros((0, network.layout.width)), np.zeros(0, np.int64)
    mixture = memory.mixture
    labels = np.repeat(mixture.labels, mixture.counts)
    is_gone = labels != NO_CLASS
    for split in data.whole_sources:
        if mixture.content_ids is None:
            # Both that memory and a sample are the first videos by hash, so the sample has those that are still there.
            is_gone &= ~is_among(mixture.stand_ins, sample_features(network, split, data))
        else:
            is_gone &= ~np.isin(mixture.content_ids, content_ids_of([split]))
    return mixture.stand_ins[is_gone], labels[is_gone]


def is_among(remembered: Array, current: Array) -> Mask:
    """Return which `remembered` rows of features are of a video in `current`, on any device and in any precision."""
    remembered = _unit_rows(remembered)
    current = _unit_rows(current)
    nearest_other = (remembered @ remembered.T - np.eye(len(remembered))).max(1, initial=0)
    threshold = (1 - _SAME_DISTANCE_RATIO * (1 - nearest_other)).clip(_MIN_SAME_COSINE, _ALWAYS_SAME_COSINE)
    return np.asarray((remembered @ current.T >= threshold[:, None]).any(1))


def _unit_rows(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12))


def _sum_split(
    network: VdaNetwork, split: Split, total_counts: Array, sample_size: int, data: TrainingData
) -> SourceSums:
    """Return one source's sums. `total_counts` [K] has the videos of each class in all sources together."""
    context = data.context
    width = network.layout.width
    is_sampled = _sample_by_class(split, sample_size, data.classes)
    divisors = torch.from_numpy(total_counts).to(context.device)
    sums = divisors.new_zeros(data.classes, width)
    products = divisors.new_zeros(width, width)
    sample_batches = []
    label_batches = []
    for videos in data.one_pass(split):
        assert isinstance(videos, LabelledVideos)
        features = network.features(videos)
        rows = features.double() * videos.valid[:, None]
        sums.index_add_(0, videos.labels, rows)
        products.addmm_(rows.T, rows / divisors[videos.labels, None])
        in_sample = torch.from_numpy(is_sampled[videos.rows]) & (videos.valid.cpu() > 0)
        sample_batches.append(features.cpu()[in_sample])
        label_batches.append(videos.labels.cpu()[in_sample])
    return SourceSums(
        counts=np.bincount(labels_of([split]), minlength=data.classes).astype(np.float64),
        sums=context.sum(sums).cpu().numpy(),
        products=context.sum(products).cpu().numpy(),
        sample=torch.cat(context.gather(torch.cat(sample_batches))).double().numpy(),
        labels=torch.cat(context.gather(torch.cat(label_batches))).numpy(),
    )


def _sample_by_class(split: Split, size: int, classes: int) -> Mask:
    """Return which rows of the dataset are in a sample of about `size` videos that has some of every class."""
    assert split.labels is not None
    per_class = None if len(split.rows) <= size else max(size // classes, 2)
    is_sampled = np.zeros(len(split.labels), bool)
    for places in split.places_by_class:
        is_sampled[split.rows[places[:per_class]]] = True
    return is_sampled
