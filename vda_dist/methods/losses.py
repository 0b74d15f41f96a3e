"""Loss terms that several methods share."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from vda_dist.data.batch import Batch, LabelledVideos
from vda_dist.models.layers import reverse_gradient


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One value for each of `logits` [B, ..., classes]. `labels` [B] is spread over the middle dimensions."""
    labels = labels.view(*labels.shape, *[1] * (logits.dim() - 1 - labels.dim())).expand(logits.shape[:-1])
    return F.cross_entropy(logits.float().movedim(-1, 1), labels, reduction="none")


def classification_loss(logits: Tensor, videos: LabelledVideos) -> Tensor:
    return videos.mean(cross_entropy(logits, videos.labels))


def ramp(progress: float) -> float:
    """The schedule of Ganin et al. (2016) for the reversed gradient, from 0 to nearly 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def domain_loss(source_logits: Tensor, target_logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Cross-entropy and accuracy of logits [B, ..., 2] over both domains; the source is class 0."""
    loss = accuracy = source_logits.new_zeros((), dtype=torch.float32)
    for domain, (logits, videos) in enumerate([(source_logits, batch.source), (target_logits, batch.target)]):
        loss = loss + videos.mean(-logits.float().log_softmax(-1)[..., domain]) / 2
        accuracy = accuracy + videos.mean(logits.argmax(-1) == domain) / 2
    return loss, accuracy


def adversarial_loss(
    discriminator: Callable[[Tensor], Tensor], source: Tensor, target: Tensor, batch: Batch, scale: float
) -> tuple[Tensor, Tensor]:
    """`domain_loss` of features behind gradient reversal: the discriminator lowers it, the features raise it."""
    source_logits, target_logits = discriminator(reverse_gradient(torch.cat([source, target]), scale)).chunk(
        2
    )
    return domain_loss(source_logits, target_logits, batch)
