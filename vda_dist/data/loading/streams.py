"""An input stream, and opening a dataset through it. Training, prediction, reports and exports all read this way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import nn

from vda_dist.config.schema import Flow, Sampling
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, ignore
from vda_dist.core.storage import Location
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.feature_cache import FeatureCache
from vda_dist.data.loading.flow.pictures import pair_sampling
from vda_dist.data.loading.flow.reader import FlowReader
from vda_dist.data.loading.readers import ClipReader, LiveFeatures, Reader
from vda_dist.video.views import DecoderName


@dataclass(frozen=True)
class Stream:
    """One input of a model: which pixels of a video it takes, and what is made of them before anything learns."""

    name: str
    sampling: Sampling
    mean: tuple[float, ...]  # With `std`, by channel, it normalises pixels that run from 0 to 1.
    std: tuple[float, ...]
    extractor: nn.Module | None  # It never learns. Without one, the network is given the clips themselves.
    cache_key: Callable[[], str]  # Changes with anything that changes the extractor's output. It may hash weights.
    views: int  # How many views of a training video are cached
    width: int  # The channels that it gives a method
    weight: float  # The weight of those channels relative to the other streams'
    title: str  # What a progress bar calls the extractor's output
    export_name: str  # The name of its input in an ONNX file
    crop_apart: bool = False  # Whether each clip of a random view has a crop of its own
    flow: Flow | None = None  # With this, its clips show optical flow.

    @property
    def pixels(self) -> Sampling:
        """Return the sampling of the RGB frames that the stream's central view is made from."""
        return pair_sampling(self.sampling, self.flow) if self.flow else self.sampling


@dataclass(frozen=True)
class StreamOpener:
    """Opens datasets on one rank. With a `cache`, an extractor runs once a view; without one, at every read."""

    decoder: DecoderName
    context: DistributedContext
    cache: Location | None = None
    listen: Listener = ignore

    def clips(self, stream: Stream, index: VideoIndex) -> ClipReader:
        """Return a reader of the stream's pixels, before its extractor."""
        device = self.context.device
        threads = self.context.threads
        settings = DecodeSettings(stream.sampling.size, stream.mean, stream.std, device, threads)
        decoder = build_decoder(self.decoder, settings)
        if stream.flow:
            return FlowReader(index, stream.sampling, decoder, stream.crop_apart, stream.flow, self.cache)
        return ClipReader(index, stream.sampling, decoder, stream.crop_apart)

    def open(
        self, streams: Sequence[Stream], index: VideoIndex, role: str = "videos", training: bool = False
    ) -> dict[str, Reader]:
        """Return a reader for each stream. Every rank must call this. Only `training` needs random views."""
        readers: dict[str, Reader] = {}
        caches = []  # The caches of RGB streams, which are filled from one decoding
        for stream in streams:
            clips = self.clips(stream, index)
            if stream.extractor is None:
                readers[stream.name] = clips
            elif self.cache is None:
                readers[stream.name] = LiveFeatures(clips, stream.extractor.to(self.context.device))
            else:
                views = stream.views if training else 1
                readers[stream.name] = cached = FeatureCache(self.cache, clips, stream.cache_key(), views, self.context)
                if stream.flow:
                    cached.build(stream.extractor, f"{stream.title} of the {role}", self.listen)
                else:
                    caches.append((cached, stream.extractor, f"{stream.title} of the {role}"))
        for done, (cached, extractor, task) in enumerate(caches, start=1):
            cached.build(extractor, task, self.listen, [later[:2] for later in caches[done:]])
        return readers
