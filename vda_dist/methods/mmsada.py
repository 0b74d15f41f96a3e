"""Multi-modal self-supervised adversarial domain adaptation (Munro and Damen, CVPR 2020).

docs/methods.md says what this was built from, and where it departs from that.

The authors' second stage scales all but the discriminators' losses by 0.2. The same is had here with
`method.align_lr_scale=0.02 train.discriminator_lr_scale=5`.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from vda_dist.config.schema import Config, Count, NonNegative, Positive
from vda_dist.core.errors import UserError
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import Blueprint, Method, Network, Outcome, Stage, require_whole_batches
from vda_dist.methods.losses import cross_entropy, domain_loss, ramp, supervised
from vda_dist.methods.start import Start
from vda_dist.models.layers.basic import mlp, reverse_gradient
from vda_dist.models.layers.discriminators import Discriminators

_PRETRAINING_SHARE = 0.5  # Its authors take 3,000 steps to pre-train, and then 6,000 to adapt.


def correspondence_loss(head: nn.Module, rgb: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss and the accuracy of telling whether a clip of RGB and one of flow [n, M, D] show one video.

    A clip of RGB is paired with the flow of another clip of its video (class 1), and of another video (class 0).
    """
    same_video = flow.roll(1, 1)
    other_video = same_video.roll(1, 0)
    logits = head(torch.stack([torch.cat([rgb, other_video], -1), torch.cat([rgb, same_video], -1)]))
    labels = torch.arange(2, device=logits.device)
    correct = logits.argmax(-1) == labels[:, None, None]
    return cross_entropy(logits, labels).mean(), correct.float().mean()


class MmSadaNetwork(Network):
    """One linear classifier on both streams' features gives the sum of two classifiers' logits."""

    training_only = ("correspondence", "discriminators")

    def __init__(self, blueprint: Blueprint, head_hidden: int) -> None:
        super().__init__()
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        rgb_width = self.encoder.blocks[0].width
        self.widths = [rgb_width, blueprint.width - rgb_width]  # The motion histograms count as part of the flow.
        self.embeddings = nn.ModuleList(replace(blueprint, width=width).hidden_layer() for width in self.widths)
        self.classifier = blueprint.classifier(2 * blueprint.hidden)
        self.correspondence = mlp(2 * blueprint.hidden, head_hidden, 2)
        self.discriminators = Discriminators(2, blueprint.hidden + self.start.width, head_hidden)

    def features(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return each clip's RGB and flow features, [B, M, 2, hidden], and the start's logits."""
        clips, start = self.start.clip_features(self.encoder, videos)
        streams = clips.split(self.widths, -1)
        return torch.stack([embed(stream) for embed, stream in zip(self.embeddings, streams, strict=True)], 2), start

    def logits(self, features: Tensor, start: Tensor, videos: Videos) -> Tensor:
        return self.start.added_to(self.classifier(features.mean(1).flatten(1)), start, videos)

    def classify(self, videos: Videos) -> Tensor:
        return self.logits(*self.features(videos), videos)


@dataclass(frozen=True)
class MmSada(Method):
    correspondence_weight: NonNegative
    weight: NonNegative  # The scale of the reversed gradients, once they have ramped up
    align_lr_scale: Positive  # The factor on the learning rate in the second stage
    head_hidden: Count  # The hidden width of the discriminators and of the correspondence classifier

    def check(self, config: Config, encoder_learns: bool) -> None:
        require_whole_batches(config)
        if len(config.streams) < 2 or config.fuses_scores:
            raise UserError(
                f"method={self.name} learns from how RGB and flow go together. It needs streams=[rgb,flow] and "
                "flow.fusion=features."
            )
        if config.train.batch_size < 2:
            raise UserError(f"method={self.name} pairs each video with another. Raise train.batch_size to 2 or more.")

    def network(self, blueprint: Blueprint) -> MmSadaNetwork:
        return MmSadaNetwork(blueprint, self.head_hidden)

    def stages(self) -> list[Stage[MmSadaNetwork]]:
        return [
            Stage(
                "correspond",
                learns=("encoder", "start", "embeddings", "classifier", "correspondence"),
                losses=partial(self.losses, aligns=False),
                share=_PRETRAINING_SHARE,
                ignores=("method.weight", "method.align_lr_scale"),
            ),
            Stage("adapt", None, self.losses, lr_scale=self.align_lr_scale),
        ]

    def losses(self, network: MmSadaNetwork, batch: Batch, aligns: bool = True) -> Outcome:
        source, source_start = network.features(batch.source)
        target, target_start = network.features(batch.target)
        by_domain = [torch.stack(_correspondence_terms(network, features, batch)) for features in (source, target)]
        loss, accuracy = torch.stack(by_domain).mean(0)
        outcome = Outcome({"correspondence": self.correspondence_weight * loss}, {"correspondence_accuracy": accuracy})
        if aligns:
            clips = network.start.joined(torch.cat([source, target]), torch.cat([source_start, target_start]))
            logits = network.discriminators(clips.flatten(0, 1), self.weight * ramp(batch.progress))
            domain, domain_accuracy = domain_loss(logits.unflatten(0, clips.shape[:2]), batch)
            # `domain` is the mean over the two streams, and the paper adds their losses.
            outcome |= Outcome({"domain": 2 * domain}, {"domain_accuracy": domain_accuracy})
        return supervised(network.logits(source, source_start, batch.source), batch.source) | outcome


def _correspondence_terms(network: MmSadaNetwork, features: Tensor, batch: Batch) -> list[Tensor]:
    """Return this rank's part of `correspondence_loss` over all ranks' videos of one domain.

    Every rank computes the whole loss and divides it by the number of ranks, so that the head's gradients add up to
    the right one. A video's features get a gradient on one rank only, so theirs is multiplied back.
    """
    ranks = batch.context.world_size
    features = reverse_gradient(features, -ranks)  # A negative scale multiplies the gradient without reversing it.
    whole = batch.whole(features.flatten(1)).unflatten(1, features.shape[1:])
    return [value / ranks for value in correspondence_loss(network.correspondence, *whole.unbind(2))]
