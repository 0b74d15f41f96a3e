"""Preparing a network for a stage, and the module in which DeepSpeed is shown that network."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vda_dist.data.batch import Batch
from vda_dist.methods.base import Network, Outcome, Stage
from vda_dist.models.backbone import Encoder
from vda_dist.models.cpu_kernels import replace_forward
from vda_dist.models.gradients import allow_backward_through_rnns, unused_parameters

_LARGEST_GATHERED_LAYER = 100_000_000  # In parameters. ZeRO-3 gathers a larger layer module by module.


def set_learners(network: Network, stage: Stage[Any]) -> None:
    """Put the parts that `stage` learns into training mode. Freeze the others, and put them into evaluation mode."""
    learners = stage.learners(network)
    for name in network.part_names():
        part = attrgetter(name)(network)
        if name not in learners:
            part.requires_grad_(False)
        elif isinstance(part, nn.Module):
            part.train()
    # A frozen part, such as an EMA teacher, must not use dropout or update its statistics.
    for part in network.modules():
        parameters = list(part.parameters())
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            part.eval()
    for branch in network.branches():
        branch.training = True
    allow_backward_through_rnns(network)


def backbone_layers(network: Network) -> list[nn.Module]:
    """Return the layers of every encoder in `network`, which are those above the backbone's cached part."""
    return [layer for part in network.modules() if isinstance(part, Encoder) for layer in part.layers]


def recompute_activations(network: Network) -> None:
    """Make each backbone layer keep only its input, and compute its activations again in the backward pass."""
    for layer in backbone_layers(network):
        replace_forward(layer, partial(checkpoint, layer.forward, use_reentrant=False))


def compile_layers(network: Network) -> None:
    """Compile each backbone layer on its own, so that blocks of one shape share their code."""
    for layer in backbone_layers(network):
        replace_forward(layer, torch.compile(layer.forward))


class _GatheredTogether(nn.Module):
    """Calls a function, and holds the parameters that it reads as its own, whichever modules they belong to.

    ZeRO-3 gathers a module's own parameters when the module is called. It puts four hooks on every module that it is
    shown, and those cost several times as much as a step on a fast GPU. DeepSpeed's "leaf modules" would avoid them
    too, but they reduce a layer's gradients too early if it is called twice in a step, or if its input needs none.
    """

    def __init__(self, function: Callable[[Any], Any], parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self._function = function
        for number, parameter in enumerate(parameters):
            self.register_parameter(f"parameter_{number}", parameter)

    def forward(self, inputs: Any) -> Any:
        return self._function(inputs)


class Learner(_GatheredTogether):
    """The module that DeepSpeed trains. It turns a batch into the stage's total loss and its outcome.

    It holds the parameters that learn. With `shards_layers`, each backbone layer is a module of its own in it, so that
    ZeRO-3 gathers one layer at a time and shards the layers' frozen weights too. Other frozen parameters stay whole on
    every rank, and a method may write to them.
    """

    def __init__(self, network: Network, stage: Stage[Any], shards_layers: bool) -> None:
        assert stage.losses
        layers = [layer for layer in backbone_layers(network) if shards_layers and _parameter_count(layer)]
        in_layers = {parameter for layer in layers for parameter in layer.parameters()}
        learning = (parameter for parameter in network.parameters() if parameter.requires_grad)
        others = [parameter for parameter in learning if parameter not in in_layers]
        super().__init__(partial(stage.losses, network), others)
        self.layers = nn.ModuleList(map(_as_one_module, layers))
        self._unused_parameters = partial(unused_parameters, network)
        self._is_checked = False

    def forward(self, batch: Batch) -> tuple[Tensor, Outcome]:
        outcome = super().forward(batch)
        total = total_loss(outcome)
        if not self._is_checked:
            unused = self._unused_parameters(total)
            if unused:  # Under ZeRO such a parameter silently gets other values than in plain torch.
                raise RuntimeError(f"The stage learns parameters that its losses do not use: {', '.join(unused)}")
            self._is_checked = True
        return total, outcome


def total_loss(outcome: Outcome) -> Tensor:
    """Return the sum of the outcome's losses, after checking that each of its values is one number."""
    for name, value in (outcome.losses | outcome.measures).items():
        if not isinstance(value, Tensor) or value.dim():
            raise TypeError(f"The stage's '{name}' is not a tensor of one number. Reduce it with `videos.mean`.")
    return torch.stack(list(outcome.losses.values())).sum()


def _as_one_module(layer: nn.Module) -> nn.Module:
    """Return the module that DeepSpeed is shown for a backbone layer. Calls of the layer go through it."""
    if _parameter_count(layer) > _LARGEST_GATHERED_LAYER:
        return layer
    gathered = _GatheredTogether(layer.forward, layer.parameters())
    replace_forward(layer, gathered)
    return gathered


def _parameter_count(layer: nn.Module) -> int:
    return sum(parameter.numel() for parameter in layer.parameters())
