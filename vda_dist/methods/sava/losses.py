"""The paper's losses, on clip features [B, N, D]."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.core.distributed import to_device
from vda_dist.data.batch import LabelledVideos, Videos
from vda_dist.methods.losses import cross_entropy
from vda_dist.models.layers.clip_order import shuffle_clips

_ORDER_DRAWS = 32  # How many sets of a video's clips its order accuracy is measured on


def clip_order_loss(
    order_network: nn.Module, clips: Tensor, videos: Videos, count: int, only_apart: bool = False
) -> tuple[Tensor, Tensor]:
    """Return L_COP of equation 4 on `count` of each video's clips, and the accuracy of the predicted orders.

    A video with fewer frames than clips has clips that start together. It has no order, and adds nothing.
    With `only_apart`, neither does a view whose clips could be ordered by matching the pixels that they share.
    """
    keys = videos.uniform("order clips", clips.shape[1])
    draw = videos.uniform("order", 1)[:, 0]
    shown, labels = shuffle_clips(keys, draw, count)
    logits = order_network(clips.take_along_dim(shown[..., None], 1))
    has_order = (np.diff(videos.views.frames[..., 0]) > 0).all(1)
    if only_apart:
        has_order = has_order & ~videos.views.clips_share_pixels()
    usable = to_device(np.asarray(has_order), clips.device)
    correct = logits.argmax(-1) == labels
    return videos.mean(cross_entropy(logits, labels) * usable), videos.mean(correct & usable)


def order_accuracy(order_network: nn.Module, clips: Tensor, videos: Videos, count: int, margin: int) -> Tensor:
    """Return this rank's part of the share of orders that are predicted rightly, over many sets of `count` clips.

    A set counts only if over `margin` frames lie from each clip's last frame to the next one's first, so that no pixels
    can be matched. A video that is too short for any such set counts as wrong.
    """
    keys = videos.uniform("measured clips", _ORDER_DRAWS * clips.shape[1]).view(-1, clips.shape[1])
    shown, labels = shuffle_clips(keys, videos.uniform("measured order", _ORDER_DRAWS).flatten(), count)
    shown = shown.view(len(clips), _ORDER_DRAWS, count)
    logits = order_network(clips[:, None].take_along_dim(shown[..., None], 2).flatten(0, 1))
    is_correct = (logits.argmax(-1) == labels).view(len(clips), _ORDER_DRAWS)

    frames = to_device(videos.views.frames, clips.device)
    frames = frames[:, None].take_along_dim(shown.sort(-1).values[..., None], 2)  # [B, draws, count, frames]
    is_apart = (frames[:, :, 1:, 0] - frames[:, :, :-1, -1] > margin).all(-1)
    return videos.mean((is_correct & is_apart).sum(1) / is_apart.sum(1).clamp_min(1))


def importance_labels(clip_logits: Tensor, videos: LabelledVideos, confidence: float) -> Tensor:
    """Return the labels [B, N] of section 3.3: true where the clip classifier is right and surer than `confidence`."""
    confidences, predictions = clip_logits.softmax(-1).max(-1)
    return (predictions == videos.labels[:, None]) & (confidences > confidence)


def importance_targets(important: Tensor, smoothing: float) -> Tensor:
    """Return the smoothed targets for labels of 0 and 1, or the mean target for a share of important clips.

    With hard labels, the logits of a video whose clips all have one label would grow without end. A GRU starts from a
    zero state and can move further with each clip, so the softmax would rank the clips by their place in the video.
    """
    return smoothing + (1 - 2 * smoothing) * important.float()


def attention_loss(logits: Tensor, important: Tensor, videos: Videos, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the binary cross-entropy against the smoothed labels, and the attention accuracy of table 3."""
    targets = importance_targets(important, smoothing)
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")
    return videos.mean(losses), videos.mean((logits > 0) == important)
