"""What a method is given at a step. Unlabelled videos have a type with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import torch.nn.functional as F
from torch import Tensor

from vda_dist.core.distributed import DistributedContext, to_device
from vda_dist.core.errors import UserError
from vda_dist.core.seeds import Seeds, uniform
from vda_dist.data.domains import Domain
from vda_dist.video.views import Rows, Views

Purpose = Literal["labelled", "unlabelled"]  # What videos are for, whichever domain they come from


@dataclass(frozen=True)
class Videos:
    """This rank's B videos of a global batch of `count` videos from one domain. Padding repeats real videos."""

    domain: Domain
    streams: dict[str, Tensor]  # [B, ...] of each input stream, by its name. The backbone's comes first.
    valid: Tensor  # [B]: 1 for a video and 0 for padding
    count: int
    rows: Rows  # [B]: each video's row in its dataset
    seeds: Seeds  # [B]: the seed of each video's random choices in this batch
    views: Views  # The frames, crop and flip that the backbone saw
    boxes: Tensor | None  # [B, clips, n, 5], as `BoxIndex.seen` gives them, for a method that needs masks

    @property
    def purpose(self) -> Purpose:
        return "labelled" if isinstance(self, LabelledVideos) else "unlabelled"

    @property
    def inputs(self) -> Tensor:
        """Return the first stream, [B, K, ...]: clips, or the features that its frozen extractor made of them."""
        return next(iter(self.streams.values()))

    def mean(self, values: Tensor) -> Tensor:
        """Return this rank's part of the global mean of `values` [B, ...]. The parts of all ranks add up to it."""
        return (values.float().reshape(len(self.valid), -1).mean(1) * self.valid).sum() / self.count

    def uniform(self, purpose: str, count: int) -> Tensor:
        """Return random numbers [B, count] that are the same for a video on any number of workers."""
        return to_device(uniform(self.seeds, purpose, count), self.inputs.device)


@dataclass(frozen=True)
class LabelledVideos(Videos):
    """Videos with the number of each one's class."""

    labels: Tensor  # [B]


class _HasDomainAndPurpose(Protocol):
    @property
    def domain(self) -> Domain: ...

    @property
    def purpose(self) -> Purpose: ...


P = TypeVar("P", bound=_HasDomainAndPurpose)


def the_source(among: Sequence[P]) -> P:
    """Return the labelled videos of the only source domain."""
    return _only(
        [videos for videos in among if videos.purpose == "labelled" and not videos.domain.is_target], "labelled source"
    )


def the_target(among: Sequence[P]) -> P:
    """Return the unlabelled videos of the only target domain."""
    return _only(
        [videos for videos in among if videos.purpose == "unlabelled" and videos.domain.is_target], "unlabelled target"
    )


def _only(found: list[P], what: str) -> P:
    if not found:
        raise LookupError(f"The stage asks for the {what} videos, and has none. Check its `uses`.")
    if len(found) > 1:
        raise UserError(f"This method takes one set of {what} videos, and the run has {len(found)}. Give it one.")
    return found[0]


@dataclass(frozen=True)
class Batch:
    """One set of `videos` for each purpose that the stage uses. Several sources, or targets, take turns by step.

    `progress` runs from 0 to 1 within the stage.
    """

    videos: Sequence[Videos]
    progress: float
    context: DistributedContext
    second_view: Videos | None = None  # Of the same videos as `target`, for a stage that asks for it

    @property
    def labelled(self) -> list[LabelledVideos]:
        return [videos for videos in self.videos if isinstance(videos, LabelledVideos)]

    @property
    def unlabelled(self) -> list[Videos]:
        return [videos for videos in self.videos if not isinstance(videos, LabelledVideos)]

    @property
    def source(self) -> LabelledVideos:
        return the_source(self.labelled)

    @property
    def target(self) -> Videos:
        return the_target(self.unlabelled)

    def mean(self, values: Tensor) -> Tensor:
        """Return `Videos.mean` over both domains. `values` is [2 B, ...], with the source's rows first."""
        source, target = values.chunk(2)
        return (self.source.mean(source) + self.target.mean(target)) / 2

    def whole(self, rows: Tensor) -> Tensor:
        """Gather all ranks' `rows` [B, D] of one domain, without padding. Gradients reach only this rank's rows.

        Pass a loss on the result through `part_of`. A method that uses it must refuse accumulation.
        """
        before = self.context.rank * len(rows)
        after = (self.context.world_size - 1 - self.context.rank) * len(rows)
        local_rows = F.pad(rows.float(), (0, 0, before, after))
        remote_rows = self.context.sum(local_rows.detach()) - local_rows.detach()
        return (local_rows + remote_rows)[: self.videos[0].count]

    def part_of(self, loss: Tensor) -> Tensor:
        """Return this rank's part of a loss that every rank computed whole. The gradient is not scaled."""
        return loss - loss.detach() * (1 - 1 / self.context.world_size)
