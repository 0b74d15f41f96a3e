"""Fusing streams by their scores: each has a whole network of the method, and the two never meet in training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vda_dist.data.batch import Batch, LabelledVideos, Videos
from vda_dist.methods.base import Network, Outcome, Stage, TrainingData, source_accuracy
from vda_dist.models.weights import Weights


class FusedNetwork(Network):
    """It predicts the mean of two networks' probabilities. Cameras and foreign videos are told by the RGB one."""

    def __init__(self, rgb: Network, flow: Network) -> None:
        super().__init__()
        self.flow, self.rgb = flow, rgb  # In this order, as cameras are told by a network's last encoder.

    @property
    def classifier(self) -> nn.Module:  # type: ignore[override]
        return self.rgb.classifier

    @property
    def by_stream(self) -> dict[str, Network]:
        return {"rgb": self.rgb, "flow": self.flow}

    def classify(self, videos: Videos) -> Tensor:
        each = [network.classify(videos).float().log_softmax(-1) for network in self.by_stream.values()]
        return torch.stack(each).logsumexp(0) - math.log(len(each))

    def start_from(self, shipped: Weights) -> None:
        for stream, network in self.by_stream.items():
            network.start_from({name.removeprefix(f"{stream}."): each for name, each in shipped.items()})

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        return self.rgb.explain(videos)

    def part_names(self) -> set[str]:
        return {f"{stream}.{name}" for stream, network in self.by_stream.items() for name in network.part_names()}


@dataclass(frozen=True)
class _FusedStage(Stage[FusedNetwork]):
    of_each: Stage[Any] = field(kw_only=True)

    def learners(self, network: FusedNetwork) -> set[str]:
        return {f"{stream}.{name}" for stream, own in network.by_stream.items() for name in self.of_each.learners(own)}


def in_each_stream(stage: Stage[Any]) -> Stage[Any]:
    """The stage, for both networks at once. The name of each loss and measure starts with its stream's."""
    both = replace(
        stage,
        losses=stage.losses and partial(_losses, stage),
        prepare=stage.prepare and partial(_prepare, stage),
        after_step=stage.after_step and partial(_after_step, stage),
        validate=stage.validate and partial(_validate, stage),
    )
    return _FusedStage(**vars(both), of_each=stage)


def _losses(stage: Stage[Any], network: FusedNetwork, batch: Batch) -> Outcome:
    assert stage.losses
    each = {stream: stage.losses(own, batch) for stream, own in network.by_stream.items()}
    return Outcome(
        _named({stream: own.losses for stream, own in each.items()}),
        _named({stream: own.measures for stream, own in each.items()}),
    )


def _prepare(stage: Stage[Any], network: FusedNetwork, data: TrainingData) -> None:
    assert stage.prepare
    for own in network.by_stream.values():
        stage.prepare(own, replace(data, memory=None))  # What a model keeps of its source is of one stream.


def _after_step(stage: Stage[Any], network: FusedNetwork) -> None:
    assert stage.after_step
    for own in network.by_stream.values():
        stage.after_step(own)


def _validate(stage: Stage[Any], network: FusedNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    assert stage.validate
    each = _named({stream: stage.validate(own, videos) for stream, own in network.by_stream.items()})
    return each | (source_accuracy(network, videos) if stage.predicts or stage.validate is source_accuracy else {})


def _named(by_stream: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{stream}_{name}": value for stream, own in by_stream.items() for name, value in own.items()}
