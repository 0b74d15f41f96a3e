"""Layers that several backbones or methods share."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class ChannelsFirst(nn.Module):
    """Turn clips [N, frames, 3, H, W] into the [N, 3, frames, H, W] of 3D convolutions."""

    def forward(self, clips: Tensor) -> Tensor:
        return clips.transpose(1, 2)


class MeanOverTime(nn.Module):
    """Turn maps [N, D, time, h, w] into [N, D, h, w]."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean(2)


class TokensToMaps(nn.Module):
    """Turn tokens that end with a `grid` of time, height and width into maps [N, D, h, w], averaged over time."""

    def __init__(self, grid: tuple[int, int, int]) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, -math.prod(self.grid) :].unflatten(1, self.grid).mean(1).movedim(-1, 1)


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, scale: float) -> Tensor:
        context.scale = scale
        return features.view_as(features)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -context.scale * gradient, None


def reverse_gradient(features: Tensor, scale: float) -> Tensor:
    """Return `features` unchanged, and multiply the gradient that passes back through them by `-scale`."""
    reversed_features: Tensor = _ReverseGradient.apply(features, scale)
    return reversed_features


def mlp(*widths: int) -> nn.Sequential:
    """Return linear layers between the `widths`, with a ReLU between each two."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Shared(nn.Module):
    """A frozen module that many networks use. It follows them to a device, but is in none of their checkpoints."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._held = (module,)  # In a tuple, torch does not take it for a part of this module.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Shared":
        self._held[0]._apply(fn)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        output: Tensor = self._held[0](inputs)
        return output
