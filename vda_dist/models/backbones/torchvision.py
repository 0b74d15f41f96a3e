"""torchvision's video models: the 3D ResNets, and MViT v1 and v2."""

from typing import Any

from torch import Tensor, nn
from torchvision import models

from vda_dist.config.schema import Sampling
from vda_dist.core.errors import UserError
from vda_dist.models.backbone import Backbone, Layers
from vda_dist.models.layers.basic import ChannelsFirst, MeanOverTime, TokensToMaps
from vda_dist.models.weights import download_from_torchvision, load_strictly, read_weights

_RESNETS = ("r3d_18", "mc3_18", "r2plus1d_18")
_MVITS = ("mvit_v1_b", "mvit_v2_s")
Grid = tuple[int, int, int]  # The number of tokens in time, height and width


def build(architecture: str, sampling: Sampling, weights: str | None) -> Backbone:
    if architecture not in _RESNETS + _MVITS:
        raise UserError(f"Unknown backbone.architecture '{architecture}'. Choose from: {', '.join(_RESNETS + _MVITS)}.")
    if architecture in _MVITS and (sampling.frames, sampling.size) != (16, 224):
        raise UserError(f"backbone={architecture} needs sampling.frames=16 and sampling.size=224.")
    model = models.get_model(architecture)
    published = models.get_model_weights(architecture).DEFAULT
    model.fc = model.head = None  # This drops the Kinetics classifier, under either family's name for it.
    if weights:
        state = download_from_torchvision(published.url) if weights == "pretrained" else read_weights(weights)
        load_strictly(model, state, weights, unused=("fc.", "head."))
    layers = _mvit_layers(model) if architecture in _MVITS else _resnet_layers(model)
    scaling = published.transforms()
    return Backbone([("input", ChannelsFirst()), *layers], tuple(scaling.mean), tuple(scaling.std))


def _resnet_layers(model: Any) -> Layers:
    names = ("stem", "layer1", "layer2", "layer3", "layer4")
    return [*((name, getattr(model, name)) for name in names), ("output", MeanOverTime())]


def _mvit_layers(model: Any) -> Layers:
    grid: Grid = (model.pos_encoding.temporal_size, *model.pos_encoding.spatial_size)
    layers: Layers = [("stem", _MvitStem(model))]
    for number, block in enumerate(model.blocks, start=1):
        layers.append((f"block{number}", _MvitBlock(block, grid)))
        if block.attn.pool_k:  # A bias on the keys gets only rounding noise, which AdamW amplifies.
            block.attn.pool_k.norm_act[0].bias.requires_grad_(False)
        if block.attn.pool_q:
            strides = block.attn.pool_q.pool.stride
            grid = (grid[0] // strides[0], grid[1] // strides[1], grid[2] // strides[2])
    return [*layers, ("norm", model.norm), ("output", TokensToMaps(grid))]


class _MvitStem(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.conv_proj = model.conv_proj
        self.pos_encoding = model.pos_encoding

    def forward(self, clips: Tensor) -> Tensor:
        tokens: Tensor = self.pos_encoding(self.conv_proj(clips).flatten(2).transpose(1, 2))
        return tokens


class _MvitBlock(nn.Module):
    """A block that knows its tokens' grid, so that tokens alone pass from layer to layer."""

    def __init__(self, block: nn.Module, grid: Grid) -> None:
        super().__init__()
        self.block = block
        self.grid = grid

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.block(tokens, self.grid)[0]
        return output
