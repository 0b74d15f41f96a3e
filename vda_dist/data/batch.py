"""What a method is given at a step. Target videos have a type with no labels."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from vda_dist.data.plan import Rows, Seeds, Views, uniform

Domain = Literal["source", "target"]


@dataclass(frozen=True)
class Videos:
    """This rank's B places of a global batch of `count` videos. Padding repeats real videos."""

    domain: Domain
    inputs: Tensor  # [B, K, ...]: clips, or what the backbone's frozen part made of them
    valid: Tensor  # [B]: 1 for a video and 0 for padding
    count: int
    rows: Rows
    seeds: Seeds
    views: Views

    def mean(self, values: Tensor) -> Tensor:
        """This rank's part of the global mean of `values` [B, ...]. The parts of all ranks add up to it."""
        return (values.float().reshape(len(self.valid), -1).mean(1) * self.valid).sum() / self.count

    def uniform(self, purpose: str, count: int) -> Tensor:
        """[B, count] random numbers that are the same for a video on any number of workers."""
        return torch.from_numpy(uniform(self.seeds, purpose, count)).to(self.inputs.device)


@dataclass(frozen=True)
class LabelledVideos(Videos):
    labels: Tensor  # [B]


@dataclass(frozen=True)
class Batch:
    """A domain is loaded only for a stage that names it. `progress` runs from 0 to 1 within the stage."""

    loaded: dict[Domain, Videos]
    progress: float

    @property
    def source(self) -> LabelledVideos:
        videos = self.loaded["source"]
        assert isinstance(videos, LabelledVideos)
        return videos

    @property
    def target(self) -> Videos:
        return self.loaded["target"]
