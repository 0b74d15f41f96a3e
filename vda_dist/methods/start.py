"""The baseline's logits, to which a method adds its own. With `parts.start=baseline`, a method starts as the baseline.

Shapes: B videos, D channels of the baseline's features, K classes.

The baseline is linear, so its logits are a sum of one term for each block of features. A target can weigh those terms
anew and shift their sum, and a method's alignment losses are what moves them. A shift does what centring does. A lower
weight silences a block that disagrees with the method's own features, as appearance does when the background misleads.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.methods.base import RULED_OUT, Blueprint
from vda_dist.methods.encoder import VideoEncoder
from vda_dist.methods.vda.layout import TREND
from vda_dist.methods.vda.linear_map import Array, LinearMap
from vda_dist.methods.vda.network import VdaNetwork, layout_of, video_features
from vda_dist.models.layers.basic import Shared


class _Classifiers(nn.Module):
    """A linear classifier [D + 1, K] for each domain, on features less its centre. The last row is the bias."""

    is_constant_in_a_stage = True
    centre: Tensor  # The source's, [D]
    target_centres: Tensor  # [targets, D]. Gates weigh a block's deviation from these, and so add no shift.
    deviation: Tensor  # Of the baseline's logits on the source

    def __init__(self, width: int, classes: int, domains: Sequence[Domain]) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("target_centres", torch.zeros(sum(domain.is_target for domain in domains), width))
        self.register_buffer("deviation", torch.ones(()))
        for domain in domains:
            self.register_buffer(domain.name, torch.zeros(width + 1, classes))


class Start(nn.Module):
    """The baseline as a part of a method's network. Under `parts.start=none` it is empty, and changes nothing."""

    def __init__(self, blueprint: Blueprint, encoder: VideoEncoder) -> None:
        super().__init__()
        self.is_on = blueprint.starts_from_baseline
        self.width = blueprint.classes if self.is_on else 0  # The channels that `joined` adds
        if not self.is_on:
            return
        self._blueprint = blueprint
        self.layout = layout_of(encoder, blueprint)
        self.targets = [domain for domain in blueprint.domains if domain.is_target]
        self.text_head = Shared(blueprint.text.head) if blueprint.text else None
        self.classifiers = _Classifiers(self.layout.width, blueprint.classes, blueprint.domains)
        self.log_gates = nn.Parameter(torch.zeros(len(self.targets), len(self.layout.blocks)))
        self.shifts = nn.Parameter(torch.zeros(len(self.targets), blueprint.classes))  # In deviations of the logits

    def silence(self, classifier: nn.Module) -> None:
        """Set a method's `classifier` to zero, so that the network's first answers are the baseline's."""
        if self.is_on:
            for parameter in classifier.parameters():
                nn.init.zeros_(parameter)

    def encode(self, encoder: VideoEncoder, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the encoder's maps and the start's logits [B, `width`], from one pass through the backbone."""
        stream_maps = encoder.stream_maps(videos)
        return encoder.maps(videos, stream_maps), self.logits(encoder, videos, stream_maps)

    def logits(self, encoder: VideoEncoder, videos: Videos, stream_maps: list[Tensor]) -> Tensor:
        """Return the start's logits [B, `width`], from the encoder's `stream_maps`."""
        first = stream_maps[0]
        if not self.is_on:
            return first.new_zeros(first.shape[0], 0)
        with torch.autocast(first.device.type, enabled=False):
            features = video_features(stream_maps, encoder.added_features(videos), self.text_head, TREND in self.layout)
            logits: Tensor = self(features, videos.domain)
        return logits

    def clip_features(self, encoder: VideoEncoder, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return what `encode` does, with the mean [B, clips, width] of each clip's map."""
        maps, start = self.encode(encoder, videos)
        return maps.mean((-2, -1)), start

    def added_to(self, logits: Tensor, start: Tensor, videos: Videos) -> Tensor:
        """Return a method's `logits` [B, ..., K] plus the `start`.

        The baseline is right on nearly all the videos that it was fitted to, which would leave a method nothing to
        learn. So training leaves it out for some of the source's videos.
        """
        if not self.is_on:
            return logits
        if self.training and not videos.domain.is_target:
            start = start * (videos.uniform("start", 1) >= self._blueprint.start_dropout)
        return logits + start.view(start.shape[0], *[1] * (logits.dim() - 2), -1)

    def joined(self, features: Tensor, start: Tensor) -> Tensor:
        """Return `features` [B, ..., n] with the `start` as `width` more channels. This is what a method aligns."""
        if not self.is_on:
            return features
        scores = start * self._is_allowed() / self.classifiers.deviation
        scores = scores.view(start.shape[0], *[1] * (features.dim() - 2), -1)
        return torch.cat([features, scores.expand(*features.shape[:-1], -1).to(features.dtype)], -1)

    def _is_allowed(self) -> Tensor:
        """Return which classes no target's map rules out, [K]. The others' logits would give the domain away."""
        biases = torch.stack([self.classifiers.get_buffer(target.name)[-1] for target in self.targets])
        return biases.amin(0) > RULED_OUT / 2

    def forward(self, features: Tensor, domain: Domain) -> Tensor:
        """Return the logits [B, K] of the baseline's `features` [B, D]."""
        classifier = self.classifiers.get_buffer(domain.name)
        gates, shift = self._gates_and_shift(domain)
        return ((features - self._centre(domain)) * gates) @ classifier[:-1] + classifier[-1] + shift

    def _centre(self, domain: Domain) -> Tensor:
        if domain.is_target:
            return self.classifiers.target_centres[self.targets.index(domain)]
        return self.classifiers.centre

    def _gates_and_shift(self, domain: Domain) -> tuple[Tensor, Tensor]:
        """Return the factor of each channel, [D], and the shift of the logits, [K]. A source's are 1 and 0.

        They are multiplied by zero and not left out, because a step must use every parameter that its stage learns.
        """
        row = self.targets.index(domain) if domain.is_target else 0
        gates = (domain.is_target * self.log_gates[row]).exp()
        by_channel = torch.cat(
            [gate.expand(block.width) for gate, block in zip(gates, self.layout.blocks, strict=True)]
        )
        return by_channel, domain.is_target * self.shifts[row] * self.classifiers.deviation

    def baseline_on(self, encoder: VideoEncoder) -> VdaNetwork:
        """Return a new network of the default method that shares `encoder`, for the closed forms to work on."""
        with torch.random.fork_rng([]):
            return VdaNetwork(replace(self._blueprint, encoder=lambda: encoder)).to(self.shifts.device)

    def reset(self, centre: Array, deviation: float) -> None:
        """Forget what the targets have learned, and store the source's mean features and its logits' deviation."""
        self.classifiers.centre.copy_(torch.from_numpy(centre))
        self.classifiers.target_centres.copy_(self.classifiers.centre)
        self.classifiers.deviation.fill_(deviation)
        self.log_gates.zero_()
        self.shifts.zero_()

    def set_centre(self, centre: Array, target: Domain) -> None:
        """Store the mean features of a target whose shift is removed. Call `set_map` afterwards."""
        self._centre(target).copy_(torch.from_numpy(centre))

    def get_map(self, domain: Domain) -> LinearMap:
        """Return the map from the baseline's features to the start's logits, with all that `domain` has learned."""
        classifier = self.classifiers.get_buffer(domain.name)
        gates, shift = self._gates_and_shift(domain)
        weight = gates[:, None] * classifier[:-1]
        bias = classifier[-1] + shift - self._centre(domain) @ weight
        return LinearMap(*(tensor.double().cpu().numpy() for tensor in (weight, bias)))

    def set_map(self, model: LinearMap, domain: Domain) -> None:
        """Make `model` the map of `domain`, in the place of all that it has learned."""
        bias = model(self._centre(domain).double().cpu().numpy())
        self.classifiers.get_buffer(domain.name).copy_(torch.from_numpy(np.vstack([model.weight, bias])))
        if domain.is_target:
            self.log_gates[self.targets.index(domain)] = 0
            self.shifts[self.targets.index(domain)] = 0


def starts_of(network: nn.Module) -> list[Start]:
    """Return a network's starts that are switched on. If each stream has one, the last is that of RGB."""
    return [module for module in network.modules() if isinstance(module, Start) and module.is_on]
