"""Some videos of one dataset, as a method sees them: from one domain, with or without labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.distributed import DistributedContext, to_device
from vda_dist.core.seeds import Seeds
from vda_dist.data.batch import LabelledVideos, Purpose, Videos
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.domains import TARGET, Domain
from vda_dist.data.loading.plan import share_of
from vda_dist.data.loading.prefetch import prefetch
from vda_dist.data.loading.readers import Reader
from vda_dist.video.views import Rows, Views


class BoxReader(Protocol):
    def seen(self, rows: Rows, views: Views) -> NDArray[np.float32]:
        """Return the person boxes in each clip of `views`."""


@dataclass(frozen=True)
class Split:
    """The `rows` of a dataset, with a reader for each stream. `labels`, if there are any, go by row of the dataset."""

    domain: Domain
    readers: dict[str, Reader]
    rows: Rows
    labels: Rows | None = None
    boxes: BoxReader | None = None

    @staticmethod
    def unlabelled(readers: dict[str, Reader], boxes: BoxReader | None = None, domain: Domain = TARGET) -> "Split":
        """Return a split of every video in the readers' dataset, without labels."""
        return Split(domain, readers, np.arange(min(len(reader.index) for reader in readers.values())), boxes=boxes)

    @property
    def purpose(self) -> Purpose:
        return "unlabelled" if self.labels is None else "labelled"

    @property
    def name(self) -> str:
        """Return the domain's name, with the purpose if that is unusual. It seeds the order of the videos."""
        usual = "unlabelled" if self.domain.is_target else "labelled"
        return self.domain.name if self.purpose == usual else f"{self.purpose} {self.domain.name}"

    @property
    def frames_a_video(self) -> int:
        """Return how many frames of each video the backbone is given."""
        sampling = next(iter(self.readers.values())).sampling
        return sampling.clips * sampling.frames

    @cached_property
    def places_by_class(self) -> list[Rows]:
        """Return the places in this split of the videos of each class that has any."""
        assert self.labels is not None
        labels = self.labels[self.rows]
        return [part for part in np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()) if len(part)]

    def first(self, count: int | None) -> "Split":
        """Return the first `count` videos. They are a random sample, as the index is sorted by a hash."""
        return replace(self, rows=self.rows[:count])

    def load(self, places: Rows, valid: NDArray[np.bool_], count: int, seeds: Seeds | None) -> tuple[Videos, int]:
        """Return the videos at `places` of this split, and the number of bytes read for them."""
        rows = self.rows[places]
        loaded = {name: reader.read(rows, seeds) for name, reader in self.readers.items()}
        leading = next(iter(loaded))
        views = loaded[leading].views
        device = loaded[leading].inputs.device
        mask = to_device(valid.astype(np.float32), device)
        seeds = self.readers[leading].index.content_ids[rows] if seeds is None else seeds
        boxes = to_device(self.boxes.seen(rows, views), device) if self.boxes else None
        streams = {name: stream.inputs for name, stream in loaded.items()}
        fields = (self.domain, streams, mask, count, rows, seeds, views, boxes)
        size = sum(stream.bytes for stream in loaded.values())
        if self.labels is None:
            return Videos(*fields), size
        return LabelledVideos(*fields, to_device(self.labels[rows], device)), size

    def one_pass(self, context: DistributedContext) -> Iterator[Videos]:
        """Yield the central view of every video once. All ranks get equally many batches."""
        places, valid = share_of(len(self.rows), context.rank, context.world_size)
        size = min(reader.pass_size for reader in self.readers.values())
        parts = [slice(at, at + size) for at in range(0, len(places), size)]
        for videos, _ in prefetch(lambda part: self.load(places[part], valid[part], len(self.rows), None), parts, 1):
            yield videos
            context.heartbeat.batches += 1


VideoSet = TypeVar("VideoSet", Split, Dataset)


def sample_of(splits: Sequence[VideoSet], count: int) -> list[VideoSet]:
    """Return a random sample of up to `count` videos, to which each of `splits` gives an equal part."""
    return [split.first(max(count // len(splits), 1)) for split in splits]


def labels_of(splits: Sequence[Split]) -> Rows:
    """Return the labels of the videos of labelled `splits`, concatenated."""
    return np.concatenate([split.labels[split.rows] for split in splits if split.labels is not None])


def content_ids_of(splits: Sequence[Split]) -> NDArray[np.uint64]:
    """Return the content ids of the videos of `splits`, concatenated."""
    return np.concatenate([next(iter(split.readers.values())).index.content_ids[split.rows] for split in splits])
