"""Loss terms that several methods share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.data.batch import Batch, LabelledVideos
from vda_dist.methods.base import Outcome, accuracy


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the losses [B, ...] of `logits` [B, ..., classes]. `labels` [B] are repeated along the middle."""
    middle_dimensions = [1] * (logits.dim() - 1 - labels.dim())
    labels = labels.view(*labels.shape, *middle_dimensions).expand(logits.shape[:-1])
    return F.cross_entropy(logits.float().movedim(-1, 1), labels, reduction="none", label_smoothing=smoothing)


def classification_loss(logits: Tensor, videos: LabelledVideos, smoothing: float = 0.0) -> Tensor:
    """Return this rank's part of the batch's mean cross-entropy."""
    return videos.mean(cross_entropy(logits, videos.labels, smoothing))


def supervised(logits: Tensor, videos: LabelledVideos, smoothing: float = 0.0) -> Outcome:
    """Return the loss "classification" and the measure "source_accuracy" of the source's logits."""
    loss = classification_loss(logits, videos, smoothing)
    return Outcome({"classification": loss}, {"source_accuracy": accuracy(logits, videos)})


def ramp(progress: float) -> float:
    """Return the scale of the reversed gradient in Ganin et al. (2016), which rises from 0 to nearly 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy in nats of the softmax over the last dimension."""
    log_probabilities = logits.float().log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def domain_loss(logits: Tensor, batch: Batch, smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the accuracy of domain logits [2 B, ..., 2].

    The source's videos come first, and are class 0. The target's are class 1.
    """
    domains = torch.arange(len(logits), device=logits.device) // (len(logits) // 2)
    correct = logits.argmax(-1).view(len(logits), -1) == domains[:, None]
    return batch.mean(cross_entropy(logits, domains, smoothing)), batch.mean(correct)


def adda_losses(
    discriminator: nn.Module, source: Tensor, target: Tensor, batch: Batch, smoothing: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the discriminator's loss and the target's inverted-label loss (Tzeng et al., 2017), and the accuracy.

    Each loss reaches only its own parameters, so that one backward pass can serve both.
    """
    mean_loss, accuracy = domain_loss(discriminator(torch.cat([source, target]).detach()), batch, smoothing)
    with _frozen(discriminator):
        source_log_probability = discriminator(target).float().log_softmax(-1)[..., 0]
    # `mean_loss` is the mean over both domains, and ADDA adds their losses.
    return 2 * mean_loss, batch.target.mean(-source_log_probability), accuracy


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)
