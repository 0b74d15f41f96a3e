"""Putting a backbone, its streams and a method together, for training and for prediction alike."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.domains import Domain, domains_of
from vda_dist.data.loading.streams import Stream
from vda_dist.methods.base import Blueprint, Network
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.methods.recipe import Recipe
from vda_dist.models.adapters import add_adapters, merge_adapters
from vda_dist.models.backbone import Encoder
from vda_dist.models.cut_backbone import CutBackbone
from vda_dist.models.precision import Precision
from vda_dist.models.weights import Weights
from vda_dist.runs.model_file import FLOW, FROZEN, TEXT_HEAD, SavedModel
from vda_dist.runs.streams import ADDED_STREAMS, Backbones, backbone_stream, second_backbone


class ModelBuilder:
    """Builds a run's networks. `streams` turn videos into their inputs, and those that have a backbone come first."""

    def __init__(
        self,
        config: Config,
        classes: Sequence[str],
        backbones: Backbones | None = None,
        targets: Mapping[Domain, int] | None = None,
        precision: Precision = "fp32",
    ) -> None:
        """`targets` has the number of each target's videos, for a network that keeps a pseudo-label for each.

        `precision` is that of the frozen layers. `backbones` take the place of the published ones.
        """
        self.precision, self._config, self.recipe = precision, config, Recipe.of(config)
        method, domains = self.recipe.method, domains_of(config)
        backbones = backbones or Backbones(
            CutBackbone(config.first_backbone, config.sampling, config.seed), second_backbone(config)
        )
        self.backbone = backbone = backbones.first
        self._second = backbones.second
        method.check(config, encoder_learns=bool(backbone.upper))
        self._backbones: dict[str, CutBackbone] = {
            name: each.local if method.needs_local_maps else each
            for name, each in zip(config.streams, (backbone, self._second or backbone), strict=False)
        }
        for each in self._backbones.values():
            _check_adapters(config, each)
        if self._second and (backbone.upper or self.recipe.needs_masks):  # Otherwise each map is only its mean.
            _check_maps(config, backbone, self._second)
        self.streams = [
            *(backbone_stream(name, each, config, self.recipe, precision) for name, each in self._backbones.items()),
            *(ADDED_STREAMS[name](config.parts, config.sampling) for name in config.parts.streams),
        ]
        self.targets = [domain for domain in domains if domain.is_target]
        groups = [(name,) for name in config.streams] if config.fuses_scores else [config.streams]
        self._blueprints = [
            Blueprint(
                encoder=partial(copy.deepcopy, encoder := self._encoder_of(names, domains)),
                width=encoder.width,
                clips=config.sampling.clips,
                classes=len(classes),
                hidden=config.model.hidden,
                dropout=config.model.dropout,
                domains=domains,
                text=backbone.text if self.recipe.is_closed_form and "rgb" in names else None,
                target_videos=targets or {},
            )
            for names in groups
        ]
        allowed = config.target_classes
        self._ruled_out = torch.tensor([name not in allowed for name in classes]) if allowed else None

    def _encoder_of(self, names: Sequence[str], domains: Sequence[Domain]) -> VideoEncoder:
        """The encoder of the streams with these `names`, and of the added ones."""
        streams = (each for each in self.streams if each.name in names or each.name not in self._backbones)
        first, *later = backbones = [self._backbones[name] for name in names]
        encoder = VideoEncoder(
            first.upper,
            [Block(each.name, each.width, each.weight) for each in streams],
            domains if self.recipe.standardises or self.recipe.recentres else (),
            only_centres=not self.recipe.standardises,
            flow=Encoder(copy.deepcopy(later[0].upper)) if later else None,
        )
        for part, own in zip((part for part in encoder.modules() if isinstance(part, Encoder)), backbones, strict=True):
            part.precision = self._config.engine.precision
            part.prefix_tokens, part.linear_layers = own.prefix_tokens, own.linear_layers
        return encoder

    def encoder(self) -> VideoEncoder:
        """A new encoder that has the first stream, with the backbone's starting weights."""
        return self._blueprints[0].encoder()

    def whole_maps(self) -> Stream:
        """The first stream, keeping whole maps even if the method needs only their means."""
        first = self.streams[0]
        return replace(first, extractor=self._backbones[first.name].frozen(False, self.precision))

    def network(self, weights: Weights | None = None, start: Weights | None = None) -> Network:
        """A new network in evaluation mode, with `weights` or with the seed's initial ones.

        `start` has the tensors of a finished model, which take the place of the initial ones that they fit.
        """
        with torch.random.fork_rng([]):
            network = self._new_network(seeded=weights is None and self.recipe.draws_views)
            if start is not None:
                network.start_from(start)
            if rank := self._config.backbone.lora:
                add_adapters(network, rank)
        if weights is not None:
            network.load_state_dict(weights)
        return network.eval()

    def _new_network(self, seeded: bool) -> Network:
        """Only a network that gradients will train needs the backbone's random state, which can be slow to get."""
        if seeded:
            torch.set_rng_state(self.backbone.random_state)
        else:
            torch.default_generator.manual_seed(self._config.seed)
        network = self.recipe.network(*self._blueprints)
        for branch in network.branches():
            for name in (name for name in branch.training_only if not hasattr(branch, name)):
                raise UserError(
                    f"method={self.recipe.method.name}: training_only names '{name}', which its network lacks."
                )
            branch.ruled_out = self._ruled_out
        return network

    def deployed(self, network: Network, whole: bool = True) -> nn.Module:
        """What a model file holds: `network` without its `training_only` parts and, if `whole`, all that is frozen."""
        if self._config.backbone.lora:
            merge_adapters(network)
        differ = self._second is not None and self._second.frozen_key(False) != self.backbone.frozen_key(False)
        return self._with_frozen_parts(network, whole, with_second=differ)

    def _with_frozen_parts(self, network: Network, whole: bool, with_second: bool) -> nn.Module:
        for branch in network.branches():
            for name in branch.training_only:
                delattr(branch, name)
        (leading, *others), text = self.streams, self._blueprints[0].text
        frozen = {FROZEN: leading.extractor, TEXT_HEAD: text and text.head}
        frozen |= {each.name: each.extractor for each in others if with_second or each.name not in self._backbones}
        return nn.ModuleDict(
            {name: module for name, module in frozen.items() if module and whole} | {"network": network}
        )

    def load(self, saved: SavedModel, origin: Location) -> Network:
        """The deployed network of a finished run. What is frozen takes its stored weights too."""
        with torch.random.fork_rng([]):
            network = self._new_network(seeded=False).eval()
        network.fitted_temperature = saved.temperature
        try:
            self._with_frozen_parts(network, saved.whole, saved.has(FLOW)).load_state_dict(saved.weights)
        except RuntimeError as error:
            raise UserError(f"{origin} does not match the config.yaml beside it. Restore the run's own.") from error
        return network


def _check_adapters(config: Config, backbone: CutBackbone) -> None:
    if not config.backbone.lora or backbone.linear_layers:
        return
    if backbone.upper:
        raise UserError(
            f"backbone.lora adapts linear layers, and {backbone.architecture} has none that learn. Choose a "
            "transformer, or set backbone.lora=null."
        )
    raise UserError(
        "backbone.lora adapts the layers that are not frozen. Set backbone.frozen to false or to a block, or set "
        "backbone.lora=null."
    )


def _check_maps(config: Config, first: CutBackbone, second: CutBackbone) -> None:
    if first.map_size != second.map_size:
        raise UserError(
            f"flow.architecture={config.flow.architecture} gives maps of {second.map_size} cells, and the backbone "
            f"gives {first.map_size}. Choose one that gives the same, or leave that key out."
        )
