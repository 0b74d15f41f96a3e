"""Attention layers. None has a key bias: its gradient is only rounding noise, which AdamW amplifies."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` [..., n, D] where `mask` [..., n] is true, and zeros where it never is."""
    weights = mask.to(values.dtype)
    return (weights[..., None, :] @ values).squeeze(-2) / weights.sum(-1, keepdim=True).clamp_min(1)


class PooledSelfAttention(nn.Module):
    """Self-attention among the cells [..., n, D] that a mask selects, and then their mean [..., D].

    The result is zeros if the mask selects no cell. The attention weights are averaged first, which gives the same
    result with only one product by the cells. The value projection is left to the linear layer that follows.
    """

    def __init__(self, width: int, key_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, key_width)
        self.key = nn.Linear(width, key_width, bias=False)

    def forward(self, cells: Tensor, mask: Tensor) -> Tensor:
        scores = self.query(cells) @ self.key(cells).mT * self.key.out_features**-0.5
        # The floor is finite, as a row of minus infinity would make a clip with no cell NaN.
        weights = scores.masked_fill(~mask[..., None, :], torch.finfo(scores.dtype).min).softmax(-1)
        pooled: Tensor = (masked_mean(weights, mask)[..., None, :] @ cells).squeeze(-2)
        return pooled


class AttentionBlock(nn.Module):
    """Compute LayerNorm(queries + multi-head attention to `memory`). A memory [1, n, D] serves the whole batch."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor, memory: Tensor) -> Tensor:
        query, key, value = (
            tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2).expand(queries.shape[0], -1, -1, -1)
            for tokens in (self.query(queries), self.key(memory), self.value(memory))
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        result: Tensor = self.norm(queries + self.output(attended))
        return result


class FeedForwardBlock(nn.Module):
    """Compute LayerNorm(tokens + a two-layer network on each token)."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        result: Tensor = self.norm(tokens + self.layers(tokens))
        return result
