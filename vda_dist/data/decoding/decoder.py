"""The interface that the two decoders share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import torch
from torch import Tensor

from vda_dist.video.views import DecoderName, Views

WantedDecoder = Literal["auto", "dali", "pyav"]


@dataclass(frozen=True)
class DecodeSettings:
    """The form of a decoder's output. `mean` and `std` are by channel, for pixels from 0 to 1."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    device: torch.device
    threads: int


class Decoder(Protocol):
    name: DecoderName
    settings: DecodeSettings

    def __call__(self, videos: Sequence[bytes], views: Views) -> Tensor:
        """Return normalised float clips, [B, clips, frames, 3, size, size], on the device."""

    def together(self, videos: Sequence[bytes], wanted: Sequence[tuple[Self, Views]]) -> list[Tensor]:
        """Return what each of several decoders of this kind would give for its views, decoding each video once."""
