"""A linear classifier on a video's normalised features, trained by gradient descent."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.config.schema import Share
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import LABELLED, Blueprint, Method, Network, Outcome, Stage
from vda_dist.methods.losses import supervised
from vda_dist.methods.start import Start

_FEATURE_NORM = 8.0  # Every feature vector has this length, so that one learning rate suits every width.


class LinearNetwork(Network):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.classifier = blueprint.classifier(blueprint.width)
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)  # With few videos, most of a random start would never be trained away.

    def classify(self, videos: Videos) -> Tensor:
        clips, start = self.start.clip_features(self.encoder, videos)
        return self.start.added_to(self.classifier(_FEATURE_NORM * F.normalize(clips.mean(1))), start, videos)


@dataclass(frozen=True)
class Linear(Method):
    smoothing: Share  # Label smoothing of the source's classes

    def network(self, blueprint: Blueprint) -> LinearNetwork:
        return LinearNetwork(blueprint)

    def stages(self) -> list[Stage[LinearNetwork]]:
        return [Stage("source", None, self.losses, uses=LABELLED)]

    def losses(self, network: LinearNetwork, batch: Batch) -> Outcome:
        return supervised(network.classify(batch.source), batch.source, self.smoothing)
