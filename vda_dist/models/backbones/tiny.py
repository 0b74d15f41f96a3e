"""A small 3D network that learns from scratch in a minute on a CPU."""

import torch
from torch import Tensor, nn

from vda_dist.config.schema import Sampling
from vda_dist.models.backbone import Backbone, Layers
from vda_dist.models.layers.basic import MeanOverTime
from vda_dist.models.weights import load_strictly, read_weights


class _WithMotion(nn.Module):
    """Turn clips [N, frames, 3, H, W] into [N, 6, frames, H, W]: each frame and its difference from the clip's mean."""

    def forward(self, clips: Tensor) -> Tensor:
        motion = 3 * (clips - clips.mean(1, keepdim=True))
        return torch.cat([clips, motion], 2).transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(inputs, outputs, 3, (time_stride, 2, 2), padding=1, bias=False)
        self.norm = nn.GroupNorm(4, outputs)

    def forward(self, clips: Tensor) -> Tensor:
        normalised: Tensor = self.norm(self.conv(clips))
        return normalised.relu()


def build(architecture: str, sampling: Sampling, weights: str | None) -> Backbone:
    blocks = {"block1": _Block(6, 16, 1), "block2": _Block(16, 32, 2), "block3": _Block(32, 64, 2)}
    if weights:
        load_strictly(nn.ModuleDict(blocks), read_weights(weights), weights)
    layers: Layers = [("input", _WithMotion()), *blocks.items(), ("output", MeanOverTime())]
    return Backbone(layers, mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
