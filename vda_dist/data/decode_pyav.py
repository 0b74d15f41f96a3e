"""Decoding on the CPU with PyAV, touching only the packets that the wanted frames depend on."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import torch
import torch.nn.functional as F
from av.video.reformatter import VideoReformatter
from torch import Tensor

from vda_dist.data.decode import DecoderName, DecodeSettings
from vda_dist.data.plan import Views


class PyavDecoder:
    name: DecoderName = "pyav"

    def __init__(self, settings: DecodeSettings) -> None:
        self.settings = settings
        self._pool = ThreadPoolExecutor(settings.threads, thread_name_prefix="decode")
        self._mean = 255 * torch.tensor(settings.mean, device=settings.device)
        self._std = 255 * torch.tensor(settings.std, device=settings.device)

    def __call__(self, videos: Sequence[bytes], views: Views) -> Tensor:
        size, device = self.settings.size, self.settings.device
        shape = (*views.frames.shape, size, size, 3)
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        list(self._pool.map(lambda at: self._fill(pixels[at], videos[at], views, at), range(len(videos))))
        clips = pixels.to(device, non_blocking=True).float().sub_(self._mean).div_(self._std)
        return clips.movedim(-1, -3)

    def _fill(self, out: Tensor, video: bytes, views: Views, at: int) -> None:
        wanted, places = np.unique(views.frames[at], return_inverse=True)
        reformatter = VideoReformatter()
        crops = []
        for frame in _decode(video, wanted.tolist()):
            left, top, right, bottom = np.rint(views.boxes[at] * ([frame.width, frame.height] * 2)).astype(int)
            picture = reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            crops.append(picture[top : max(bottom, top + 1), left : max(right, left + 1)])
        stacked = torch.from_numpy(np.stack(crops)).movedim(-1, 1)
        resized = F.interpolate(stacked, self.settings.size, mode="bilinear", antialias=True)
        if views.flips[at]:
            resized = resized.flip(-1)
        out.copy_(resized.movedim(1, -1)[places.ravel()].view_as(out))


def _decode(video: bytes, wanted: list[int]) -> Iterator[av.VideoFrame]:
    """Packed video has one packet a frame, in display order."""
    with av.open(io.BytesIO(video), "r", format="mp4") as container:
        stream = container.streams.video[0]
        stream.thread_count = 1
        pending: list[av.Packet] = []
        remaining = iter(wanted)
        next_wanted = next(remaining)
        for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
            if packet.is_keyframe:
                pending.clear()
            pending.append(packet)
            if number == next_wanted:
                yield [frame for packet in pending for frame in stream.decode(packet)][-1]
                pending.clear()
                next_wanted = next(remaining, -1)
                if next_wanted < 0:
                    return
    raise OSError(f"A packed video lacks frame {next_wanted}: its shard is damaged")
