"""The default's network: a linear layer on a few blocks of features, each of which describes a whole video."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.data.loading.split import Split, labels_of, sample_of
from vda_dist.evaluation.comparison import Review, TargetUse
from vda_dist.evaluation.ood import DEFAULT_IDLE_THRESHOLD, MAX_EXEMPLARS, Aspects
from vda_dist.methods.base import Blueprint, Network, TrainingData
from vda_dist.methods.encoder import Block
from vda_dist.methods.vda.adaptation import Target, lively
from vda_dist.methods.vda.domain_linear import DomainLinear
from vda_dist.methods.vda.linear_map import EMBEDDING, Array, Layout, LinearMap, Mask
from vda_dist.methods.vda.referee import Referee
from vda_dist.methods.vda.source_sums import MAX_VIDEOS, sample_features
from vda_dist.methods.vda.stored_source import StoredSource
from vda_dist.methods.vda.target_labels import TargetLabels
from vda_dist.models.layers.basic import Shared
from vda_dist.models.masking import Masking

_RADIUS = 8.0  # The length of the features that the probe is given, so that one learning rate suits every width


class VdaNetwork(Network):
    """`probe` stands in for the classifier while a backbone learns, and `source` is kept between the stages."""

    training_only: tuple[str, ...] = ("probe", "source")
    calibrates_itself = True
    classifier: DomainLinear

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder, text = blueprint.encoder(), blueprint.text
        self.text_head = Shared(text.head) if text else None
        own, *added = (replace(block, weight=block.weight**2) for block in self.encoder.blocks)
        self.layout = Layout((own, *([Block(EMBEDDING, text.width)] if text else []), *added))
        self.width, self.label_weight = len(self.layout.columns()), blueprint.label_weight
        self.classifier = DomainLinear(self.width, blueprint.classes, blueprint.domains)
        self.probe = blueprint.classifier(self.width)
        for parameter in self.probe.parameters():
            nn.init.zeros_(parameter)  # The backbone then starts to learn only once the probe has.
        self.source = StoredSource(self.layout, blueprint.classes)

    def features(self, videos: Videos, masking: Masking | None = None) -> Tensor:
        """The blocks of `layout`, joined to [B, D]. Those from a backbone have length 1."""
        clips = [maps.float().mean((-2, -1)) for maps in self.encoder.stream_maps(videos, masking)]
        own, *flow = (pooled - pooled.mean(1, keepdim=True) for pooled in (each.mean(1) for each in clips))
        blocks = [own, *([self.text_head(clips[0])] if self.text_head else []), *flow]
        added = [videos.streams[block.stream] for block in self.encoder.added]
        return torch.cat([*map(F.normalize, blocks), *added], 1)

    def classify(self, videos: Videos) -> Tensor:
        logits: Tensor = self.classifier(self.features(videos), videos.domain)
        return logits

    def probe_logits(self, videos: Videos) -> Tensor:
        logits: Tensor = self.probe(_RADIUS * F.normalize(self.source.standardised(self.features(videos))))
        return logits

    def review(self, target: Split, data: TrainingData) -> Review:
        if not self.source.is_known:  # Only a source can say what is foreign, or give a baseline.
            live = lively(self.sample(target, data), self.layout, DEFAULT_IDLE_THRESHOLD)
            return Review(TargetUse(len(live), int(live.sum()), int((~live).sum()), 0), None)
        seen = self.target(target, data)
        teach = self.teacher(target.domain, seen.features, data)
        adapted, plain = (
            each.only(self.allowed)(seen.sample).argmax(1)
            for each in (self.classifier.get(target.domain), teach(seen.source.baseline().only(self.allowed)))
        )
        return Review(seen.use, Referee.of(seen, teach).compare(adapted, plain))

    def aspects(self, width: int) -> Aspects:
        return self.layout.aspects

    @property
    def allowed(self) -> Mask:
        return np.ones(len(self.classifier.bias), bool) if self.ruled_out is None else ~self.ruled_out.cpu().numpy()

    def target(self, split: Split, data: TrainingData) -> Target:
        return Target(self.source.load(), self.layout, self.sample(split, data), self.allowed, self.exemplars(data))

    def teacher(self, domain: Domain, sample: Array, data: TrainingData) -> Callable[[LinearMap], LinearMap]:
        """What corrects a model with the labelled videos of `domain`, of which `sample` has other videos."""
        splits = [split for split in data.target_labels if split.domain == domain]
        if not splits:
            return lambda model: model
        features = np.concatenate([sample_features(self.features, split, data) for split in splits])
        labels = labels_of(splits)
        return TargetLabels(features, labels, sample, self.exemplars(data), self.layout, self.label_weight).taught

    def exemplars(self, data: TrainingData) -> Array:
        """The features of some source videos. If the source is gone, they are those that the model has kept."""
        if data.sources:
            return np.concatenate([self.sample(each, data) for each in sample_of(data.whole_sources, MAX_EXEMPLARS)])
        return data.memory.exemplars.astype(np.float64) if data.memory else np.zeros((0, self.width))

    def sample(self, split: Split, data: TrainingData) -> Array:
        """The features of a random sample of `split`, on every rank."""
        return sample_features(self.features, split.first(MAX_VIDEOS), data)
