"""Layers that make a backbone of an image model: it runs on each frame, and a clip's map is the mean of its frames'."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class ClipsToFrames(nn.Module):
    """Turn clips [N, frames, 3, H, W] into images [N x frames, 3, H, W]."""

    def forward(self, clips: Tensor) -> Tensor:
        return clips.flatten(0, 1).contiguous(memory_format=torch.channels_last)


class ImageFeatures(nn.Module):
    """An image model without its classifier. The model has timm's method `forward_features`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, frames: Tensor) -> Tensor:
        features: Tensor = self.model.forward_features(frames)
        return features


class FramesToClipMaps(nn.Module):
    """Turn a model's output for each frame, which is a map or tokens, into a map for each clip, [N, D, h, w]."""

    def __init__(self, width: int, frames: int, channels_last: bool = False) -> None:
        super().__init__()
        self.width = width
        self.frames = frames
        self.channels_last = channels_last

    def forward(self, features: Tensor) -> Tensor:
        if features.dim() == 3:  # Class and register tokens come before the square of patches.
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].unflatten(1, (side, side)).movedim(-1, 1)
        elif self.channels_last or features.shape[1] != self.width == features.shape[-1]:
            features = features.movedim(-1, 1)
        return features.unflatten(0, (-1, self.frames)).mean(1)


def split_transformer(model: Any) -> list[tuple[str, nn.Module]]:
    """Take a vision transformer apart into the named layers "stem", "block1" and onward, and "norm"."""
    blocks = [(f"block{number}", block) for number, block in enumerate(model.blocks, start=1)]
    final_norm = model.norm
    # What is left of the model only embeds the patches.
    model.blocks = nn.Sequential()
    model.norm = nn.Identity()
    return [("stem", ImageFeatures(model)), *blocks, ("norm", final_norm)]
