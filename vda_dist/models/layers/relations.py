"""Multi-scale temporal relations (Zhou et al., ECCV 2018)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

_MAX_TUPLES = 3


class TemporalRelations(nn.Module):
    """Turn clip features [B, M, D] into relations [B, M - 1, outputs]. Row i relates i + 2 clips in time order.

    A scale sums up to three tuples of clips. They are random in training; in evaluation they are the first
    clips, evenly spread clips and the last clips.
    """

    def __init__(self, width: int, outputs: int, clips: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(nn.Linear(size * width, outputs) for size in range(2, clips + 1))

    def forward(self, clips: Tensor, uniform: Callable[[str, int], Tensor]) -> Tensor:
        """`uniform(purpose, n)` gives [B, n] random numbers."""
        videos = torch.arange(clips.shape[0], device=clips.device)[:, None, None]
        count = clips.shape[1]
        relations = []
        for size, layer in enumerate(self.scales, start=2):
            tuples = min(_MAX_TUPLES, math.comb(count, size))
            if self.training:
                keys = uniform(f"relations of {size}", tuples * count).view(-1, tuples, count)
                chosen = keys.topk(size).indices.sort().values
            else:
                spans = [(0, size - 1), (0, count - 1), (count - size, count - 1)][:tuples]
                positions = torch.stack([torch.linspace(*span, size, device=clips.device) for span in spans])
                chosen = positions.round().long()
            relations.append(layer(clips[videos, chosen].flatten(2)).relu().sum(1))
        return torch.stack(relations, 1)
