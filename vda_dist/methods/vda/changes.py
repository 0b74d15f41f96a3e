"""How the backbone's features change in the course of a video. Only the referee uses this, and the default does not.

A video's mean is taken off its clips, and a static background goes with it. Shapes: B videos, D channels.
"""

import torch.nn.functional as F
from torch import Tensor

_MAX_CLIPS = 8  # More clips than this are averaged down to it.


def clip_changes(maps: Tensor) -> Tensor:
    """Return each clip's difference from its video's mean, joined to [B, clips * D], from `maps` [B, clips, D, h, w].

    A row has length 1. Videos of one clip have no changes, and get no columns.
    """
    clips = maps.float().mean((-2, -1))
    if clips.shape[1] < 2:
        return clips[:, 0, :0]
    clips = F.normalize(clips - clips.mean(2, keepdim=True), dim=2)
    clips = F.adaptive_avg_pool1d(clips.mT, min(clips.shape[1], _MAX_CLIPS)).mT
    return F.normalize((clips - clips.mean(1, keepdim=True)).flatten(1), eps=1e-4)
