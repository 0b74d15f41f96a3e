"""No adaptation: the model that every other method has to beat."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from vda_dist.config.schema import Config
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import LABELLED, Blueprint, Level, Method, Network, Outcome, Stage, require_relations
from vda_dist.methods.losses import supervised
from vda_dist.methods.start import Start
from vda_dist.models.layers.relations import TemporalRelations


@dataclass(frozen=True)
class Outputs:
    """What a `PlainNetwork` makes of B videos. The features end with the channels of the network's start."""

    logits: Tensor  # [B, classes]
    clips: Tensor  # [B, clips or 1, width]
    video: Tensor  # [B, width]


class PlainNetwork(Network):
    """A backbone, one hidden layer, pooling over clips, and a linear classifier."""

    def __init__(self, blueprint: Blueprint, settings: "SourceOnly") -> None:
        super().__init__()
        hidden = blueprint.hidden
        uses_relations = settings.pooling == "relations"
        self.averages_first = settings.level == "video" and not uses_relations
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.embedding = blueprint.hidden_layer()
        self.classifier = blueprint.classifier(hidden)
        self.relations: nn.Module | None = (
            TemporalRelations(hidden, hidden, blueprint.clips) if uses_relations else None
        )

    def features(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the features of the clips, [B, clips or 1, hidden], and those of the whole video, [B, hidden]."""
        return self._embed(self.encoder.clip_features(videos), videos)

    def outputs(self, videos: Videos) -> Outputs:
        """Return the logits, and the features that a method may align."""
        encoded, start = self.start.clip_features(self.encoder, videos)
        clips, video = self._embed(encoded, videos)
        logits = self.start.added_to(self.classifier(video), start, videos)
        return Outputs(logits, self.start.joined(clips, start), self.start.joined(video, start))

    def _embed(self, clips: Tensor, videos: Videos) -> tuple[Tensor, Tensor]:
        clips = self.embedding(clips.mean(1, keepdim=True) if self.averages_first else clips)
        rows = self.relations(clips, videos.uniform) if self.relations else clips
        return clips, rows.mean(1)

    def classify(self, videos: Videos) -> Tensor:
        return self.outputs(videos).logits


@dataclass(frozen=True)
class SourceOnly(Method):
    level: Level  # Whether the hidden layer sees each clip, or the mean of a video's clips
    pooling: Literal["mean", "relations"]

    def check(self, config: Config, encoder_learns: bool) -> None:
        if self.pooling == "relations":
            require_relations(config)

    def network(self, blueprint: Blueprint) -> PlainNetwork:
        return PlainNetwork(blueprint, self)

    def stages(self) -> list[Stage[PlainNetwork]]:
        return [Stage("source", None, self.losses, uses=LABELLED)]

    def losses(self, network: PlainNetwork, batch: Batch) -> Outcome:
        return supervised(network.classify(batch.source), batch.source)
