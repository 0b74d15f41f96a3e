"""The clip order network of Xu et al. (CVPR 2019), and the shuffling that it learns to undo."""

import math
from functools import cache
from itertools import combinations, permutations

import torch
from torch import Tensor, nn


class ClipOrderNetwork(nn.Module):
    """Turn shuffled clip features [B, M, D] into logits over the M! orders. All pairs of clips share one layer."""

    def __init__(self, width: int, clips: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.pairs = list(combinations(range(clips), 2))
        self.pair_layer = nn.Sequential(nn.Linear(2 * width, hidden), nn.ReLU(), nn.Dropout(dropout))
        self.classifier = nn.Linear(len(self.pairs) * hidden, math.factorial(clips))

    def forward(self, shuffled: Tensor) -> Tensor:
        pairs = torch.stack([torch.cat([shuffled[:, i], shuffled[:, j]], -1) for i, j in self.pairs], 1)
        logits: Tensor = self.classifier(self.pair_layer(pairs).flatten(1))
        return logits


def shuffle_clips(keys: Tensor, draw: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Choose and shuffle `count` of each video's N clips. Return their indices [B, count] and the order's label [B].

    `keys` [B, N] and `draw` [B] are uniform random numbers. Orders are numbered lexicographically: with
    three clips, label 0 shows (first, second, third) and label 3 shows (second, third, first).
    """
    orders = _orders(count, keys.device)
    labels = (draw * len(orders)).long()
    in_time_order = keys.topk(count, dim=1).indices.sort(1).values
    return in_time_order.gather(1, orders[labels]), labels


@cache  # A copy to the GPU in every step would make the host wait.
def _orders(count: int, device: torch.device) -> Tensor:
    return torch.tensor(list(permutations(range(count))), device=device)
