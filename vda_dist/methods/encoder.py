"""The encoder that methods build on: the backbone's layers that learn, joined with the other streams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.models.backbone import Encoder, Layers
from vda_dist.models.masking import Masking
from vda_dist.models.motion import CLIP_WIDTH, over_time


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
    they are not normalised first, and subtracting the domain's centre is all that changes them. With `motion_by_clip`,
    a clip's map has the motion of that clip, and not of the whole video.
    """

    def __init__(
        self,
        layers: Layers,
        blocks: Sequence[Block],
        domains: Sequence[Domain] = (),
        only_centres: bool = False,
        flow: Encoder | None = None,
        motion_by_clip: bool = False,
    ) -> None:
        super().__init__(layers)
        self.blocks = blocks
        self.normalises = bool(domains) and not only_centres
        self.added = blocks[2 if flow else 1 :]  # These streams have no backbone, and give histograms of motion.
        self.motion_by_clip = motion_by_clip
        # These are the blocks of `maps`, whereas `blocks` are those of a whole video's features.
        self.map_blocks = [
            replace(block, width=CLIP_WIDTH) if motion_by_clip and block in self.added else block for block in blocks
        ]
        self.width = sum(block.width for block in self.map_blocks)
        self.backbone_width = sum(block.width for block in blocks if block not in self.added)  # These come first.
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

    def maps(self, videos: Videos, stream_maps: list[Tensor] | None = None) -> Tensor:
        """Return a feature map for each clip, [B, clips, width, h, w]. A caller that has `stream_maps` passes them."""
        stream_maps = stream_maps or self.stream_maps(videos)
        if self.standardiser is None:
            return _joined(stream_maps)
        return torch.as_tensor(self.standardiser(self.uncentred_maps(videos, stream_maps), videos.domain))

    def uncentred_maps(self, videos: Videos, stream_maps: list[Tensor] | None = None) -> Tensor:
        """Return the maps before anything that depends on the domain."""
        stream_maps = stream_maps or self.stream_maps(videos)
        return self.raw_maps(videos, stream_maps) if self.normalises else _joined(stream_maps).float()

    def clip_features(self, videos: Videos) -> Tensor:
        """Return the mean of each clip's map, [B, clips, width]."""
        return self.maps(videos).mean((-2, -1))

    def raw_maps(self, videos: Videos, stream_maps: list[Tensor] | None = None) -> Tensor:
        """Return the input of the standardiser of an encoder that `normalises`.

        The backbones' maps come first, each with its mean layer-normalised. The `added` streams are repeated in every
        cell.
        """
        maps = [_normalised(of_stream.float()) for of_stream in stream_maps or self.stream_maps(videos)]
        clips = maps[0].shape[1]
        shape = (-1, clips, -1, *maps[0].shape[3:])
        repeated = [features[..., None, None].expand(shape) for features in self._added_by_clip(videos, clips)]
        return _joined([*maps, *repeated])

    def _added_by_clip(self, videos: Videos, clips: int) -> list[Tensor]:
        """Return the `added` streams as [B, clips or 1, width]. Motion has clips of its own, which span the video."""
        if not self.motion_by_clip:
            return [features[:, None] for features in self.added_features(videos)]
        return [F.interpolate(videos.streams[block.stream].mT, clips, mode="linear").mT for block in self.added]


def _normalised(maps: Tensor) -> Tensor:
    """Shift and scale each clip's map so that the mean of its cells has zero mean and unit variance over channels."""
    variance, mean = torch.var_mean(maps.mean((-2, -1), keepdim=True), 2, correction=0, keepdim=True)
    return (maps - mean) * (variance + 1e-5).rsqrt()


def _joined(maps: list[Tensor]) -> Tensor:
    return torch.cat(maps, 2) if len(maps) > 1 else maps[0]


def encoders_of(network: nn.Module) -> list[VideoEncoder]:
    """Return a network's encoders. If it has one for each domain, the last is the target's."""
    return [module for module in network.modules() if isinstance(module, VideoEncoder)]
