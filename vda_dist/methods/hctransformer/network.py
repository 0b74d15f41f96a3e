"""The network of equation 1.

In shapes, there are B videos of M clips. A clip's map has C cells of D channels, and a token has D_v channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.methods.base import Blueprint, Network
from vda_dist.methods.hctransformer.settings import HctSettings
from vda_dist.models.layers.attention import AttentionBlock, FeedForwardBlock, PooledSelfAttention, masked_mean
from vda_dist.models.layers.discriminators import Discriminator, Discriminators
from vda_dist.models.layers.masks import PersonMasking
from vda_dist.models.layers.relations import TemporalRelations

_KEY_WIDTH = 32


class HumanEncoder(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.self_attention = PooledSelfAttention(blueprint.width, _KEY_WIDTH)
        self.projection = nn.Linear(blueprint.width, blueprint.hidden)
        self.relations = TemporalRelations(blueprint.hidden, blueprint.hidden, blueprint.clips)

    def forward(self, cells: Tensor, is_human: Tensor, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the projected human tokens [B, M, D_v] of equation 2, and Z_hm [B, M - 1, D_v] of equation 3."""
        tokens = self.projection(_normalised(self.self_attention(cells, is_human)))
        return tokens, _normalised(self.relations(tokens, videos.uniform))


class ContextLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, prototypes: bool) -> None:
        super().__init__()
        self.self_attention = AttentionBlock(width, heads)
        self.cross_attention = AttentionBlock(width, heads) if prototypes else None
        self.feed_forward = FeedForwardBlock(width, dropout)

    def forward(self, tokens: Tensor, prototypes: Tensor | None) -> Tensor:
        """Apply equation 6 to the context tokens [B, M, D_v], with the prototypes [1, K, D_v]."""
        tokens = self.self_attention(tokens, tokens)
        if self.cross_attention:
            tokens = self.cross_attention(tokens, prototypes)
        result: Tensor = self.feed_forward(tokens)
        return result


class ContextEncoder(nn.Module):
    def __init__(self, blueprint: Blueprint, settings: HctSettings) -> None:
        super().__init__()
        self.projection = nn.Linear(blueprint.width, blueprint.hidden)
        self.position = nn.Parameter(0.02 * torch.randn(blueprint.clips, blueprint.hidden))
        self.layers = nn.ModuleList(
            ContextLayer(blueprint.hidden, settings.heads, blueprint.dropout, settings.uses_prototypes)
            for _ in range(settings.context_layers)
        )

    def forward(self, context: Tensor, centres: Tensor | None) -> list[Tensor]:
        """Return Z_0 to Z_Le of equations 5 and 6, each [B, M, D_v], from context [B, M, D] and centres [K, D]."""
        outputs = [self.projection(context) + self.position]
        prototypes = None if centres is None else self.projection(centres)[None]
        for number, layer in enumerate(self.layers, start=1):
            outputs.append(layer(outputs[-1], prototypes))
            if prototypes is not None and number < len(self.layers):
                prototypes = layer(prototypes, prototypes)
        return outputs


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.cross_attention = AttentionBlock(width, heads)
        self.feed_forward = FeedForwardBlock(width, dropout)

    def forward(self, human: Tensor, context: Tensor) -> Tensor:
        """Apply equation 8: the human tokens [B, M - 1, D_v] attend to the context tokens [B, M, D_v]."""
        result: Tensor = self.feed_forward(self.cross_attention(human, context))
        return result


class Prototypes(nn.Module):
    """Each domain's K-means centres, [K, D]."""

    is_constant_in_a_stage = True

    def __init__(self, count: int, width: int, domains: Sequence[Domain]) -> None:
        super().__init__()
        for domain in domains:
            self.register_buffer(domain.name, torch.zeros(count, width))


@dataclass
class Features:
    """The network's features of B videos. `aligned` holds the input of each discriminator, under its name."""

    video: Tensor  # H(Z_hc), [B, D_v]
    human: Tensor | None = None  # H(Z_hm), [B, D_v]
    context: Tensor | None = None  # The pooled context cells, [B, M, D]
    aligned: dict[str, Tensor] = field(default_factory=dict)


class HctNetwork(Network):
    training_only = ("discriminators", "human_classifier", "context_classifier")

    def __init__(self, blueprint: Blueprint, settings: HctSettings) -> None:
        super().__init__()
        width = blueprint.hidden
        scales = blueprint.clips - 1
        self.mask_threshold = settings.mask_threshold
        self.encoder = blueprint.encoder()
        self.masking = PersonMasking()
        self.human_encoder = HumanEncoder(blueprint) if settings.human else None
        self.context_encoder = ContextEncoder(blueprint, settings) if settings.context else None
        self.prototypes = (
            Prototypes(settings.prototypes, blueprint.width, blueprint.domains) if settings.uses_prototypes else None
        )
        decoder_layers = settings.decoder_layers if settings.uses_decoder else 0
        self.decoder = nn.ModuleList(
            DecoderLayer(width, settings.heads, blueprint.dropout) for _ in range(decoder_layers)
        )
        self.classifier = blueprint.classifier(width)
        # Without the context encoder, `classifier` already classifies the human features.
        self.human_classifier = blueprint.classifier(width) if settings.human and settings.context else None
        self.context_classifier = nn.Linear(blueprint.width, blueprint.classes) if settings.uses_prototypes else None

        self.discriminators = nn.ModuleDict({"video": Discriminator(width, width)})
        if settings.human:
            self.discriminators["human_tokens"] = Discriminator(width, width)
            self.discriminators["human_scales"] = Discriminators(scales, width, width)
        for layer in range(settings.context_layers if settings.context else 0):
            self.discriminators[f"context_{layer}"] = Discriminator(width, width)
        for layer in range(decoder_layers):
            self.discriminators[f"interaction_{layer}"] = Discriminators(scales, width, width)

    def cells(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the feature maps as [B, M, C, D], and which cells are human, [B, M, C]."""
        assert videos.boxes is not None
        maps = self.encoder.maps(videos)
        mask = self.masking(videos.boxes, *maps.shape[-2:])
        return maps.flatten(3).mT.contiguous(), mask.flatten(2) >= self.mask_threshold

    def pooled_context(self, cells: Tensor, is_human: Tensor) -> Tensor:
        """Return the mean of each clip's context cells, [B, M, D]. A clip that is all person gives zeros."""
        return _normalised(masked_mean(cells, ~is_human))

    def features(self, videos: Videos) -> Features:
        cells, is_human = self.cells(videos)
        aligned = {}
        branches = []  # The tokens from which the video's features are pooled
        human = None
        context = None
        if self.human_encoder:
            aligned["human_tokens"], aligned["human_scales"] = self.human_encoder(cells, is_human, videos)
            branches.append(aligned["human_scales"])
            human = aligned["human_scales"].mean(1)
        if self.context_encoder:
            context = self.pooled_context(cells, is_human)
            centres = self.prototypes.get_buffer(videos.domain.name) if self.prototypes else None
            outputs = self.context_encoder(context, centres)
            aligned |= {f"context_{layer}": output for layer, output in enumerate(outputs[1:])}
            branches.append(outputs[-1])
        if self.decoder:
            interaction, context_tokens = branches
            for layer, decode in enumerate(self.decoder):
                interaction = decode(interaction, context_tokens)
                aligned[f"interaction_{layer}"] = interaction
            branches = [interaction]
        # H is the mean over scales. With no decoder, the two encoders' means are added.
        aligned["video"] = torch.stack([tokens.mean(1) for tokens in branches]).sum(0)
        return Features(aligned["video"], human, context, aligned)

    def classify(self, videos: Videos) -> Tensor:
        logits: Tensor = self.classifier(self.features(videos).video)
        return logits

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        _, is_human = self.cells(videos)
        map_size = self.encoder.maps(videos).shape[-2:]
        return {"masks": is_human.unflatten(2, map_size)}


def _normalised(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])
