"""CLIP's vision transformer (Radford et al., ICML 2021) in plain torch.

It has the tensor names, the starting weights and the arithmetic of timm's model. It exists because importing timm, with
the parts of torchvision and torch that it loads, takes longer than predicting a video does.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

QUICK_GELU_SCALE = 1.702
_INIT_STD = 0.02


@dataclass(frozen=True)
class VitSize:
    patch: int  # The side of a patch, in pixels
    width: int
    depth: int
    heads: int


class QuickGELU(nn.Module):
    """CLIP's approximation of GELU."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * torch.sigmoid(QUICK_GELU_SCALE * inputs)


class SelfAttention(nn.Module):
    """Multi-head self-attention on tokens [N, n, width]. With `fused_attn` off, it uses plain matrix products."""

    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.fused_attn = True
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens).unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        if self.fused_attn:
            attended = F.scaled_dot_product_attention(query, key, value)
        else:
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            attended = scores.softmax(-1) @ value
        output: Tensor = self.proj(attended.transpose(1, 2).flatten(2))
        return output


class _Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.act = QuickGELU()
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.fc2(self.act(self.fc1(tokens)))
        return output


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = SelfAttention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = _Mlp(width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.attn(self.norm1(tokens))
        output: Tensor = tokens + self.mlp(self.norm2(tokens))
        return output


class _PatchEmbedding(nn.Module):
    """Turn square images [N, 3, S, S] into one token for each patch, [N, patches, width]."""

    def __init__(self, image_size: int, patch: int, width: int) -> None:
        super().__init__()
        self.grid_size = (image_size // patch, image_size // patch)
        self.num_patches = math.prod(self.grid_size)
        self.proj = nn.Conv2d(3, width, patch, stride=patch, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.proj(images).flatten(2).transpose(1, 2)
        return tokens


class ClipVisionTransformer(nn.Module):
    num_prefix_tokens = 1  # The class token comes before the patches.

    def __init__(self, size: VitSize, image_size: int) -> None:
        super().__init__()
        self.embed_dim = size.width
        self.patch_embed = _PatchEmbedding(image_size, size.patch, size.width)
        self.cls_token = nn.Parameter(torch.empty(1, 1, size.width))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + self.patch_embed.num_patches, size.width))
        self.norm_pre = nn.LayerNorm(size.width)
        self.blocks = nn.Sequential(*(_Block(size.width, size.heads) for _ in range(size.depth)))
        self.norm = nn.LayerNorm(size.width)
        self._draw_starting_weights()

    @torch.no_grad()
    def _draw_starting_weights(self) -> None:
        _draw_normal(self.pos_embed)
        nn.init.normal_(self.cls_token, std=1e-6)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                _draw_normal(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the class token and the patches' tokens, [N, 1 + patches, width], of images [N, 3, S, S]."""
        patches = self.patch_embed(images)
        class_tokens = self.cls_token.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([class_tokens, patches], 1) + self.pos_embed
        output: Tensor = self.norm(self.blocks(self.norm_pre(tokens)))
        return output


def _draw_normal(weight: Tensor) -> None:
    """Draw from a truncated normal by inverting its distribution function, so that a seed gives timm's weights."""
    weight.uniform_(-1, 1).erfinv_().mul_(_INIT_STD * math.sqrt(2)).clamp_(-2, 2)
