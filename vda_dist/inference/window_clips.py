"""Turning the pixels of windows into the clips that a network takes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vda_dist.data.decoding.normalising import RowNormaliser, normalised_clips
from vda_dist.data.loading.flow.pictures import flow_clips, flow_pictures
from vda_dist.data.loading.streams import Stream
from vda_dist.video.reading.upright import Pixels
from vda_dist.video.view_plan import plan_views
from vda_dist.video.windows.cutting import Window


def clips_of(stream: Stream, windows: Sequence[Window], name: str, device: torch.device) -> Tensor:
    """Return the clips that the stream's reader would give in training. `name` is the key of its `Window.pixels`."""
    if not stream.flow:
        return rgb_clips([window.pixels[name] for window in windows], stream.mean, stream.std, device)
    pictures = []
    for window in windows:
        pairs = window.pixels[name].reshape(-1, 2, stream.flow.size, stream.flow.size, 3)
        pictures += flow_pictures(pairs, window.aspect, stream.flow, device)
    frame_counts = [window.frames for window in windows]
    aspects = [window.aspect for window in windows]
    views = plan_views(frame_counts, aspects, stream.sampling, None)
    clips = flow_clips(pictures, views, stream.sampling.size).to(device)
    return normalised_clips(clips, stream.mean, stream.std)


def rgb_clips(
    pixels: Sequence[Pixels], mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> Tensor:
    """Stack and normalise each video's bytes, [clips, frames, size, size, 3], to [B, clips, frames, 3, size, size]."""
    stacked = torch.from_numpy(np.stack(pixels)).to(device)
    normalise = RowNormaliser(mean, std, stacked.shape[-2], device)
    return normalise(stacked.flatten(-2)).view(stacked.shape).movedim(-1, -3)
