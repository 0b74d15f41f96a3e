"""Dual-head contrastive domain adaptation (Turrisi da Costa et al., WACV 2022).

docs/methods.md says what this was built from, and where it departs from that.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.config.schema import Config, NonNegative, Positive
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import Blueprint, Method, Network, Outcome, Stage, require_whole_batches
from vda_dist.methods.contrastive import contrastive_loss, dot_products, equal_pairs, off_diagonal
from vda_dist.methods.losses import entropy, supervised
from vda_dist.methods.start import Start
from vda_dist.models.layers.basic import mlp

_PROJECTION_WIDTH = 128
_MAX_RELATIVE_ENTROPY = 0.25  # A pseudo-label needs less than this share of the greatest possible entropy.
_SIMILARITY_THRESHOLD = 0.5  # The cosine above which the contrastive head takes two videos for one class


def _cosines(rows: Tensor, columns: Tensor) -> Tensor:
    return dot_products(F.normalize(rows), F.normalize(columns))


def same_class_loss(features: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Contrast each of `features` [n, D] with all the others. Those with its label are its positives."""
    similarities = _cosines(features, features) / temperature
    return contrastive_loss(similarities, equal_pairs(labels), off_diagonal(len(labels), labels.device))


def clip_loss(clips: Tensor, temperature: float) -> Tensor:
    """Contrast the clips [2, n, M, D] of two views of n videos.

    A clip's positive is the same clip in the other view. The clips of its own video in its own view are left out.
    """
    _, videos, clips_per_video, _ = clips.shape
    rows = clips.flatten(0, 2)
    indices = torch.arange(len(rows), device=clips.device)
    same_clip = equal_pairs(indices % (videos * clips_per_video))
    same_video_and_view = equal_pairs(indices // clips_per_video)
    return contrastive_loss(_cosines(rows, rows) / temperature, same_clip, ~same_video_and_view)


def inter_domain_loss(source: Tensor, labels: Tensor, target: Tensor, logits: Tensor, temperature: float) -> Tensor:
    """Contrast each video with those of the other domain. Those of its class are its positives.

    `labels` are the source's. A target video gets a pseudo-label from its `logits`, and takes part if they are sure.
    """
    rows = torch.cat([source, target])
    is_confident = entropy(logits.detach()) < _MAX_RELATIVE_ENTROPY * math.log(logits.shape[1])
    kept = F.pad(is_confident, (len(source), 0), value=True)
    is_target = torch.arange(len(rows), device=rows.device) >= len(source)
    positive = equal_pairs(torch.cat([labels, logits.argmax(1)]))
    compared = ~equal_pairs(is_target) & kept[:, None] & kept
    return contrastive_loss(_cosines(rows, rows) / temperature, positive, compared)


def consistency_loss(source_logits: Tensor, source: Tensor, target_logits: Tensor, target: Tensor) -> Tensor:
    """Make the classification head's logits agree for the pairs whose contrastive features are similar."""
    is_similar = _cosines(target.detach(), source.detach()) > _SIMILARITY_THRESHOLD
    return F.binary_cross_entropy_with_logits(dot_products(target_logits, source_logits), is_similar.float())


@dataclass(frozen=True)
class Heads:
    """The outputs of the two heads for n videos."""

    logits: Tensor  # [n, classes]
    contrastive_features: Tensor  # h, [n, hidden]
    projections: Tensor  # z, [n, 128]


class Co2aNetwork(Network):
    training_only = ("contrastive_head", "video_projection", "clip_projection")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        hidden = blueprint.hidden
        clips = blueprint.clips
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.embedding = nn.Sequential(*blueprint.hidden_layer(), nn.Dropout(blueprint.dropout))
        self.attention = nn.Sequential(mlp(clips * hidden, hidden, clips), nn.Sigmoid())
        self.class_head = nn.Sequential(mlp(hidden, hidden, hidden), nn.ReLU())
        self.classifier = nn.Linear(hidden, blueprint.classes)
        self.contrastive_head = nn.Sequential(mlp(hidden + self.start.width, hidden, hidden), nn.ReLU())
        self.video_projection = mlp(hidden, hidden, _PROJECTION_WIDTH)
        self.clip_projection = mlp(hidden, hidden, _PROJECTION_WIDTH)

    def clips(self, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return the clips' features, [B, M, hidden], and the start's logits."""
        clips, start = self.start.clip_features(self.encoder, videos)
        return self.embedding(clips), start

    def pooled(self, clips: Tensor) -> Tensor:
        """Return the videos' features [B, hidden], which are the mean of the clips under attention."""
        return torch.mean(self.attention(clips.flatten(1))[..., None] * clips, 1)

    def heads(self, clips: Tensor, start: Tensor, videos: Videos) -> Heads:
        video = self.pooled(clips)
        contrastive_features = self.contrastive_head(self.start.joined(video, start))
        logits = self.start.added_to(self.classifier(self.class_head(video)), start, videos)
        return Heads(logits, contrastive_features, self.video_projection(contrastive_features))

    def classify(self, videos: Videos) -> Tensor:
        clips, start = self.clips(videos)
        return self.start.added_to(self.classifier(self.class_head(self.pooled(clips))), start, videos)

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        clips, _ = self.clips(videos)
        return {"attention": F.normalize(self.attention(clips.flatten(1)), p=1)}


@dataclass(frozen=True)
class Co2a(Method):
    temperature: Positive
    source_weight: NonNegative  # The weight of the source's supervised contrastive loss
    view_weight: NonNegative  # The weight of the two losses between a target video's views
    inter_domain_weight: NonNegative
    consistency_weight: NonNegative

    def check(self, config: Config, encoder_learns: bool) -> None:
        require_whole_batches(config)

    def network(self, blueprint: Blueprint) -> Co2aNetwork:
        return Co2aNetwork(blueprint)

    def stages(self) -> list[Stage[Co2aNetwork]]:
        return [Stage("adapt", None, self.losses, second_view=True)]

    def losses(self, network: Co2aNetwork, batch: Batch) -> Outcome:
        assert batch.second_view
        temperature = self.temperature
        local_source = network.heads(*network.clips(batch.source), batch.source)
        target_views = [network.clips(view) for view in (batch.target, batch.second_view)]

        # The contrastive losses compare the videos of all ranks.
        source = _gathered(batch, local_source)
        target = _gathered(batch, *(network.heads(*view, batch.target) for view in target_views))
        clips = torch.stack([batch.whole(network.clip_projection(view).flatten(1)) for view, _ in target_views])
        labels = batch.whole(batch.source.labels[:, None])[:, 0].long()
        video_ids = torch.arange(len(target.logits), device=labels.device) % len(labels)

        inter_domain = inter_domain_loss(source.projections, labels, target.projections, target.logits, temperature)
        consistency = consistency_loss(
            source.logits, source.contrastive_features, target.logits, target.contrastive_features
        )
        losses = {
            "source_contrast": self.source_weight * same_class_loss(source.projections, labels, temperature),
            "video_contrast": self.view_weight * same_class_loss(target.projections, video_ids, temperature),
            "clip_contrast": self.view_weight * clip_loss(clips.unflatten(2, (-1, _PROJECTION_WIDTH)), temperature),
            "inter_domain_contrast": self.inter_domain_weight * inter_domain,
            "consistency": self.consistency_weight * consistency,
        }
        classification = supervised(local_source.logits, batch.source)
        return classification | Outcome({name: batch.part_of(loss) for name, loss in losses.items()})


def _gathered(batch: Batch, *views: Heads) -> Heads:
    """Return the outputs for all ranks' videos, one view after the other."""
    return Heads(
        logits=torch.cat([batch.whole(view.logits) for view in views]),
        contrastive_features=torch.cat([batch.whole(view.contrastive_features) for view in views]),
        projections=torch.cat([batch.whole(view.projections) for view in views]),
    )
