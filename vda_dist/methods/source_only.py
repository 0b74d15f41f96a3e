"""No adaptation: the model that every other method has to beat."""

from dataclasses import dataclass

from torch import Tensor, nn

from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import Blueprint, Level, Method, Network, Outcome, Stage, accuracy
from vda_dist.methods.losses import classification_loss


class MeanNetwork(Network):
    """Backbone, one hidden layer and a linear classifier.

    Clips are averaged before the hidden layer at the `video` level, and after it at the `clip` level.
    """

    def __init__(self, blueprint: Blueprint, level: Level) -> None:
        super().__init__()
        self.level = level
        self.encoder = blueprint.encoder()
        self.embedding = blueprint.hidden_layer()
        self.classifier = nn.Sequential(nn.Dropout(blueprint.dropout), nn.Linear(blueprint.hidden, blueprint.classes))

    def features(self, videos: Videos) -> Tensor:
        """[B, clips, hidden] at the clip level, [B, 1, hidden] at the video level."""
        clips = self.encoder.clip_features(videos.inputs)
        features: Tensor = self.embedding(clips if self.level == "clip" else clips.mean(1, keepdim=True))
        return features

    def classify(self, videos: Videos) -> Tensor:
        logits: Tensor = self.classifier(self.features(videos).mean(1))
        return logits


@dataclass(frozen=True)
class SourceOnly(Method):
    level: Level

    def network(self, blueprint: Blueprint) -> MeanNetwork:
        return MeanNetwork(blueprint, self.level)

    def stages(self) -> list[Stage[MeanNetwork]]:
        return [Stage("source", ("encoder", "embedding", "classifier"), self.losses, domains=("source",))]

    def losses(self, network: MeanNetwork, batch: Batch) -> Outcome:
        logits = network.classify(batch.source)
        return Outcome(
            {"classification": classification_loss(logits, batch.source)},
            {"source_accuracy": accuracy(logits, batch.source)},
        )
