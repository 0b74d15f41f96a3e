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
from vda_dist.methods.start import Start
from vda_dist.models.layers.attention import AttentionBlock, FeedForwardBlock, PooledSelfAttention, masked_mean
from vda_dist.models.layers.discriminators import Discriminator, Discriminators
from vda_dist.models.layers.masks import PersonMasking
from vda_dist.models.layers.relations import TemporalRelations

_KEY_WIDTH = 32
_AGREEMENT_RANGE = 3.0  # It gives the agreement's discriminator an input about as large as a normalised channel.


class HumanEncoder(nn.Module):
    def __init__(self, blueprint: Blueprint, settings: HctSettings) -> None:
        super().__init__()
        self.self_attention = PooledSelfAttention(blueprint.width, _KEY_WIDTH) if settings.self_attention else None
        self.projection = nn.Linear(blueprint.width, blueprint.hidden)
        self.relations = TemporalRelations(blueprint.hidden, blueprint.hidden, blueprint.clips)

    def forward(self, human: Tensor, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the projected tokens [B, M, D_v] and Z_hm [B, M - 1, D_v] of equation 3, from human [B, M, D]."""
        tokens = self.projection(human)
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


@dataclass(frozen=True)
class Pooled:
    """The inputs of the two encoders, each [B, M, D], and the start's logits."""

    human: Tensor
    context: Tensor
    start: Tensor


@dataclass
class Features:
    """The network's features of B videos. `aligned` holds the input of each discriminator, under its name."""

    video: Tensor  # H(Z_hc), [B, D_v]
    start: Tensor  # The start's logits
    human: Tensor | None = None  # H(Z_hm), [B, D_v]
    context: Tensor | None = None  # The pooled context cells, [B, M, D]
    aligned: dict[str, Tensor] = field(default_factory=dict)


class HctNetwork(Network):
    training_only = ("discriminators", "agreement_discriminator", "human_classifier", "context_classifier")

    def __init__(self, blueprint: Blueprint, settings: HctSettings) -> None:
        super().__init__()
        width = blueprint.hidden
        scales = blueprint.clips - 1
        self.settings = settings
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.masking = PersonMasking()
        self.human_encoder = HumanEncoder(blueprint, settings) if settings.human else None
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

        self.agreement_discriminator = Discriminator(1, width) if self.start.is_on and self.human_classifier else None
        self.discriminators = nn.ModuleDict({"video": Discriminator(width, width)})
        if settings.human:
            self.discriminators["human_tokens"] = Discriminator(width, width)
            self.discriminators["human_scales"] = Discriminators(scales, width, width)
        for layer in range(settings.context_layers if settings.context else 0):
            self.discriminators[f"context_{layer}"] = Discriminator(width, width)
        for layer in range(decoder_layers):
            self.discriminators[f"interaction_{layer}"] = Discriminators(scales, width, width)

    def is_human(self, videos: Videos, maps: Tensor) -> Tensor:
        """Return which cells of `maps` [B, M, D, h, w] are human, [B, M, C]."""
        assert videos.boxes is not None
        mask: Tensor = self.masking(videos.boxes, *maps.shape[-2:]).flatten(2)
        is_human = mask >= self.settings.mask_threshold
        if not self.settings.min_cells:
            return is_human
        # Cells that tie are all taken, so a clip without any box is all human.
        likeliest = mask.topk(min(self.settings.min_cells, mask.shape[-1])).values
        return is_human | (mask >= likeliest[..., -1:])

    def cells(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the feature maps as [B, M, C, D], and which cells are human, [B, M, C]."""
        maps = self.encoder.maps(videos)
        return _as_cells(maps), self.is_human(videos, maps)

    def pooled(self, videos: Videos) -> Pooled:
        """Pool each clip's human cells, as equation 2 does, and its context cells. A part with no cell gives zeros."""
        stream_maps = self.encoder.stream_maps(videos)
        is_human = self.is_human(videos, stream_maps[0])
        if self.settings.self_attention:
            cells = _as_cells(self.encoder.maps(videos, stream_maps))
            attention = self.human_encoder.self_attention if self.human_encoder else None
            human = (attention or masked_mean)(cells, is_human)
            context = masked_mean(cells, ~is_human)
        else:
            human = self._mean_of(is_human, videos, stream_maps)
            context = self._mean_of(~is_human, videos, stream_maps)
        start = self.start.logits(self.encoder, videos, stream_maps)
        return Pooled(self._as_human(human), self.as_context(context), start)

    def _mean_of(self, is_chosen: Tensor, videos: Videos, stream_maps: list[Tensor]) -> Tensor:
        """Return the mean of some cells, [B, M, D]. It is taken before standardising, which saves most of the work."""
        means = [masked_mean(maps.flatten(3).mT, is_chosen)[..., None, None] for maps in stream_maps]
        return self.encoder.maps(videos, means).flatten(2) * is_chosen.any(-1, keepdim=True)

    def _as_human(self, features: Tensor) -> Tensor:
        """Normalise the pooled human cells [B, M, D].

        A transformer's cells all know the scene. With `dynamic_human` they lose their mean over the video's clips,
        and the scene with it.
        """
        if not self.settings.dynamic_human:
            return _normalised(features)
        appearance = features[..., : self.encoder.backbone_width]
        blocks = [appearance - appearance.mean(1, keepdim=True)]
        if self.encoder.added:
            blocks.append(features[..., self.encoder.backbone_width :])
        # The clips are normalised together, so that one in which little happens stays small.
        return torch.cat([F.layer_norm(block, block.shape[1:]) for block in blocks], -1)

    def as_context(self, features: Tensor) -> Tensor:
        """Normalise context features [..., D]. With `dynamic_human`, the motion's channels are set to zero."""
        if not self.settings.dynamic_human:
            return _normalised(features)
        appearance = _normalised(features[..., : self.encoder.backbone_width])
        return F.pad(appearance, (0, features.shape[-1] - self.encoder.backbone_width))

    def features(self, videos: Videos) -> Features:
        pooled = self.pooled(videos)
        aligned = {}
        branches = []  # The tokens from which the video's features are pooled
        human = None
        context = None
        if self.human_encoder:
            aligned["human_tokens"], aligned["human_scales"] = self.human_encoder(pooled.human, videos)
            branches.append(aligned["human_scales"])
            human = aligned["human_scales"].mean(1)
        if self.context_encoder:
            context = pooled.context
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
        return Features(aligned["video"], pooled.start, human, context, aligned)

    def classify(self, videos: Videos) -> Tensor:
        return self.logits(self.features(videos), videos)

    def logits(self, features: Features, videos: Videos) -> Tensor:
        """Return the logits of equation 10, added to the start's."""
        return self.start.added_to(self.classifier(features.video), features.start, videos)

    def agreement(self, features: Features) -> Tensor:
        """Return how likely the human classifier and the whole network are to name the same class, centred, [B, 1].

        Only the start gets a gradient. So a target that is aligned in this weighs down those of the baseline's blocks
        that contradict what the people do, as a misleading background does.
        """
        assert self.human_classifier
        human = self.human_classifier(features.human).detach().float().softmax(-1)
        whole = (self.classifier(features.video).detach() + features.start).float().softmax(-1)
        probability: Tensor = (human * whole).sum(-1, keepdim=True)
        return (_AGREEMENT_RANGE * (probability - 0.5)).to(features.video.dtype)

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        maps = self.encoder.stream_maps(videos)[0]
        return {"masks": self.is_human(videos, maps).unflatten(2, maps.shape[-2:])}


def _as_cells(maps: Tensor) -> Tensor:
    """Turn maps [B, M, D, h, w] into [B, M, C, D]."""
    return maps.flatten(3).mT.contiguous()


def _normalised(features: Tensor) -> Tensor:
    return F.layer_norm(features, features.shape[-1:])
