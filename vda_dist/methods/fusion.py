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
    """Two networks, whose probabilities are averaged. The RGB one recognises cameras and foreign videos."""

    def __init__(self, rgb: Network, flow: Network) -> None:
        super().__init__()
        self.flow = flow
        self.rgb = rgb  # It comes last, because cameras are recognised by a network's last encoder.

    @property
    def classifier(self) -> nn.Module:  # type: ignore[override]
        return self.rgb.classifier

    @property
    def by_stream(self) -> dict[str, Network]:
        return {"rgb": self.rgb, "flow": self.flow}

    def classify(self, videos: Videos) -> Tensor:
        log_probabilities = [network.classify(videos).float().log_softmax(-1) for network in self.by_stream.values()]
        return torch.stack(log_probabilities).logsumexp(0) - math.log(len(log_probabilities))

    def start_from(self, shipped: Weights) -> None:
        for stream, network in self.by_stream.items():
            network.start_from({name.removeprefix(f"{stream}."): tensor for name, tensor in shipped.items()})

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        return self.rgb.explain(videos)

    def part_names(self) -> set[str]:
        return {f"{stream}.{name}" for stream, network in self.by_stream.items() for name in network.part_names()}


@dataclass(frozen=True)
class _FusedStage(Stage[FusedNetwork]):
    stream_stage: Stage[Any] = field(kw_only=True)

    def learners(self, network: FusedNetwork) -> set[str]:
        return {
            f"{stream}.{name}"
            for stream, branch in network.by_stream.items()
            for name in self.stream_stage.learners(branch)
        }


def in_each_stream(stage: Stage[Any]) -> Stage[Any]:
    """Return the stage for both networks at once. The name of each loss and measure starts with its stream's."""
    both = replace(
        stage,
        losses=stage.losses and partial(_losses, stage),
        prepare=stage.prepare and partial(_prepare, stage),
        after_step=stage.after_step and partial(_after_step, stage),
        validate=stage.validate and partial(_validate, stage),
    )
    return _FusedStage(**vars(both), stream_stage=stage)


def _losses(stage: Stage[Any], network: FusedNetwork, batch: Batch) -> Outcome:
    assert stage.losses
    outcomes = {stream: stage.losses(branch, batch) for stream, branch in network.by_stream.items()}
    return Outcome(
        _with_stream_prefix({stream: outcome.losses for stream, outcome in outcomes.items()}),
        _with_stream_prefix({stream: outcome.measures for stream, outcome in outcomes.items()}),
    )


def _prepare(stage: Stage[Any], network: FusedNetwork, data: TrainingData) -> None:
    assert stage.prepare
    for branch in network.by_stream.values():
        stage.prepare(branch, replace(data, memory=None))  # A model's stored source describes one stream only.


def _after_step(stage: Stage[Any], network: FusedNetwork) -> None:
    assert stage.after_step
    for branch in network.by_stream.values():
        stage.after_step(branch)


def _validate(stage: Stage[Any], network: FusedNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    assert stage.validate
    measures = _with_stream_prefix(
        {stream: stage.validate(branch, videos) for stream, branch in network.by_stream.items()}
    )
    if stage.predicts or stage.validate is source_accuracy:
        measures |= source_accuracy(network, videos)
    return measures


def _with_stream_prefix(by_stream: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{stream}_{name}": value for stream, values in by_stream.items() for name, value in values.items()}
