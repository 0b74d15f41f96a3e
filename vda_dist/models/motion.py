"""A description of how things move in a video, which has no weights and ignores what they look like.

It holds histograms of optical flow and of motion boundaries (Dalal, Triggs and Schmid, ECCV 2006). The flow is
pyramidal Lucas-Kanade. The camera's motion is taken out of it, and a static background adds nothing.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.config.schema import Sampling

# Stored models depend on every constant here, so a change needs a new entry in `NOISE`.
SAMPLING = Sampling(clips=8, frames=5, stride=2, size=112, fit="stretch", apart=False)
_DIRECTIONS = 8
_CELLS = 3
WIDTH = 3 * 3 * _DIRECTIONS * _CELLS**2  # Statistics over time, fields, directions and cells
_LUMA = (0.299, 0.587, 0.114)
_LEVELS = 3
_WARPS = 2
_DAMPING = 0.01  # Keeps the flow at zero where there is no texture.


@dataclass(frozen=True)
class Noise:
    """How much of a video is taken for noise.

    A still area flickers wherever a codec starts afresh, as at every key frame of a packed video. That gives a little
    flow everywhere, and the square root of a nearly empty histogram would magnify it.
    """

    flow: float  # Taken off the length of every flow vector, in the flow's cells
    votes: float  # Added to every bin of the histograms
    contrast: float  # A picture whose deviation is less is not enhanced further.


NOISE = {1: Noise(0.0, 0.0, 0.0), 2: Noise(flow=0.05, votes=3e-4, contrast=4 / 255)}  # By `parts.motion_version`


def _blur(side: int, radius: int, device: torch.device) -> Tensor:
    """A binomial blur of `side` values, as a matrix. The values at the ends go on beyond them."""
    places, taps = torch.arange(side, device=device), 2 * radius + 1
    shifted = ((places[:, None] + k - radius).clamp(0, side - 1) == places for k in range(taps))
    return torch.stack([each * (math.comb(taps - 1, k) / 2 ** (taps - 1)) for k, each in enumerate(shifted)]).sum(0)


def _filtered(images: Tensor, matrix: Tensor) -> Tensor:
    """Square images with `matrix` applied to their columns and rows. At these sizes, that beats a convolution."""
    return matrix @ (images @ matrix.T)


def _halved(images: Tensor) -> Tensor:
    """The mean of each square of four pixels."""
    rows = images[..., ::2, :] + images[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def _gradient(images: Tensor) -> Tensor:
    """The slopes [N, 2, h, w] of images [N, 1, h, w]: to the right, and downward."""
    wide = F.pad(images, (1, 1, 1, 1), "replicate")
    return torch.cat([wide[..., 1:-1, 2:] - wide[..., 1:-1, :-2], wide[..., 2:, 1:-1] - wide[..., :-2, 1:-1]], 1) / 2


def optical_flow(pairs: Tensor, least_contrast: float = 0.0) -> Tensor:
    """Pairs of grey frames [N, 2, S, S] to the flow from the first to the second, [N, 2, S / 2, S / 2], in cells."""
    pairs = pairs - pairs.mean((1, 2, 3), keepdim=True)
    variance = pairs.square().sum((1, 2, 3), keepdim=True) / (math.prod(pairs.shape[1:]) - 1)
    pyramid = [_halved(pairs) / (variance.sqrt().clamp(min=least_contrast) + 1e-3)]
    for _ in range(_LEVELS - 1):
        pyramid.append(_halved(_filtered(pyramid[-1], _blur(pyramid[-1].shape[-1], 1, pairs.device))))
    flow = _refined(torch.zeros_like(pyramid[-1]), pyramid.pop())
    for level in reversed(pyramid):
        blur = _blur(flow.shape[-1], 1, pairs.device)
        blur_and_double = F.interpolate(blur.T[None], scale_factor=2, mode="linear")[0].T
        flow = _refined(_filtered(2 * flow, blur_and_double), level)
    return flow


def _refined(flow: Tensor, pairs: Tensor) -> Tensor:
    (first, second), side = pairs.split(1, 1), pairs.shape[-1]
    centres = (2 * torch.arange(side, device=pairs.device) + 1) / side - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
    slope, blur = _gradient(first), _blur(side, 2, pairs.device)
    products = torch.cat([slope.square(), slope[:, :1] * slope[:, 1:]], 1)
    xx, yy, xy = _filtered(products, blur).split(1, 1)
    xx, yy = xx + _DAMPING, yy + _DAMPING
    determinant = xx * yy - xy * xy
    by_x, by_y = torch.cat([yy, -xy], 1) / determinant, torch.cat([-xy, xx], 1) / determinant
    for _ in range(_WARPS):
        warped = F.grid_sample(second, (grid + flow * (2 / side)).movedim(1, -1), "bilinear", "border", False)
        xt, yt = _filtered(slope * (warped - first), blur).split(1, 1)
        flow = flow - (by_x * xt + by_y * yt).clamp(-1, 1)
    return flow


def _histograms(flow: Tensor) -> Tensor:
    """Flow [N, 2, s, s] to [N, 3, directions, cells, cells]: of itself, and of its two components' gradients."""
    fields = torch.stack([flow, _gradient(flow[:, :1]), _gradient(flow[:, 1:])], 1)
    angles = torch.arange(_DIRECTIONS, device=flow.device) * 2 * math.pi / _DIRECTIONS
    along = torch.einsum("nfchw,cd->nfdhw", fields, torch.stack([angles.cos(), angles.sin()]))
    votes = (along - fields.square().sum(2, keepdim=True).sqrt() * math.cos(2 * math.pi / _DIRECTIONS)).relu()
    places = (torch.arange(flow.shape[-1], device=flow.device) + 0.5) / flow.shape[-1] * _CELLS
    cells = (-2 * (places - torch.arange(_CELLS, device=flow.device)[:, None] - 0.5) ** 2).softmax(1)
    return cells @ votes @ cells.T


def _mirrored(histograms: Tensor) -> Tensor:
    """Those of the mirror image. Its vectors swap left and right, but the horizontal flow's gradients up and down."""
    directions = torch.arange(_DIRECTIONS, device=histograms.device)
    sideways, upward = (_DIRECTIONS * 3 // 2 - directions) % _DIRECTIONS, (_DIRECTIONS - directions) % _DIRECTIONS
    fields = [histograms[:, field, order] for field, order in enumerate((sideways, upward, sideways))]
    return torch.stack(fields, 1).flip(-1)


class MotionHistograms(nn.Module):
    """Videos [B, clips, frames, 3, S, S] as `SAMPLING` cuts them, with pixels from 0 to 1, to [B, WIDTH].

    With `symmetric`, a video and its mirror image get the same description.
    """

    def __init__(self, symmetric: bool, version: int) -> None:
        super().__init__()
        self.symmetric, self.noise = symmetric, NOISE[version]

    @torch.no_grad()
    def forward(self, videos: Tensor) -> Tensor:
        grey = _LUMA[0] * videos[:, :, :, 0] + _LUMA[1] * videos[:, :, :, 1] + _LUMA[2] * videos[:, :, :, 2]
        pairs = torch.stack([grey[:, :, :-1], grey[:, :, 1:]], 3).flatten(0, 2)
        flow = _halved(optical_flow(pairs, self.noise.contrast))
        median = flow.flatten(2).topk(flow.shape[-1] ** 2 // 2 + 1, largest=False, sorted=False).values.amax(2)
        flow = flow - median[..., None, None]  # Most of the picture moves with the camera.
        flow = flow * (1 - self.noise.flow / (flow.square().sum(1, keepdim=True).sqrt() + 1e-9)).relu()
        histograms = _histograms(flow)
        both = [histograms, _mirrored(histograms)] if self.symmetric else [histograms]
        clips = torch.stack([self._by_clip(each, grey.shape[1], grey.shape[2] - 1) for each in both]).mean(0)
        time = torch.linspace(-1, 1, clips.shape[1], device=clips.device)[:, None]
        return torch.cat([clips.mean(1), clips.std(1), (clips * time).mean(1)], 1)

    def _by_clip(self, histograms: Tensor, clips: int, pairs: int) -> Tensor:
        """Each field is scaled over the whole video, so that a clip in which little happens stays small."""
        histograms = histograms.flatten(2).unflatten(0, (-1, clips, pairs)).mean(2) + self.noise.votes
        return (histograms / (histograms.sum(3, keepdim=True).mean(1, keepdim=True) + 1e-4)).sqrt().flatten(2)
