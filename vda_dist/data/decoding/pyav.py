"""Decoding on the CPU with PyAV, touching only the packets that the wanted frames depend on."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor

from vda_dist.data.decoding.buffers import Buffers
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.normalising import RowNormaliser
from vda_dist.video.crop import crop_slices
from vda_dist.video.packed.pictures import decode_pictures
from vda_dist.video.views import DecoderName, Views

Filler = Callable[[int, np.ndarray], None]  # It takes a frame's number and its picture.


class PyavDecoder:
    """Decodes packed videos into clips with a pool of threads, one video to a thread."""

    name: DecoderName = "pyav"

    def __init__(self, settings: DecodeSettings) -> None:
        self.settings = settings
        self.pool = ThreadPoolExecutor(settings.threads, "decode", initializer=_use_one_core)
        self._buffers = Buffers()
        self._normalise = RowNormaliser(settings.mean, settings.std, settings.size, settings.device)

    def __call__(self, videos: Sequence[bytes], views: Views) -> Tensor:
        return self.together(videos, [(self, views)])[0]

    def together(self, videos: Sequence[bytes], wanted: Sequence[tuple["PyavDecoder", Views]]) -> list[Tensor]:
        """Return what each of several decoders would give for its views. A frame is decoded once for them all."""
        outputs = [decoder._empty(views) for decoder, views in wanted]

        def fill(position: int) -> None:
            numbers = np.unique(np.concatenate([views.frames[position].ravel() for _, views in wanted])).tolist()
            fillers = [
                decoder._filler(out[position], views, position)
                for (decoder, views), out in zip(wanted, outputs, strict=True)
            ]
            self._fill(videos[position], numbers, fillers)

        list(self.pool.map(fill, range(len(videos))))
        return [decoder._finished(out, views) for (decoder, views), out in zip(wanted, outputs, strict=True)]

    def crop(self, video: bytes, views: Views) -> list[Tensor]:
        """Return the bytes of each of the `views`, which are all of one video, from one decoding in this thread."""
        size = self.settings.size
        count, clips, frames = views.frames.shape
        crops = [torch.from_numpy(np.empty((clips * frames, size, size * 3), np.uint8)) for _ in range(count)]
        parts = crops
        if views.boxes.ndim == 3:
            views = views.by_clip()
            parts = [clip for crop in crops for clip in crop.split(frames)]
        fillers = [self._filler(part, views, position) for position, part in enumerate(parts)]
        self._fill(video, np.unique(views.frames).tolist(), fillers)
        return crops

    def assemble(self, crops: Sequence[Tensor], views: Views) -> Tensor:
        """Return the clips that a call would give for these `views`, from what `crop` has given for each."""
        batch = self._empty(views)
        for place, crop in zip(batch, crops, strict=True):
            self._write(crop.numpy(), place)
        return self._finished(batch, views)

    def _fill(self, video: bytes, numbers: list[int], fillers: Sequence[Filler]) -> None:
        # All are decoded first: writing floats in between would push the decoder out of the CPU's caches.
        pictures = decode_pictures(video, numbers, self.settings.threads)
        for number in numbers:
            for filler in fillers:
                filler(number, pictures[number])

    def _write(self, rows: np.ndarray, out: Tensor) -> None:
        """Copy rows of pixels into `out`, and normalise them if it holds floats."""
        np.copyto(out.numpy(), rows)  # NumPy turns bytes into floats faster than torch.
        if out.is_floating_point():
            self._normalise(out, out=out)

    def _empty(self, views: Views) -> Tensor:
        """Return room for a batch's rows of pixels: pinned bytes for a GPU, or floats for a CPU."""
        size = self.settings.size
        (videos, clips, frames) = views.frames.shape
        shape = (videos, clips * frames, size, size * 3)
        if self.settings.device.type == "cuda":  # Bytes are a quarter of the size of floats.
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        return self._buffers.empty(shape)

    def _finished(self, pixels: Tensor, views: Views) -> Tensor:
        """Return the filled `pixels` as normalised clips on the device."""
        size = self.settings.size
        device = self.settings.device
        if device.type == "cuda":
            pixels = self._normalise(pixels.to(device, non_blocking=True))
        return pixels.view(*views.frames.shape, size, size, 3).movedim(-1, -3)

    def _filler(self, out: Tensor, views: Views, position: int) -> Filler:
        """Return a function that crops and resizes a picture into each place in `out` that shows it, if any does."""
        places: dict[int, list[int]] = {}
        for place, number in enumerate(views.frames[position].ravel().tolist()):
            places.setdefault(number, []).append(place)
        crop_window = None

        def fill(number: int, picture: np.ndarray) -> None:
            nonlocal crop_window
            if number not in places:
                return
            if crop_window is None:
                crop_window = crop_slices(views.boxes[position], *picture.shape[:2])
            # With NumPy's `[None]`, the strides would hide the layout that torch resizes twice as fast.
            crop = torch.from_numpy(np.ascontiguousarray(picture[crop_window])).unsqueeze(0).movedim(-1, 1)
            resized = F.interpolate(crop, self.settings.size, mode="bilinear", antialias=True)
            rows = resized[0].movedim(0, -1).numpy()
            rows = (mirrored(rows) if views.flips[position] else rows).reshape(out.shape[1:])
            for place in places[number]:
                self._write(rows, out[place])

        return fill


def mirrored(picture: np.ndarray) -> np.ndarray:
    """Return a picture, [H, W, 3], flipped left to right. Going colour by colour is the fastest way."""
    flipped = np.empty_like(picture)
    for colour in range(3):
        flipped[..., colour] = picture[:, ::-1, colour]
    return flipped


def _use_one_core() -> None:
    """Limit this thread to one core. It would otherwise start an OpenMP pool for every resize."""
    torch.get_num_threads()  # Torch sets a thread's limit at its first call, and would overwrite the one set below.
    threadpool_limits(1, "openmp")
