"""The encoder that methods build on: the backbone's layers that learn, joined with the other streams."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.models.backbone import Encoder, Layers
from vda_dist.models.masking import Masking
from vda_dist.models.motion import over_time


@dataclass(frozen=True)
class Block:
    """The channels that one stream adds to the features, and their weight relative to the other streams'."""

    stream: str
    width: int
    weight: float = 1.0


class Standardiser(nn.Module):
    """Subtract a domain's centre, and multiply by a scale that all domains share.

    Both are stored in the model, so that one video can be predicted alone.
    """

    scale: Tensor

    def __init__(self, width: int, domains: Sequence[Domain]) -> None:
        super().__init__()
        for domain in domains:
            self.register_buffer(domain.name, torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, maps: Tensor, domain: Domain) -> Tensor:
        return (maps - self.get_buffer(domain.name)[:, None, None]) * self.scale[:, None, None]


class VideoEncoder(Encoder):
    """Turn a batch of videos into feature maps. `blocks` has one entry for each input stream.

    The first stream passes through `layers`. With `flow`, the second passes through that encoder, and the two maps are
    joined channel by channel. With `domains`, the maps are standardised for each of those. With `only_centres` too,
    they are not normalised first, and subtracting the domain's centre is all that changes them.
    """

    def __init__(
        self,
        layers: Layers,
        blocks: Sequence[Block],
        domains: Sequence[Domain] = (),
        only_centres: bool = False,
        flow: Encoder | None = None,
    ) -> None:
        super().__init__(layers)
        self.blocks = blocks
        self.normalises = bool(domains) and not only_centres
        self.added = blocks[2 if flow else 1 :]  # These streams have no backbone, and give histograms of motion.
        self.width = sum(block.width for block in blocks)
        self.flow = flow
        self.standardiser = Standardiser(self.width, domains) if domains else None

    def stream_maps(self, videos: Videos, masking: Masking | None = None) -> list[Tensor]:
        """Return the maps [B, clips, D, h, w] of each stream that has a backbone."""
        encoders = [self, self.flow] if self.flow else [self]
        return [
            encoder(videos.streams[block.stream], masking)
            for encoder, block in zip(encoders, self.blocks, strict=False)
        ]

    def added_features(self, videos: Videos) -> list[Tensor]:
        """Return the features [B, width] of the whole video from each stream that has no backbone."""
        return [over_time(videos.streams[block.stream]) for block in self.added]

    def maps(self, videos: Videos) -> Tensor:
        """Return a feature map for each clip, [B, clips, width, h, w]."""
        if self.standardiser is None:
            return _joined(self.stream_maps(videos))
        return torch.as_tensor(self.standardiser(self.uncentred_maps(videos), videos.domain))

    def uncentred_maps(self, videos: Videos) -> Tensor:
        """Return the maps before anything that depends on the domain."""
        return self.raw_maps(videos) if self.normalises else _joined(self.stream_maps(videos)).float()

    def clip_features(self, videos: Videos) -> Tensor:
        """Return the mean of each clip's map, [B, clips, width]."""
        return self.maps(videos).mean((-2, -1))

    def raw_maps(self, videos: Videos) -> Tensor:
        """Return the input of the standardiser of an encoder that `normalises`.

        The backbones' maps come first, each with its mean layer-normalised. The `added` streams are repeated in every
        cell.
        """
        maps = [_normalised(stream_maps.float()) for stream_maps in self.stream_maps(videos)]
        shape = (-1, maps[0].shape[1], -1, *maps[0].shape[3:])
        repeated = [features[:, None, :, None, None].expand(shape) for features in self.added_features(videos)]
        return _joined([*maps, *repeated])


def _normalised(maps: Tensor) -> Tensor:
    """Shift and scale each clip's map so that the mean of its cells has zero mean and unit variance over channels."""
    variance, mean = torch.var_mean(maps.mean((-2, -1), keepdim=True), 2, correction=0, keepdim=True)
    return (maps - mean) * (variance + 1e-5).rsqrt()


def _joined(maps: list[Tensor]) -> Tensor:
    return torch.cat(maps, 2) if len(maps) > 1 else maps[0]


def encoders_of(network: nn.Module) -> list[VideoEncoder]:
    """Return a network's encoders. If it has one for each domain, the last is the target's."""
    return [module for module in network.modules() if isinstance(module, VideoEncoder)]
