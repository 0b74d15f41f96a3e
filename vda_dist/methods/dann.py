"""Domain-adversarial training (Ganin et al., JMLR 2016), on clip features or on video features."""

from dataclasses import dataclass

import torch

from vda_dist.config import NonNegative, Share
from vda_dist.data.batch import Batch
from vda_dist.methods.base import Blueprint, Level, Method, Outcome, Stage, accuracy
from vda_dist.methods.losses import classification_loss, domain_loss, ramp
from vda_dist.methods.source_only import MeanNetwork
from vda_dist.models.layers import mlp, reverse_gradient


class DannNetwork(MeanNetwork):
    training_only = ("discriminator",)

    def __init__(self, blueprint: Blueprint, level: Level) -> None:
        super().__init__(blueprint, level)
        self.discriminator = mlp(blueprint.hidden, blueprint.hidden, 2)


@dataclass(frozen=True)
class Dann(Method):
    level: Level
    weight: NonNegative  # Of the reversed gradient, once it has ramped up.
    smoothing: Share  # Of the domain labels. A discriminator that is sure passes back no gradient.

    def network(self, blueprint: Blueprint) -> DannNetwork:
        return DannNetwork(blueprint, self.level)

    def stages(self) -> list[Stage[DannNetwork]]:
        return [Stage("adapt", ("encoder", "embedding", "classifier", "discriminator"), self.losses)]

    def losses(self, network: DannNetwork, batch: Batch) -> Outcome:
        source, target = network.features(batch.source), network.features(batch.target)
        logits = network.classifier(source.mean(1))
        # The discriminator lowers the domain loss, and the features behind the reversal raise it.
        both = reverse_gradient(torch.cat([source, target]), self.weight * ramp(batch.progress))
        source_domain, target_domain = network.discriminator(both).chunk(2)
        domain, domain_accuracy = domain_loss(source_domain, target_domain, batch, self.smoothing)
        return Outcome(
            {"classification": classification_loss(logits, batch.source), "domain": domain},
            {"source_accuracy": accuracy(logits, batch.source), "domain_accuracy": domain_accuracy},
        )
