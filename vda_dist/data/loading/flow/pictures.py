"""Flow as pictures. Training and prediction both make them here, so a network is given the same in each.

A frame's flow is stored as one grey JPEG, with the motion to the right above the motion downward. Level 128 is none,
and levels 1 and 255 are `flow.bound`.
"""

import io
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from vda_dist.config.schema import Flow, Sampling
from vda_dist.models.flow_estimators import Pairs, estimator
from vda_dist.video.crop import crop_slices
from vda_dist.video.view_plan import PairSampling
from vda_dist.video.views import Views

SHORT_SIDE = 256  # Motion is measured in the pixels of a picture with this short side.
_QUALITY = 90


def pair_sampling(sampling: Sampling, flow: Flow) -> PairSampling:
    """Return the sampling of the whole frames from which the flow of the frames of `sampling` is estimated."""
    return PairSampling(
        sampling.clips, sampling.frames, sampling.stride, flow.size, "stretch", apart=sampling.apart, gap=flow.gap
    )


def flow_pictures(pairs: Pairs, aspect: float, flow: Flow, device: torch.device) -> list[bytes]:
    """Return a JPEG of the flow of each of `pairs` [N, 2, S, S, 3]. `aspect` is the video's width over height."""
    vectors = np.moveaxis(estimator(flow, device)(pairs), -1, 1)
    if flow.steady:  # Most of the picture moves with the camera.
        vectors = vectors - np.median(vectors[..., ::4, ::4], (2, 3), keepdims=True)
    scale = np.maximum([aspect, 1 / aspect], 1)[:, None, None] * SHORT_SIDE / flow.size / flow.bound
    levels = np.rint(128 + 127 * np.clip(vectors * scale, -1, 1)).astype(np.uint8)
    return [_jpeg(picture.reshape(-1, flow.size)) for picture in levels]


def flow_clips(pictures: Sequence[bytes], views: Views, size: int) -> Tensor:
    """Turn the `pictures` of all frames of `views` into clips [B, clips, frames, 3, size, size] from 0 to 1.

    The channels are the motion to the right, the motion downward, and the speed. A mirror reverses the first.
    """
    grey = torch.from_numpy(np.stack([np.asarray(Image.open(io.BytesIO(picture))) for picture in pictures]))
    side = grey.shape[-1]
    by_clip = views.by_clip()
    clips = []
    vectors = ((grey.float() - 128) / 127).view(len(by_clip.frames), -1, 2, side, side)
    for clip, box, flip in zip(vectors, by_clip.boxes, by_clip.flips, strict=True):
        rows, columns = crop_slices(box, side, side)
        crop = clip[..., rows, columns]
        right, down = F.interpolate(crop.flip(-1) if flip else crop, size, mode="bilinear", antialias=True).unbind(1)
        clips.append(torch.stack([(1 - right if flip else 1 + right) / 2, (1 + down) / 2, right.hypot(down)], 1))
    return torch.stack(clips).clamp_(0, 1).unflatten(0, views.frames.shape[:2])


def _jpeg(levels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(levels).save(buffer, "JPEG", quality=_QUALITY)
    return buffer.getvalue()
