"""Temporal attentive adversarial adaptation (Chen et al., ICCV 2019)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.config.schema import Config, Count, NonNegative, Positive
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import Blueprint, Method, Network, Outcome, Stage, require_relations
from vda_dist.methods.losses import domain_loss, entropy, ramp, supervised
from vda_dist.methods.start import Start
from vda_dist.models.layers.discriminators import Discriminator, Discriminators
from vda_dist.models.layers.relations import TemporalRelations


def domain_attention(relations: Tensor, domain_logits: Tensor) -> Tensor:
    """Sum relations [B, scales, D] over the scales, each weighted by 2 minus its discriminator's entropy."""
    return ((2 - entropy(domain_logits))[..., None] * relations).sum(1)


def attentive_entropy(class_logits: Tensor, domain_logits: Tensor) -> Tensor:
    """Return the class entropy [B], weighted up for a video whose domain is hard to tell."""
    return (1 + entropy(domain_logits)) * entropy(class_logits)


class Ta3nNetwork(Network):
    """Prediction keeps the relations' discriminators, as they give the attention."""

    training_only = ("frame_discriminator", "video_discriminator")

    def __init__(self, blueprint: Blueprint, settings: "Ta3n") -> None:
        super().__init__()
        frame_width = blueprint.hidden
        relation_width = settings.relation_hidden
        self.normalises = settings.normalise
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.shared = nn.Sequential(nn.Linear(blueprint.width, frame_width), nn.ReLU(), nn.Dropout(blueprint.dropout))
        self.relations = TemporalRelations(frame_width, relation_width, blueprint.clips)
        self.dropout = nn.Dropout(blueprint.dropout)
        self.classifier = nn.Linear(relation_width, blueprint.classes)
        self.frame_discriminator = Discriminator(frame_width, frame_width)
        self.relation_discriminators = Discriminators(blueprint.clips - 1, relation_width, relation_width)
        self.video_discriminator = Discriminator(relation_width + self.start.width, relation_width)
        if settings.init_std:  # Its authors leave the relations and their discriminators as torch makes them.
            parts = nn.ModuleList([self.shared, self.classifier, self.frame_discriminator, self.video_discriminator])
            for layer in parts.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.normal_(layer.weight, std=settings.init_std)
                    nn.init.zeros_(layer.bias)

    def features(self, videos: Videos, reversal: float = 0.0) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the frames' features, the relations' domain logits, the videos' features and the class logits.

        Their shapes are [B, M, frame width], [B, M - 1, 2], [B, relation width + the start's] and [B, classes].
        """
        frames, start = self.start.clip_features(self.encoder, videos)
        frames = self.shared(F.layer_norm(frames, frames.shape[-1:]) if self.normalises else frames)
        relations = self.relations(frames, videos.uniform)
        domain_logits = self.relation_discriminators(relations, reversal)
        video = self.dropout(domain_attention(relations, domain_logits))
        logits = self.start.added_to(self.classifier(video), start, videos)
        return frames, domain_logits, self.start.joined(video, start), logits

    def classify(self, videos: Videos) -> Tensor:
        return self.features(videos)[-1]


@dataclass(frozen=True)
class Ta3n(Method):
    """Each domain loss has weight 1; only the gradient that it reverses is scaled."""

    relation_hidden: Count
    frame_reversal: NonNegative
    relation_reversal: NonNegative
    video_reversal: NonNegative
    entropy_weight: NonNegative
    normalise: bool  # Whether the backbone's features are layer-normalised
    ramp: bool  # Whether the reversed gradients rise from 0, as DANN's does
    init_std: Positive | None = None  # The deviation of the starting weights. Without it, they are torch's.

    def check(self, config: Config, encoder_learns: bool) -> None:
        require_relations(config)

    def network(self, blueprint: Blueprint) -> Ta3nNetwork:
        return Ta3nNetwork(blueprint, self)

    def stages(self) -> list[Stage[Ta3nNetwork]]:
        return [Stage("adapt", None, self.losses)]

    def losses(self, network: Ta3nNetwork, batch: Batch) -> Outcome:
        strength = ramp(batch.progress) if self.ramp else 1.0
        source = network.features(batch.source, strength * self.relation_reversal)
        target = network.features(batch.target, strength * self.relation_reversal)
        frames, relation_domain_logits, features, logits = map(torch.cat, zip(source, target, strict=True))
        video_domain_logits = network.video_discriminator(features, strength * self.video_reversal)
        video_loss, domain_accuracy = domain_loss(video_domain_logits, batch)
        frame_domain_logits = network.frame_discriminator(frames, strength * self.frame_reversal)
        frame_loss, _ = domain_loss(frame_domain_logits, batch)
        relation_loss, _ = domain_loss(relation_domain_logits, batch)
        losses = {
            "frame_domain": frame_loss,
            "relation_domain": relation_loss,
            "video_domain": video_loss,
            "attentive_entropy": self.entropy_weight * batch.mean(attentive_entropy(logits, video_domain_logits)),
        }
        return supervised(logits.chunk(2)[0], batch.source) | Outcome(losses, {"domain_accuracy": domain_accuracy})
