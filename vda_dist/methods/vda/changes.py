"""How the backbone's features change in the course of a video. The referee and models of rare events use this.

A video's mean is taken off its clips, and a static background goes with it. Shapes: B videos, D channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_CLIPS = 8  # More clips than this are averaged down to it.


def clip_changes(maps: Tensor) -> Tensor:
    """Return each clip's difference from its video's mean, joined to [B, clips * D], from `maps` [B, clips, D, h, w].

    A row has length 1. Videos of one clip have no changes, and get no columns.
    """
    clips = _unit_clips(maps)
    if clips.shape[1] < 2:
        return clips[:, 0, :0]
    clips = F.adaptive_avg_pool1d(clips.mT, min(clips.shape[1], _MAX_CLIPS)).mT
    return F.normalize((clips - clips.mean(1, keepdim=True)).flatten(1), eps=1e-4)


def clip_trend(maps: Tensor) -> Tensor:
    """Return the slope of the features over a video's clips, [B, D]. It tells falling from getting up.

    A row is not scaled, so it stays short where little changes.
    """
    clips = _unit_clips(maps)
    time = torch.linspace(-1, 1, clips.shape[1], device=clips.device)[:, None]
    return ((clips - clips.mean(1, keepdim=True)) * time).mean(1)


def _unit_clips(maps: Tensor) -> Tensor:
    clips = maps.float().mean((-2, -1))
    return F.normalize(clips - clips.mean(2, keepdim=True), dim=2)
