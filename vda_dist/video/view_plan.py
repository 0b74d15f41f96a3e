"""Choosing the frames, the crop and the flip of each video, as a pure function of its seed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vda_dist.config.schema import Sampling
from vda_dist.core.seeds import Seeds, uniform
from vda_dist.video.views import Rows, Views


@dataclass(frozen=True)
class PairSampling(Sampling):
    """In place of each frame it takes two, `gap` apart, between which optical flow is estimated."""

    gap: int = 1


def plan_views(
    frame_counts: ArrayLike, aspects: ArrayLike, sampling: Sampling, seeds: Seeds | None, crop_apart: bool = False
) -> Views:
    """Random views from `seeds`; without them, the middle of each segment and the largest central box.

    With `crop_apart`, each clip of a random view has a box of its own.
    """
    counts, aspect = np.asarray(frame_counts, np.int64)[:, None], np.asarray(aspects, np.float64)
    crops = sampling.clips if crop_apart and seeds is not None else 1
    if seeds is None:
        when, where = np.full((len(counts), sampling.clips), 0.5), np.full((len(counts), 2), 0.5)
        scale, flips = np.ones((len(counts), 1)), np.zeros(len(counts), bool)
    else:
        when, where = uniform(seeds, "frames", sampling.clips), uniform(seeds, "crop", 2 * crops)
        scale = 1 - (1 - sampling.min_crop) * uniform(seeds, "scale", crops)
        flips = (uniform(seeds, "flip", 1)[:, 0] < 0.5) & sampling.flip
    largest = np.minimum(1, np.stack([1 / aspect, aspect], axis=1)) if sampling.fit == "crop" else np.ones((1, 2))
    extent = scale[..., None] * largest[:, None]
    corner = where.reshape(-1, crops, 2) * (1 - extent)
    boxes, frames = np.concatenate([corner, corner + extent], 2), _frames(counts, when, sampling)
    if isinstance(sampling, PairSampling):
        frames = pairs_around(frames, counts[..., None], sampling.gap).reshape(
            len(counts), sampling.clips, 2 * sampling.frames
        )
    return Views(frames, boxes if crops > 1 else boxes[:, 0], flips)


def _frames(counts: Rows, when: NDArray[np.float64], sampling: Sampling) -> Rows:
    """Each clip's frame numbers. A short video gives up stride and then repeats its end, so clips start apart."""
    clips, gaps = sampling.clips, sampling.frames - 1
    stride = np.clip((counts - clips) // max(gaps, 1), 1, sampling.stride)
    reach = gaps * stride  # From a clip's first frame to its last
    is_apart = sampling.apart & (counts // clips > reach)
    room = np.where(is_apart, counts, np.maximum(counts - reach, np.minimum(counts, clips)))
    edges = np.arange(clips + 1) * room // clips
    starts = edges[:, :-1] + (when * (np.diff(edges) - is_apart * reach)).astype(np.int64)
    return np.minimum(starts[..., None] + np.arange(sampling.frames) * stride[..., None], counts[..., None] - 1)


def pairs_around(frames: Rows, counts: Rows | int, gap: int) -> Rows:
    """For each frame, the two [..., 2] whose flow stands for it. They lie on either side, if the video allows."""
    first = np.maximum(np.minimum(frames - gap // 2, counts - 1 - gap), 0)
    return np.stack([first, np.minimum(first + gap, counts - 1)], -1)
