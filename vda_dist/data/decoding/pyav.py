"""Decoding on the CPU with PyAV, touching only the packets that the wanted frames depend on."""

import io
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import torch
import torch.nn.functional as F
from av.video.reformatter import VideoReformatter
from threadpoolctl import threadpool_limits
from torch import Tensor

from vda_dist.data.decoding.buffers import Buffers
from vda_dist.data.decoding.decoder import DecoderName, DecodeSettings
from vda_dist.data.decoding.packets import needed_packets
from vda_dist.data.decoding.views import Views

_MAX_DECODERS = 4  # A thread keeps one for each of the latest frame sizes.


class _Kept(threading.local):
    """A thread's decoders, which are kept because starting one costs as much as decoding a few frames."""

    def __init__(self) -> None:
        self.decoders: dict[tuple[object, ...], tuple[av.VideoCodecContext, VideoReformatter]] = {}


class PyavDecoder:
    name: DecoderName = "pyav"

    def __init__(self, settings: DecodeSettings) -> None:
        self.settings = settings
        self._pool = ThreadPoolExecutor(settings.threads, "decode", initializer=_use_one_core)
        self._kept, self._buffers = _Kept(), Buffers()
        # For a whole row of pixels: broadcasting over the three colours alone is several times slower.
        mean, std = (
            torch.tensor(values * settings.size, device=settings.device) for values in (settings.mean, settings.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def __call__(self, videos: Sequence[bytes], views: Views) -> Tensor:
        return self.together(videos, [(self, views)])[0]

    def together(self, videos: Sequence[bytes], wanted: Sequence[tuple["PyavDecoder", Views]]) -> list[Tensor]:
        """What each of several decoders would give for its views. A frame is decoded once for them all."""
        outputs = [decoder._empty(views) for decoder, views in wanted]

        def fill(at: int) -> None:
            numbers = np.unique(np.concatenate([views.frames[at].ravel() for _, views in wanted])).tolist()
            fillers = [
                decoder._filler(out[at], views, at) for (decoder, views), out in zip(wanted, outputs, strict=True)
            ]
            # All are decoded first: writing floats in between would push the decoder out of the CPU's caches.
            pictures = self._pictures(videos[at], numbers)
            for number in numbers:
                for filler in fillers:
                    filler(number, pictures[number])

        list(self._pool.map(fill, range(len(videos))))
        return [decoder._finished(out, views) for (decoder, views), out in zip(wanted, outputs, strict=True)]

    def _empty(self, views: Views) -> Tensor:
        size, (videos, clips, frames) = self.settings.size, views.frames.shape
        shape = (videos, clips * frames, size, size * 3)
        if self.settings.device.type == "cuda":  # Bytes are a quarter of the size of floats.
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        return self._buffers.empty(shape)

    def _finished(self, pixels: Tensor, views: Views) -> Tensor:
        size, device = self.settings.size, self.settings.device
        if device.type == "cuda":
            pixels = torch.addcmul(self._shift, pixels.to(device, non_blocking=True), self._scale)
        return pixels.view(*views.frames.shape, size, size, 3).movedim(-1, -3)

    def _filler(self, out: Tensor, views: Views, at: int) -> Callable[[int, np.ndarray], None]:
        """What puts the picture with a number into each of its places in `out`, if it has any."""
        places: dict[int, list[int]] = {}
        for place, number in enumerate(views.frames[at].ravel().tolist()):
            places.setdefault(number, []).append(place)
        window = None

        def fill(number: int, picture: np.ndarray) -> None:
            nonlocal window
            if number not in places:
                return
            if window is None:
                left, top, right, bottom = np.rint(views.boxes[at] * (picture.shape[1::-1] * 2)).astype(int)
                window = np.s_[top : max(bottom, top + 1), left : max(right, left + 1)]
            # With NumPy's `[None]`, the strides would hide the layout that torch resizes twice as fast.
            crop = torch.from_numpy(np.ascontiguousarray(picture[window])).unsqueeze(0).movedim(-1, 1)
            resized = F.interpolate(crop, self.settings.size, mode="bilinear", antialias=True)
            rows = resized[0].movedim(0, -1).numpy()
            rows = (mirrored(rows) if views.flips[at] else rows).reshape(out.shape[1:])
            for place in places[number]:
                np.copyto((frame := out[place]).numpy(), rows)  # NumPy turns bytes into floats faster than torch.
                if frame.is_floating_point():
                    torch.addcmul(self._shift, frame, self._scale, out=frame)

        return fill

    def _pictures(self, video: bytes, wanted: list[int]) -> dict[int, np.ndarray]:
        """Return the RGB pictures with the rising numbers in `wanted`."""
        pictures, numbers = {}, set(wanted)
        with av.open(io.BytesIO(video), "r", format="mp4") as container:
            stream = container.streams.video[0]
            decoder, reformatter = self._decoder_for(stream.codec_context)
            for packet in [*needed_packets(video, stream, wanted), None]:  # None gives the frames that it held back.
                for frame in decoder.decode(packet):
                    if frame.pts in numbers:
                        pictures[frame.pts] = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return pictures

    def _decoder_for(self, stored: av.VideoCodecContext) -> tuple[av.VideoCodecContext, VideoReformatter]:
        kept, key = self._kept.decoders, (stored.name, stored.extradata, stored.width, stored.height)
        if key not in kept:
            if len(kept) == _MAX_DECODERS:
                del kept[next(iter(kept))]
            decoder = av.CodecContext.create(stored.name, "r")
            assert isinstance(decoder, av.VideoCodecContext)
            decoder.extradata, decoder.thread_count = stored.extradata, 1
            kept[key] = decoder, VideoReformatter()
        kept[key][0].flush_buffers()
        kept[key][0].reorder_depth = stored.reorder_depth  # Without it, B-frames that come unannounced are dropped.
        return kept[key]


def mirrored(picture: np.ndarray) -> np.ndarray:
    """A picture [H, W, 3], flipped left to right. Going colour by colour is the fastest way."""
    flipped = np.empty_like(picture)
    for colour in range(3):
        flipped[..., colour] = picture[:, ::-1, colour]
    return flipped


def _use_one_core() -> None:
    """Each thread would otherwise start an OpenMP pool of its own for every resize."""
    torch.get_num_threads()  # Torch sets a thread's limit at its first call, and would overwrite ours.
    threadpool_limits(1, "openmp")
