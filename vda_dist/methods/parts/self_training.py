"""Class-balanced self-training (Zou et al., ECCV 2018): the network so far is the teacher of the next round."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from vda_dist.config.schema import Parts
from vda_dist.core.distributed import to_device
from vda_dist.core.events import Note
from vda_dist.data.batch import Batch, Videos
from vda_dist.data.domains import Domain
from vda_dist.methods.base import Blueprint, Network, Outcome, Stage, TrainingData
from vda_dist.methods.losses import cross_entropy, supervised
from vda_dist.methods.pseudo_labels import pseudo_label_weights

KEYS = ("parts.self_training", "parts.keep", "parts.confidence")
_SHARE = 0.25
_SMOOTHING = 0.2


class PseudoLabels(nn.Module):
    """The label and the weight of each target video, by its row. A video that is left out has weight 0."""

    is_constant_in_a_stage = True
    labels: Tensor
    weights: Tensor

    def __init__(self, videos: int) -> None:
        super().__init__()
        self.register_buffer("labels", torch.zeros(videos, dtype=torch.int64))
        self.register_buffer("weights", torch.zeros(videos))


@dataclass(frozen=True)
class _Round(Stage[Network]):
    def learners(self, network: Network) -> set[str]:
        """Return every part that prediction uses, whichever method built the network."""
        return network.part_names() - set(network.training_only)


def part_name(target: Domain) -> str:
    """Return the name under which a network keeps a target's `PseudoLabels`."""
    return f"pseudo_labels{target.name.removeprefix(target.kind)}"


def add_pseudo_labels(network: Network, blueprint: Blueprint) -> None:
    """Give `network` a place for the labels of each target."""
    targets = [domain for domain in blueprint.domains if domain.is_target]
    for domain in targets:
        network.add_module(part_name(domain), PseudoLabels(blueprint.target_videos.get(domain, 0)))
        network.training_only = (*network.training_only, part_name(domain))


def pseudo_label_loss(network: Network, logits: Tensor, target: Videos, smoothing: float) -> Tensor:
    """Return the weighted cross-entropy of `logits` against the labels that `network` keeps for these videos."""
    stored = network.get_submodule(part_name(target.domain))
    assert isinstance(stored, PseudoLabels)
    rows = to_device(target.rows, stored.labels.device)
    return target.mean(cross_entropy(logits, stored.labels[rows], smoothing) * stored.weights[rows])


def rounds(parts: Parts, has_source: bool = True) -> list[Stage[Network]]:
    """Return the rounds of self-training. Each labels the target again, and then trains on those labels."""
    assign = partial(_assign_pseudo_labels, parts)
    stage: Stage[Network]
    if has_source:
        stage = _Round("self_training", None, _target_and_source_losses, share=_SHARE, prepare=assign, appended=True)
    else:  # With no source loss to hold the features in place, only the classifier learns.
        stage = Stage(
            "self_training",
            learns=("classifier",),
            losses=_target_loss,
            uses=("unlabelled",),
            share=_SHARE,
            prepare=assign,
            appended=True,
        )
    return [stage] * parts.self_training


def _assign_pseudo_labels(parts: Parts, network: Network, data: TrainingData) -> None:
    for split in data.targets:
        best = [network.predict(videos).softmax(-1)[videos.valid > 0].max(-1) for videos in data.one_pass(split)]
        confidences = torch.cat(data.context.gather(torch.cat([top.values for top in best]).cpu()))
        labels = torch.cat(data.context.gather(torch.cat([top.indices for top in best]).cpu()))
        weights = pseudo_label_weights(labels, confidences, parts.keep, parts.confidence)
        network.get_submodule(part_name(split.domain)).load_state_dict({"labels": labels, "weights": weights})
        data.listen(Note(f"{int(weights.count_nonzero())} of {len(weights)} target videos have a pseudo-label."))


def _target_loss(network: Network, batch: Batch) -> Outcome:
    logits = network.classify(batch.target)
    return Outcome({"pseudo_label": pseudo_label_loss(network, logits, batch.target, _SMOOTHING)})


def _target_and_source_losses(network: Network, batch: Batch) -> Outcome:
    target = _target_loss(network, batch)
    return supervised(network.classify(batch.source), batch.source, _SMOOTHING) | target
