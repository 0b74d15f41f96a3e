"""A backbone as a list of named layers, which can be cut into a frozen part and a part that learns.

The first layer takes clips [N, frames, 3, H, W] and the last gives one feature map a clip, [N, D, h, w].
In between, the first dimension may count frames instead of clips, but always runs video by video.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from vda_dist.core.errors import UserError
from vda_dist.models.cpu_kernels import CpuKernels
from vda_dist.models.masking import Masking, Step
from vda_dist.models.precision import Precision, computing_in, is_large, is_native

Layers = list[tuple[str, nn.Module]]


@dataclass(frozen=True)
class TextSide:
    """What a video-text model adds to its backbone: a space in which videos and sentences can be compared."""

    head: nn.Module  # From the mean of each clip's map, [B, clips, D], to the video's embedding, [B, width]
    width: int
    encode: Callable[[Sequence[str]], Tensor] | None  # Sentences to [n, width]. None if it cannot read any.


@dataclass(frozen=True)
class Backbone:
    """`mean` and `std` normalise pixels that run from 0 to 1."""

    layers: Layers
    mean: tuple[float, ...]
    std: tuple[float, ...]
    text: TextSide | None = None
    map_shape: tuple[int, int, int] | None = None  # D, h and w. Without it, a trial pass finds them.
    prefix_tokens: int | None = None  # If its layers `blockN` take any number of patches: the tokens before those
    # If every cell of its maps holds the class token: layers that take the place of its own of these names, without it
    local_layers: Mapping[str, nn.Module] = field(default_factory=dict)

    def cut(self, frozen: bool | str) -> tuple[Layers, Layers]:
        """The frozen layers and the rest. A name freezes up to and including that layer."""
        names = [name for name, _ in self.layers]
        weighted = [name for name, layer in self.layers if any(True for _ in layer.parameters())]
        if isinstance(frozen, str) and frozen not in weighted:
            raise UserError(
                f"backbone.frozen={frozen} is not a layer of this backbone. "
                f"Use true, false or one of: {', '.join(weighted)}."
            )
        if frozen is True or frozen == weighted[-1]:
            return self.layers, []
        count = names.index(frozen) + 1 if isinstance(frozen, str) else 0
        return self.layers[:count], self.layers[count:]


class _Part(nn.Module):
    """Always in evaluation mode: batch statistics would differ between ranks and mix the domains."""

    is_constant_in_a_stage = True  # Of its buffers

    def __init__(self, layers: Layers) -> None:
        super().__init__()
        self.layers = nn.Sequential(OrderedDict(layers))
        self.eval()

    def train(self, mode: bool = True) -> "_Part":
        return super().train(False)


class FrozenPart(_Part):
    """Clips [B, clips, frames, 3, H, W] to what the feature cache stores, [B, K, ...].

    Whole maps are stored in half precision; `pooled` maps are 1 x 1 and keep full precision. `precision` is that of the
    arithmetic. `kernels` are those of the same layers, for a CPU.
    """

    def __init__(
        self, layers: Layers, pooled: bool, precision: Precision = "fp32", kernels: CpuKernels | None = None
    ) -> None:
        super().__init__(layers)
        self.pooled, self.precision, self._kernels = pooled, precision, kernels
        self.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def forward(self, clips: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            features: Tensor = self.layers(clips.flatten(0, 1))
        else:
            features = self._in_its_precision(clips)
        features = features.mean((-2, -1), keepdim=True) if self.pooled else features.half()
        return features.unflatten(0, (clips.shape[0], -1))

    def _in_its_precision(self, clips: Tensor) -> Tensor:
        """Rounding depends on the size of a batch, and bf16 magnifies it. A CPU is as fast on one video at a time."""
        on_a_cpu = clips.device.type == "cpu"
        layers = self._kernels.layers(self.precision) if self._kernels and on_a_cpu else self.layers
        with computing_in(self.precision, clips.device):
            if on_a_cpu and self.precision == "bf16":
                return torch.cat([layers(video).float() for video in clips])
            return torch.as_tensor(layers(clips.flatten(0, 1))).float()


class Encoder(_Part):
    """The layers that learn, if any: inputs [B, K, ...] to feature maps [B, clips, D, h, w]."""

    precision = "fp32"  # `engine.precision`, for passes without gradients. An engine applies it to the others.
    prefix_tokens: int | None = None  # As in `Backbone`
    linear_layers: Sequence[str] = ()  # The names of those that can take adapters

    def forward(self, inputs: Tensor, masking: Masking | None = None) -> Tensor:
        maps = inputs.flatten(0, 1)
        steps: list[Step] = list(self.layers)
        if masking:
            steps = masking.around(steps, [name for name, _ in self.layers.named_children()], self.prefix_tokens)
        autocasts = self._autocasts_on(maps.device)
        with computing_in("bf16", maps.device) if autocasts else nullcontext():
            for step in steps:
                maps = step(maps)
        return (maps.float() if autocasts else maps).unflatten(0, (inputs.shape[0], -1))

    def _autocasts_on(self, device: torch.device) -> bool:
        wanted = self.precision == "bf16" or (self.precision == "auto" and device.type == "cuda")
        if not wanted or torch.is_grad_enabled():
            return False
        return is_native("bf16", device) and is_large(self.layers, device)


def weights_fingerprint(*modules: nn.Module) -> str:
    hashed = hashlib.sha256()
    for module in modules:
        for name, tensor in module.state_dict().items():
            hashed.update(name.encode())
            hashed.update(tensor.cpu().contiguous().numpy())
    return hashed.hexdigest()[:32]
