"""Putting a backbone and a method together, for training and for prediction alike."""

import copy
from functools import cached_property

import torch
from torch import nn

from vda_dist.config import Config
from vda_dist.data.decode import Decoder, DecoderName, DecodeSettings, build_decoder
from vda_dist.errors import UserError
from vda_dist.hashing import digest
from vda_dist.methods.base import Blueprint, Network
from vda_dist.model_file import SavedModel
from vda_dist.models.backbone import Encoder, FrozenPart, weights_fingerprint
from vda_dist.models.families import build_backbone
from vda_dist.models.gradients import unused_parameters
from vda_dist.models.weights import Weights
from vda_dist.storage import Location
from vda_dist.team import Team


class Assembly:
    """A backbone cut in two: `frozen` (None if all of it learns), and an encoder that networks copy."""

    def __init__(self, config: Config, classes: int, pretrained: bool = True) -> None:
        self._config = config
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(config.seed)
            self._backbone = build_backbone(config.backbone, config.sampling, pretrained)
            self._random_state = torch.get_rng_state()
        lower, upper = self._backbone.cut(config.backbone.frozen)
        config.method.check(config, encoder_learns=bool(upper))
        self.frozen = FrozenPart(lower, pooled=not upper and not config.method.needs_masks) if lower else None
        self._encoder = Encoder(upper)
        width, height, breadth = self._probe()
        self.map_size = height, breadth
        self._blueprint = Blueprint(
            encoder=lambda: copy.deepcopy(self._encoder),
            width=width,
            clips=config.sampling.clips,
            classes=classes,
            hidden=config.model.hidden,
            dropout=config.model.dropout,
        )

    def network(self, weights: Weights | None = None) -> Network:
        """A new network in evaluation mode, with `weights` or with the seed's initial ones."""
        with torch.random.fork_rng([]):
            torch.set_rng_state(self._random_state)
            network = self._config.method.network(self._blueprint)
        if weights is not None:
            network.load_state_dict(weights)
        return network.eval()

    def deployed(self, network: Network) -> nn.Module:
        """The frozen part and `network`, from which the parts that only training needs are removed."""
        for name in network.training_only:
            delattr(network, name)
        return nn.ModuleDict({"frozen": self.frozen or nn.Identity(), "network": network})

    def load(self, saved: SavedModel, origin: Location) -> Network:
        """The deployed network of a finished run. `frozen` takes its stored weights too."""
        network = self.network()
        try:
            self.deployed(network).load_state_dict(saved.weights)
        except RuntimeError as error:
            raise UserError(f"{origin} does not match the config.yaml beside it. Restore the run's own.") from error
        return network

    def decoder(self, name: DecoderName, team: Team) -> Decoder:
        backbone, size = self._backbone, self._config.sampling.size
        return build_decoder(name, DecodeSettings(size, backbone.mean, backbone.std, team.device, team.threads))

    def fingerprint(self) -> str:
        """Of the whole backbone's starting weights."""
        return weights_fingerprint(*(layer for _, layer in self._backbone.layers))

    @cached_property
    def frozen_key(self) -> str:
        """Changes with anything that changes what `frozen` makes of a clip."""
        assert self.frozen is not None
        settings, backbone = self._config.backbone, self._backbone
        architecture = (settings.family, settings.architecture, len(self.frozen.layers), self.frozen.pooled)
        return digest(architecture, backbone.mean, backbone.std, weights_fingerprint(self.frozen))

    def _probe(self) -> torch.Size:
        """Run one clip through, to learn the maps' shape and to freeze what the backbone never uses."""
        sampling = self._config.sampling
        clip = torch.zeros(1, 1, sampling.frames, 3, sampling.size, sampling.size)
        try:
            with torch.enable_grad():
                maps = self._encoder(self.frozen(clip).float() if self.frozen else clip)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(
                f"backbone={self._config.backbone.name} cannot take clips of sampling.frames={sampling.frames} "
                f"and sampling.size={sampling.size} ({error}). Change these two."
            ) from error
        for name in unused_parameters(self._encoder, maps):
            self._encoder.get_parameter(name).requires_grad_(False)
        return torch.Size(maps.shape[2:])
