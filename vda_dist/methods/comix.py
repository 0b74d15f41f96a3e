"""Contrast and Mix (Sahoo et al., NeurIPS 2021).

docs/methods.md says what this was built from, and where it departs from that.

The default weights of the two losses are the authors' for UCF and HMDB, times a constant that their code has.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.config.schema import Config, Count, NonNegative, Positive, Share
from vda_dist.data.batch import Batch, Videos
from vda_dist.methods.base import (
    LABELLED,
    Blueprint,
    Method,
    Network,
    Outcome,
    Stage,
    require_relations,
    require_whole_batches,
)
from vda_dist.methods.contrastive import contrastive_loss, dot_products, equal_pairs, off_diagonal
from vda_dist.methods.losses import supervised
from vda_dist.methods.start import Start
from vda_dist.models.layers.attention import masked_mean

_SOURCE_SHARE = 0.4  # Its authors take 4,000 steps on the source, and then 10,000 to adapt.
_ADAPTATION_KEYS = ("mixing", "temperature", "confidence", "mixing_weight", "pseudo_label_weight")


def with_background(inputs: Tensor, other: Tensor, share: Tensor) -> Tensor:
    """Mix each of `inputs` [B, K, ...] with `share` [B] of the background of the `other` video in its place.

    A video's background is its median over time.
    """
    background = other.median(1, keepdim=True).values
    return torch.lerp(inputs, background, share.to(inputs.dtype).view(-1, *[1] * (inputs.dim() - 1)))


def slow_clips(draws: Tensor) -> Tensor:
    """Return a mask [B, M] of the clips that make each video's slow version.

    The video is cut into a quarter, a half or three quarters as many segments as it has clips, and each segment gives
    one random clip. `draws` [B, M + 1] are uniform random numbers.
    """
    keys = draws[:, 1:]
    clips = keys.shape[1]
    quarters = (3 * draws[:, :1]).long() + 1
    segment_count = (quarters * clips // 4).clamp_min(1)
    segments = torch.arange(clips, device=draws.device) * segment_count // clips
    same_segment = segments[..., None] == segments[:, None]
    return keys == (keys[:, None] * same_segment).amax(2)


def instance_loss(views: Tensor, temperature: float) -> Tensor:
    """Return L_bgm of class probabilities [n, views, classes]. A video's views are each other's positives."""
    rows = views.flatten(0, 1)
    video_ids = torch.arange(len(views), device=views.device)
    positive = equal_pairs(video_ids[:, None].expand(views.shape[:2]).flatten())
    return contrastive_loss(dot_products(rows, rows) / temperature, positive, off_diagonal(len(rows), rows.device))


def pseudo_label_loss(logits: Tensor, temperature: float, confidence: float) -> tuple[Tensor, Tensor]:
    """Return L_tpl of the fast and slow logits [n, 2, classes], and the share of videos that reach `confidence`."""
    fused = logits.detach().mean(1, keepdim=True).softmax(-1)
    confidences, labels = fused.expand_as(logits).flatten(0, 1).max(1)
    rows = logits.softmax(-1).flatten(0, 1)
    kept = confidences >= confidence
    compared = kept[:, None] & kept & off_diagonal(len(rows), rows.device)
    return contrastive_loss(dot_products(rows, rows) / temperature, equal_pairs(labels), compared), kept.float().mean()


class GraphLayer(nn.Module):
    """A graph convolution over the clips that are `present` [B, M], whose edges are learned similarities."""

    def __init__(self, width: int, outputs: int, affinity_width: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(width, affinity_width, bias=False)
        self.second = nn.Linear(width, affinity_width, bias=False)
        self.output = nn.Sequential(nn.Linear(width, outputs), nn.ReLU(), nn.Dropout(dropout))

    def forward(self, clips: Tensor, present: Tensor) -> Tensor:
        affinities = self.first(clips) @ self.second(clips).mT * self.first.out_features**-0.5
        edges = affinities.masked_fill(~present[..., None], -1e4).softmax(1) * present[:, None]
        result: Tensor = self.output(edges @ clips)
        return result


class CoMixNetwork(Network):
    """Two graph layers over a video's clips, their mean, and a linear classifier.

    That equals a third graph layer and the mean after it, because each clip's edges add up to 1.
    """

    def __init__(self, blueprint: Blueprint, affinity_width: int) -> None:
        super().__init__()
        hidden = blueprint.hidden
        self.encoder = blueprint.encoder()
        self.start = Start(blueprint, self.encoder)
        self.graph = nn.ModuleList(
            GraphLayer(width, hidden, affinity_width, blueprint.dropout) for width in (blueprint.width, hidden)
        )
        self.classifier = nn.Linear(hidden, blueprint.classes)

    def logits(self, clips: Tensor, present: Tensor | None = None) -> Tensor:
        """Classify videos by those of their `clips` [B, M, D] that are `present` [B, M], or by all of them."""
        if present is None:
            present = torch.ones_like(clips[..., 0], dtype=torch.bool)
        clips = F.layer_norm(clips, clips.shape[-1:])
        for layer in self.graph:
            clips = layer(clips, present)
        logits: Tensor = self.classifier(masked_mean(clips, present))
        return logits

    def classify(self, videos: Videos) -> Tensor:
        clips, start = self.start.clip_features(self.encoder, videos)
        return self.start.added_to(self.logits(clips), start, videos)


@dataclass(frozen=True)
class CoMix(Method):
    mixing: Share  # gamma: the largest share of the other domain's background
    temperature: Positive
    confidence: Share  # The probability that a pseudo-label needs
    mixing_weight: NonNegative  # lambda_bgm
    pseudo_label_weight: NonNegative  # lambda_tpl
    smoothing: Share  # Label smoothing of the source's classes
    affinity_width: Count

    def check(self, config: Config, encoder_learns: bool) -> None:
        require_relations(config)
        require_whole_batches(config)

    def network(self, blueprint: Blueprint) -> CoMixNetwork:
        return CoMixNetwork(blueprint, self.affinity_width)

    def stages(self) -> list[Stage[CoMixNetwork]]:
        later_keys = tuple(f"method.{key}" for key in _ADAPTATION_KEYS)
        return [
            Stage("source", None, self._supervised, LABELLED, _SOURCE_SHARE, ignores=later_keys, predicts=False),
            Stage("adapt", None, self.losses),
        ]

    def _supervised(self, network: CoMixNetwork, batch: Batch) -> Outcome:
        return supervised(network.classify(batch.source), batch.source, self.smoothing)

    def losses(self, network: CoMixNetwork, batch: Batch) -> Outcome:
        local_source = self._view_logits(network, batch.source, batch.target)
        local_target = self._view_logits(network, batch.target, batch.source)
        # The contrastive losses compare the videos of all ranks.
        source = batch.whole(local_source.flatten(1)).unflatten(1, (4, -1))
        target = batch.whole(local_target.flatten(1)).unflatten(1, (4, -1))
        source_mixing = instance_loss(source.softmax(-1), self.temperature)
        target_mixing = instance_loss(target.softmax(-1), self.temperature)
        background_mixing = source_mixing + target_mixing
        pseudo_label, labelled_share = pseudo_label_loss(target[:, :2], self.temperature, self.confidence)
        losses = {
            "background_mixing": self.mixing_weight * batch.part_of(background_mixing),
            "pseudo_label": self.pseudo_label_weight * batch.part_of(pseudo_label),
        }
        classification = supervised(local_source[:, 0], batch.source, self.smoothing)
        return classification | Outcome(losses, {"pseudo_labelled": batch.part_of(labelled_share)})

    def _view_logits(self, network: CoMixNetwork, videos: Videos, other: Videos) -> Tensor:
        """Return logits [B, 4, classes] of each video fast and slow, and then of both with the `other`'s background."""
        background_share = self.mixing * videos.uniform("mixing", 1)[:, 0]
        mixed_inputs = with_background(videos.inputs, other.inputs, background_share)
        first_stream = next(iter(videos.streams))
        mixed_videos = replace(videos, streams=videos.streams | {first_stream: mixed_inputs})
        clips, start = network.start.clip_features(network.encoder, videos)
        versions = (clips, network.encoder.clip_features(mixed_videos))
        slow = slow_clips(videos.uniform("slow", clips.shape[1] + 1))
        logits = [network.logits(version, present) for version in versions for present in (None, slow)]
        return network.start.added_to(torch.stack(logits, 1), start, videos)
