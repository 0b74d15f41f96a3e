"""X-CLIP's multi-frame integration transformer (Ni et al., ECCV 2022), which makes one embedding of a video."""

import hashlib
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.models.layers.vision_transformer import QuickGELU
from vda_dist.models.weights import weights_version

WIDTH = 512  # The width of the space that videos and sentences share
HEADS = 8
_TRAINED_FRAMES = 8
_VIDEOS_CACHED = 16_000  # Each takes 2 KB.


class _Layer(nn.Module):
    """One of CLIP's transformer layers, on tokens [N, n, WIDTH]. Stored models depend on its tensors' names."""

    def __init__(self) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(WIDTH)
        self.layer_norm2 = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out_proj = nn.Linear(WIDTH, WIDTH)
        self.fc1 = nn.Linear(WIDTH, 4 * WIDTH)
        self.activation = QuickGELU()
        self.fc2 = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.layer_norm1(tokens)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out_proj(attended.transpose(1, 2).flatten(2))
        output: Tensor = tokens + self.fc2(self.activation(self.fc1(self.layer_norm2(tokens))))
        return output


class TemporalHead(nn.Module):
    """Turn the frames' class tokens [B, frames, D] into a video's embedding [B, WIDTH].

    Unlike the backbone, it sees the order of the frames. On a CPU it caches its latest results, because every
    epoch, stage and trial of a search gives it the same videos.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, WIDTH, bias=False)
        self.position_embedding = nn.Parameter(torch.zeros(1, _TRAINED_FRAMES, WIDTH))
        self.layers = nn.Sequential(_Layer())
        self._cache: OrderedDict[bytes, Tensor] = OrderedDict()  # The least recently used comes first.

    def forward(self, frames: Tensor) -> Tensor:
        if frames.requires_grad or frames.device.type != "cpu" or torch.compiler.is_exporting():
            return self._embed(frames)
        version = repr(weights_version(self)).encode()
        return torch.cat([self._cached_embedding(video, version) for video in frames.contiguous().split(1)])

    @torch.no_grad()
    def _cached_embedding(self, video: Tensor, version: bytes) -> Tensor:
        """Embed one video [1, frames, D]. Alone, its rounding does not depend on which batch first had it."""
        key = hashlib.sha256(video.numpy().data).digest() + version
        embedding = self._cache.pop(key, None)
        if embedding is None:
            embedding = self._embed(video)
        self._cache[key] = embedding
        if len(self._cache) > _VIDEOS_CACHED:
            self._cache.popitem(last=False)
        return embedding

    def _embed(self, frames: Tensor) -> Tensor:
        tokens = self.projection(frames)
        positions: Tensor = self.position_embedding
        if frames.shape[1] != _TRAINED_FRAMES:
            positions = F.interpolate(positions.mT, frames.shape[1], mode="linear").mT
        embedding: Tensor = (self.layers(tokens + positions) + tokens).mean(1)
        return embedding
