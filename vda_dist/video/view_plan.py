"""Choosing the frames, the crop and the flip of each video, as a pure function of its seed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vda_dist.config.schema import Sampling
from vda_dist.core.seeds import Seeds, uniform
from vda_dist.video.views import Rows, Views


@dataclass(frozen=True)
class PairSampling(Sampling):
    """A sampling that takes two frames, `gap` apart, in place of each one. Optical flow is estimated between them."""

    gap: int = 1


def plan_views(
    frame_counts: ArrayLike, aspects: ArrayLike, sampling: Sampling, seeds: Seeds | None, crop_apart: bool = False
) -> Views:
    """Plan a random view of each video from its seed.

    Without `seeds`, the view has the middle of each segment and the largest central box. With `crop_apart`, each clip
    of a random view is cropped separately.
    """
    counts = np.asarray(frame_counts, np.int64)[:, None]
    aspect = np.asarray(aspects, np.float64)
    crops = sampling.clips if crop_apart and seeds is not None else 1
    if seeds is None:
        time_offsets = np.full((len(counts), sampling.clips), 0.5)
        crop_offsets = np.full((len(counts), 2), 0.5)
        scale = np.ones((len(counts), 1))
        flips = np.zeros(len(counts), bool)
    else:
        time_offsets = uniform(seeds, "frames", sampling.clips)
        crop_offsets = uniform(seeds, "crop", 2 * crops)
        scale = 1 - (1 - sampling.min_crop) * uniform(seeds, "scale", crops)
        flips = (uniform(seeds, "flip", 1)[:, 0] < 0.5) & sampling.flip
    # The largest crop's width and height, as fractions of the frame's
    largest = np.minimum(1, np.stack([1 / aspect, aspect], axis=1)) if sampling.fit == "crop" else np.ones((1, 2))
    extent = scale[..., None] * largest[:, None]
    corner = crop_offsets.reshape(-1, crops, 2) * (1 - extent)
    boxes = np.concatenate([corner, corner + extent], 2)
    frames = _frame_numbers(counts, time_offsets, sampling)
    if isinstance(sampling, PairSampling):
        pairs = pairs_around(frames, counts[..., None], sampling.gap)
        frames = pairs.reshape(len(counts), sampling.clips, 2 * sampling.frames)
    return Views(frames, boxes if crops > 1 else boxes[:, 0], flips)


def _frame_numbers(counts: Rows, time_offsets: NDArray[np.float64], sampling: Sampling) -> Rows:
    """Return the frame numbers of each clip, [B, clips, frames].

    In a short video the stride shrinks first, and then the last frame is repeated, so that the clips still start apart.
    """
    clips = sampling.clips
    gaps = sampling.frames - 1
    stride = np.clip((counts - clips) // max(gaps, 1), 1, sampling.stride)
    reach = gaps * stride  # From a clip's first frame to its last
    is_apart = sampling.apart & (counts // clips > reach)
    start_range = np.where(is_apart, counts, np.maximum(counts - reach, np.minimum(counts, clips)))
    edges = np.arange(clips + 1) * start_range // clips
    slack = np.diff(edges) - is_apart * reach  # How far a clip's start can move within its segment
    starts = edges[:, :-1] + (time_offsets * slack).astype(np.int64)
    numbers = starts[..., None] + np.arange(sampling.frames) * stride[..., None]
    return np.minimum(numbers, counts[..., None] - 1)


def pairs_around(frames: Rows, counts: Rows | int, gap: int) -> Rows:
    """Return, for each frame, the two frames [..., 2] whose flow represents it. They flank it if the video allows."""
    first = np.maximum(np.minimum(frames - gap // 2, counts - 1 - gap), 0)
    return np.stack([first, np.minimum(first + gap, counts - 1)], -1)
