"""Domain-adversarial training (Ganin et al., JMLR 2016), on clip features or on video features."""

from dataclasses import dataclass

import torch

from vda_dist.config.schema import NonNegative, Share
from vda_dist.data.batch import Batch
from vda_dist.methods.base import Blueprint, Outcome, Stage
from vda_dist.methods.losses import domain_loss, ramp, supervised
from vda_dist.methods.source_only import PlainNetwork, SourceOnly
from vda_dist.models.layers.discriminators import Discriminator


@dataclass(frozen=True)
class Dann(SourceOnly):
    weight: NonNegative  # The scale of the reversed gradient, once it has ramped up
    smoothing: Share  # Label smoothing of the domains. A discriminator that is sure passes back no gradient.

    def network(self, blueprint: Blueprint) -> PlainNetwork:
        network = super().network(blueprint)
        network.add_module("discriminator", Discriminator(blueprint.hidden + network.start.width, blueprint.hidden))
        network.training_only = ("discriminator",)
        return network

    def stages(self) -> list[Stage[PlainNetwork]]:
        return [Stage("adapt", None, self.losses)]

    def losses(self, network: PlainNetwork, batch: Batch) -> Outcome:
        source = network.outputs(batch.source)
        target = network.outputs(batch.target)
        aligned = torch.cat([source.clips, target.clips] if self.level == "clip" else [source.video, target.video])
        logits = network.get_submodule("discriminator")(aligned, self.weight * ramp(batch.progress))
        domain, domain_accuracy = domain_loss(logits, batch, self.smoothing)
        adversarial = Outcome({"domain": domain}, {"domain_accuracy": domain_accuracy})
        return supervised(source.logits, batch.source) | adversarial
