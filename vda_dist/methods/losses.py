"""Loss terms that several methods share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vda_dist.data.batch import Batch, LabelledVideos


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One value for each of `logits` [B, ..., classes]. `labels` [B] is spread over the middle dimensions."""
    labels = labels.view(*labels.shape, *[1] * (logits.dim() - 1 - labels.dim())).expand(logits.shape[:-1])
    return F.cross_entropy(logits.float().movedim(-1, 1), labels, reduction="none")


def classification_loss(logits: Tensor, videos: LabelledVideos) -> Tensor:
    return videos.mean(cross_entropy(logits, videos.labels))


def ramp(progress: float) -> float:
    """The schedule of Ganin et al. (2016) for the reversed gradient, from 0 to nearly 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def domain_loss(
    source_logits: Tensor, target_logits: Tensor, batch: Batch, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Cross-entropy and accuracy of logits [B, ..., 2] over both domains. The source is class 0."""
    loss = accuracy = source_logits.new_zeros((), dtype=torch.float32)
    for domain, (logits, videos) in enumerate([(source_logits, batch.source), (target_logits, batch.target)]):
        surprise = -logits.float().log_softmax(-1)
        loss = loss + videos.mean((1 - smoothing) * surprise[..., domain] + smoothing * surprise.mean(-1)) / 2
        accuracy = accuracy + videos.mean(logits.argmax(-1) == domain) / 2
    return loss, accuracy
