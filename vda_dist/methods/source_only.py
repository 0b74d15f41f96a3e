"""No adaptation: the model that every other method has to beat."""

from dataclasses import dataclass

from torch import Tensor, nn

from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import Blueprint, Method, Network, Outcome, Stage, accuracy
from vda_dist.methods.losses import classification_loss


class ClipNetwork(Network):
    """Backbone, one hidden layer on each clip, the mean over clips, and a linear classifier."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder = blueprint.encoder()
        self.embedding = nn.Sequential(nn.Linear(blueprint.width, blueprint.hidden), nn.ReLU())
        self.classifier = nn.Sequential(
            nn.Dropout(blueprint.dropout), nn.Linear(blueprint.hidden, blueprint.classes)
        )

    def clip_features(self, videos: Videos) -> Tensor:
        """[B, clips, hidden]"""
        features: Tensor = self.embedding(self.encoder.clip_features(videos.inputs))
        return features

    def classify(self, videos: Videos) -> Tensor:
        logits: Tensor = self.classifier(self.clip_features(videos).mean(1))
        return logits


@dataclass(frozen=True)
class SourceOnly(Method):
    def network(self, blueprint: Blueprint) -> ClipNetwork:
        return ClipNetwork(blueprint)

    def stages(self) -> list[Stage[ClipNetwork]]:
        return [Stage("source", ("encoder", "embedding", "classifier"), self.losses, domains=("source",))]

    def losses(self, network: ClipNetwork, batch: Batch) -> Outcome:
        logits = network.classify(batch.source)
        return Outcome(
            {"classification": classification_loss(logits, batch.source)},
            {"source_accuracy": accuracy(logits, batch.source)},
        )
