"""Turning rows of a dataset into a network's inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from vda_dist.config.schema import Sampling
from vda_dist.core.seeds import Seeds
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.decoder import Decoder
from vda_dist.data.decoding.pyav import PyavDecoder
from vda_dist.data.decoding.together import decode_together
from vda_dist.data.loading.look_ahead import LookAhead
from vda_dist.video.view_plan import plan_views
from vda_dist.video.views import Rows, Views

# A CPU is fastest while a pass fits its caches: ResNet-18 takes a fifth longer a frame on 60 than on 10.
_PIXELS_A_PASS = {"cpu": 10 * 224**2, "cuda": 256 * 224**2}


def pass_size(sampling: Sampling, device: torch.device) -> int:
    """Return how many videos a pass without gradients takes at a time."""
    return max(1, _PIXELS_A_PASS[device.type] // (sampling.clips * sampling.frames * sampling.size**2))


@dataclass(frozen=True)
class Loaded:
    """The network's inputs for some videos, the views that they show, and the number of bytes read for them."""

    inputs: Tensor
    views: Views
    bytes: int


class Reader(Protocol):
    """One stream of one dataset. `pass_size` is how many videos a pass without gradients takes at a time."""

    index: VideoIndex
    sampling: Sampling
    pass_size: int
    is_remote: bool

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        """Read the random views that `seeds` choose, or without seeds the central view that evaluation uses."""


class ClipReader:
    """A `Reader` that decodes clips at every call. With `crop_apart`, each clip of a random view has its own crop."""

    def __init__(self, index: VideoIndex, sampling: Sampling, decoder: Decoder, crop_apart: bool = False) -> None:
        self.crop_apart = crop_apart
        self.index = index
        self.sampling = sampling
        self.decoder = decoder
        self.is_remote = bool(index.files.folder.scheme)
        self.pass_size = pass_size(sampling, decoder.settings.device)
        self._look_ahead: LookAhead | None = None

    @contextmanager
    def expecting(self, rows: Rows, seeds: Seeds, memory: int) -> Iterator[None]:
        """Within the block, decode a video once for several of these draws, and keep up to `memory` bytes of them."""
        assert isinstance(self.decoder, PyavDecoder)
        sampling = self.sampling
        room = memory // (sampling.clips * sampling.frames * sampling.size**2 * 3)
        self._look_ahead = LookAhead(self.index, self.decoder, self.views, rows, seeds, room)
        try:
            yield
        finally:
            self._look_ahead = None

    def views(self, rows: Rows, seeds: Seeds | None) -> Views:
        return plan_views(
            self.index.frame_counts[rows], self.index.aspects[rows], self.sampling, seeds, self.crop_apart
        )

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        views = self.views(rows, seeds)
        look_ahead = self._look_ahead
        if look_ahead and seeds is not None:
            clips, size = look_ahead.read(rows, seeds, views)
            return Loaded(clips, views, size)
        videos = self.index.read(rows)
        if views.boxes.ndim == 2:
            clips = self.decoder(videos, views)
        else:
            by_clip = [
                (self.decoder, Views(views.frames[:, [clip]], views.boxes[:, clip], views.flips))
                for clip in range(self.sampling.clips)
            ]
            clips = torch.cat(self.decoder.together(videos, by_clip), dim=1)
        return Loaded(clips, views, sum(map(len, videos)))


def read_together(readers: Sequence[ClipReader], rows: Rows) -> list[Tensor]:
    """Return each reader's central view of the videos of one dataset, which are read and decoded once."""
    return decode_together(
        readers[0].index.read(rows), [(reader.decoder, reader.views(rows, None)) for reader in readers]
    )


class LiveFeatures:
    """A `Reader` that runs `extract` at every call, and gives what the feature cache would."""

    def __init__(self, clips: ClipReader, extract: Callable[[Tensor], Tensor]) -> None:
        self._clips = clips
        self._extract = extract
        self.sampling = clips.sampling
        self.index = clips.index
        self.pass_size = clips.pass_size
        self.is_remote = clips.is_remote

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        loaded = self._clips.read(rows, seeds)
        return replace(loaded, inputs=self._extract(loaded.inputs).float())
