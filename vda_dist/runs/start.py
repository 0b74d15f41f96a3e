"""Starting a run from the finished model that `init` names."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from vda_dist.config.plain import identity
from vda_dist.config.schema import BackboneConfig, Config, Sampling
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.domains import SOURCE, domains_of, kind_of
from vda_dist.methods.recipe import Recipe
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.models.backbone import Encoder
from vda_dist.models.cut_backbone import CutBackbone, shared_backbone
from vda_dist.models.weights import Weights, naming
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import FLOW, FROZEN, TEXT_HEAD, SavedModel
from vda_dist.runs.streams import Backbones, second_backbone

_OF_THE_BACKBONE = ("backbone.family", "backbone.architecture", "streams", "flow.architecture", "flow.fusion")
_OF_THE_FEATURES = ("sampling.", "parts.motion", "flow.")
_NETWORK = "network."


@dataclass(frozen=True, eq=False)
class Start:
    """A finished run, with the settings that it was trained under."""

    location: Location
    config: Config
    saved: SavedModel

    @staticmethod
    def of(config: Config) -> "Start | None":
        """The process keeps the latest one, as it is slow to read."""
        if not config.init:
            return None
        folder = RunFolder(Location.parse(config.init))
        try:
            return _read(folder.location, folder.model_file.stamp())
        except UserError as error:
            raise UserError(f"init: {error}") from error

    @cached_property
    def fingerprint(self) -> str:
        hashed, tensors = hashlib.sha256(), self._network | self.saved.extras.stored()[0]
        for name in sorted(tensors):
            hashed.update(name.encode() + tensors[name].numpy().tobytes())
        return hashed.hexdigest()[:32]

    def check(self, config: Config) -> None:
        """Refuse settings under which the model is of no use. With no source, nothing can be learned anew."""
        kept: tuple[str, ...] = _OF_THE_BACKBONE
        if not config.source:
            method = Recipe.of(config).method
            if self.config.fuses_scores:
                raise UserError(
                    f"init: {self.location} has flow.fusion=scores, and so has kept no statistics of its source. "
                    "Add source=PATH."
                )
            if not self.saved.extras.memory and self.saved.extras.class_vectors is None:
                raise UserError(
                    f"init: {self.location} was trained by a release that kept no statistics of its source. "
                    "Add source=PATH."
                )
            free = {"method.name", *method.stages()[0].ignores} if type(method) is type(self.config.method) else set()
            own = [key for key in identity(config) if key.startswith("method.") and key not in free]
            kept += (
                *own,
                *_OF_THE_FEATURES,
                "model.hidden",
                *["parts.standardise"] * (not Recipe.of(config).is_closed_form),
            )
        if key := self._first_change(config, kept):
            remedy = "Leave that key out" + ("." if key in _OF_THE_BACKBONE else ", or add source=PATH.")
            then, now = identity(self.config).get(key), identity(config)[key]
            raise UserError(f"init: {self.location} has {key}={then}, and not {now}. {remedy}")

    def weights(self, config: Config, classes: list[str]) -> Weights:
        """What a new network takes of it. Each domain's own statistics start as the source's."""
        weights: Weights = {}
        for name, tensor in self._network.items():
            module, _, last = name.rpartition(".")
            if last == SOURCE.name:
                weights |= {f"{module}.{domain.name}": tensor for domain in domains_of(config)}
            elif kind_of(last) not in ("source", "target") and (
                classes == self.saved.classes or "classifier" not in name
            ):
                weights[name] = tensor
        return weights

    def memory(self, config: Config, classes: list[str]) -> SourceMemory | None:
        """What it keeps of its source, if that means the same to the new run. Videos of other classes are left out."""
        memory = self.saved.extras.memory
        if (
            not memory
            or type(config.method) is not type(self.config.method)
            or self._first_change(config, _OF_THE_FEATURES)
        ):
            return None
        labels = np.array([classes.index(name) if name in classes else -1 for name in self.saved.classes])[
            memory.labels
        ]
        return replace(memory, exemplars=memory.exemplars[labels >= 0], labels=labels[labels >= 0])

    def class_vectors(self, config: Config, classes: list[str]) -> NDArray[np.float32] | None:
        """Its own, if they are of the same words."""
        same = classes == self.saved.classes and config.class_descriptions == self.config.class_descriptions
        return self.saved.extras.class_vectors if same else None

    @property
    def _network(self) -> Weights:
        return {n.removeprefix(_NETWORK): each for n, each in self.saved.weights.items() if n.startswith(_NETWORK)}

    def _first_change(self, config: Config, starts: tuple[str, ...]) -> str | None:
        then = identity(self.config)
        return next(
            (key for key, now in identity(config).items() if key.startswith(starts) and now != then.get(key)), None
        )


def starting_backbones(config: Config) -> Backbones:
    """The backbones with their published weights or, with `init`, as that run left them. They may be cut elsewhere."""
    if not (start := Start.of(config)):
        with naming("flow.weights" if config.first_backbone != config.backbone else "backbone.weights"):
            first = shared_backbone(config.first_backbone, config.sampling, config.seed)
        return Backbones(first, second_backbone(config))

    def as_left(settings: BackboneConfig, is_second: bool) -> CutBackbone:
        return _backbone(start, replace(settings, views=1, lr_scale=1.0), config.sampling, config.seed, is_second)

    has_second = any(map(_is_of_a_second_layer, start.saved.weights))
    return Backbones(as_left(config.first_backbone, False), as_left(config.flow_backbone, True) if has_second else None)


@lru_cache(maxsize=1)
def _read(location: Location, stamp: str | None) -> Start:
    folder = RunFolder(location)
    config = folder.config()
    start = Start(
        location, config, SavedModel.load(folder.model_file, Location.parse(config.cache) if config.cache else None)
    )
    if not start.saved.whole:
        raise UserError(f"{location} lacks its frozen weights. Give a whole run, or for a trial its search's folder.")
    return start


@lru_cache(maxsize=2)  # A run may have one for each stream.
def _backbone(start: Start, settings: BackboneConfig, sampling: Sampling, seed: int, is_second: bool) -> CutBackbone:
    """The second stream's has the first one's layers, except for those that the model holds apart for it."""
    backbone, stored = CutBackbone(settings, sampling, seed, pretrained=False), start.saved.weights
    names = [*filter(_is_of_a_layer, stored), *filter(_is_of_a_second_layer, stored if is_second else ())]
    layers = {name[name.index("layers.") :]: stored[name] for name in names}
    head = {n.removeprefix(f"{TEXT_HEAD}."): each for n, each in stored.items() if n.startswith(f"{TEXT_HEAD}.")}
    whole = Encoder(backbone.layers)
    try:
        whole.load_state_dict({name: layers[name] for name in whole.state_dict()})
        if backbone.text and head:
            backbone.text.head.load_state_dict(head)
    except (KeyError, RuntimeError) as error:
        raise UserError(
            f"init: the backbone of {start.location} does not fit these sampling keys. Leave them out."
        ) from error
    if not head:
        backbone.text = None
    return backbone


def _is_of_a_layer(name: str) -> bool:
    """Whether a tensor is of the first stream's backbone."""
    return name.startswith((f"{FROZEN}.", _NETWORK)) and ".layers." in name and not _is_of_a_second_layer(name)


def _is_of_a_second_layer(name: str) -> bool:
    return FLOW in name.split(".") and ".layers." in name
