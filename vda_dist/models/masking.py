"""Hiding a random part of each video from the backbone's layers that learn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Step = Callable[[Tensor], Tensor]
_GRID = 7  # Pixels and maps are hidden in this many squares a side.


@dataclass(frozen=True)
class Masking:
    """A random mask that hides `ratio` of each video. `uniform(purpose, n)` gives [videos, n] random numbers."""

    ratio: float
    videos: int
    uniform: Callable[[str, int], Tensor]

    def around(self, steps: list[Step], names: Sequence[str], prefix_tokens: int | None) -> list[Step]:
        """Return a backbone's `steps`, whose layers have these `names`, with the masking added.

        A plain transformer's blocks get only the visible patches, which saves their time. Other backbones get zeros.
        """
        blocks = [index for index, name in enumerate(names) if name.startswith("block")]
        if prefix_tokens is None or not blocks:
            return [self.blanked, *steps]
        first = blocks[0]
        stop = blocks[-1] + 1

        def on_visible_patches(tokens: Tensor) -> Tensor:
            prefix = tokens[:, :prefix_tokens]
            patches = tokens[:, prefix_tokens:]
            visible = self._visible(*patches.shape[:2])
            tokens = torch.cat([prefix, patches.take_along_dim(visible[..., None], 1)], 1)
            for step in steps[first:stop]:
                tokens = step(tokens)
            # The layers after them expect a whole grid, so the visible patches are repeated to fill it.
            repeats = torch.arange(patches.shape[1], device=tokens.device) % visible.shape[1]
            return torch.cat([tokens[:, :prefix_tokens], tokens[:, prefix_tokens:][:, repeats]], 1)

        return [*steps[:first], on_visible_patches, *steps[stop:]]

    def blanked(self, inputs: Tensor) -> Tensor:
        """Return tokens [N, n, D], or pixels or maps [N, ..., H, W], with zeros in the hidden places."""
        size = inputs.shape[-2:]
        grid = (inputs.shape[1], 1) if inputs.dim() == 3 else tuple(min(side, _GRID) for side in size)
        count = math.prod(grid)
        visible = self._visible(len(inputs), count)
        mask = inputs.new_zeros(len(inputs), count).scatter(1, visible, 1).view(-1, *grid)
        if inputs.dim() > 3:
            middle_dimensions = [1] * (inputs.dim() - 3)
            mask = F.interpolate(mask[:, None], size).view(-1, *middle_dimensions, *size)
        return inputs * mask

    def _visible(self, rows: int, count: int) -> Tensor:
        """Return which of its `count` places each of `rows` frames or clips keeps, as sorted indices [rows, kept]."""
        keys = self.uniform("mask", rows // self.videos * count).view(rows, count)
        kept = max(round(count * (1 - self.ratio)), 1)
        return keys.topk(kept).indices.sort().values
