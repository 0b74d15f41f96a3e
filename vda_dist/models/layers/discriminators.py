"""Domain discriminators behind gradient reversal."""

import torch
from torch import Tensor, nn

from vda_dist.models.layers.basic import mlp, reverse_gradient


class Discriminator(nn.Module):
    """Turn features [..., width] into domain logits [..., 2].

    The discriminator learns to lower the domain loss. The features learn to raise it, as their gradient is reversed.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = mlp(width, hidden, 2)

    def forward(self, features: Tensor, reversal: float) -> Tensor:
        logits: Tensor = self.layers(reverse_gradient(features, reversal))
        return logits


class Discriminators(nn.Module):
    """One discriminator for each of the `count` rows of features [B, count, width]. The logits are [B, count, 2]."""

    def __init__(self, count: int, width: int, hidden: int) -> None:
        super().__init__()
        # Stored models hold this name.
        self.each = nn.ModuleList(Discriminator(width, hidden) for _ in range(count))

    def forward(self, features: Tensor, reversal: float) -> Tensor:
        rows = zip(self.each, features.unbind(1), strict=True)
        return torch.stack([discriminator(row, reversal) for discriminator, row in rows], 1)
