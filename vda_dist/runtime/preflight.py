"""From settings to a job: every check that needs no cluster first, and then packing and detection."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vda_dist.assembly import Assembly
from vda_dist.config import Config, default_cache
from vda_dist.cut_backbone import shared_backbone
from vda_dist.data.box_source import BoxSource, share_with_a_person
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import choose_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.errors import UserError
from vda_dist.events import Listener, Note
from vda_dist.methods.base import MaskedMethod
from vda_dist.methods.recipe import adapts, stages_of
from vda_dist.models.weights import is_file_name
from vda_dist.runtime.launcher import Launcher
from vda_dist.storage import Location
from vda_dist.training import schedule
from vda_dist.training.job import Job

_FEWEST_CLIPS_WITH_A_PERSON = 0.05


class Preflight:
    """`configs` are one run's, or those of a search's methods, which share their data and their backbone."""

    def __init__(self, configs: Sequence[Config], launcher: Launcher, validation: str | None = None) -> None:
        self._config = config = configs[0]
        self._launcher, self._cache = launcher, Location.parse(config.cache or default_cache())
        self._data = data = _find_data(config, validation)
        for each in configs:
            if each.train.steps:
                schedule.stage_steps(stages_of(each), each.train.steps)
        self.on_gpus = launcher.uses_gpus(config.cluster)
        codecs = {given.packing.codec for given in data.values()}
        self._decoder = choose_decoder(config.loader.decoder, self.on_gpus, codecs)
        # Building the model here finds a bad name, layer, size or weight file before a cluster starts.
        self._backbone = shared_backbone(config)
        for each in configs:
            Assembly(each, len(data["source"].content.classes), self._backbone)
        self._masked = next((each.method for each in configs if isinstance(each.method, MaskedMethod)), None)
        self._box_sources = {role: BoxSource.find(data[role], config.masks) for role in data if self._masked}
        if config.backbone.frozen or self._masked or any(each.parts.motion for each in configs):
            self._cache.check_writable("cache")

    def job(self, listen: Listener) -> Job:
        """For the first of the configs."""
        cache, run = self._cache, self._launcher.map
        datasets = {role: given.open(cache, run, listen) for role, given in self._data.items()}
        _check_classes_are_readable(datasets["source"])
        boxes = {}
        for role, source in self._box_sources.items():
            boxes[role] = source.prepare(datasets[role], cache, run, self.on_gpus, listen)
            self._check_people_are_seen(role, datasets[role], boxes[role], listen)
        return Job(self._config, datasets, boxes, cache, self._decoder, self._backbone.fingerprint)

    def _check_people_are_seen(self, role: str, dataset: Dataset, boxes: Location, listen: Listener) -> None:
        method, config, label = self._masked, self._config, self._config.masks.label
        assert method
        share = share_with_a_person(dataset, boxes, config.sampling, self._backbone.map_size, method.mask_threshold)
        if role in ("source", "target") and share < _FEWEST_CLIPS_WITH_A_PERSON:
            raise UserError(
                f"{role}: only {share:.1%} of its clips show a {label} that fills method.mask_threshold="
                f"{method.mask_threshold} of a cell, and method={method.name} learns from those cells. For small or "
                "dim people, lower that or raise masks.size; or choose another masks.detector, or give masks.boxes."
            )
        listen(Note(f"{share:.0%} of the {role}'s clips show a {label}."))


def with_absolute_paths(config: Config) -> Config:
    """Workers have other working directories."""
    for key in ("source", "output", *(["target"] if adapts(config) else [])):
        if not getattr(config, key):
            raise UserError(f"{key} is not set. Add {key}=PATH to the command.")
    paths: dict[str, Any] = {key: getattr(config, key) for key in ("source", "target", "test", "output", "cache")}
    absolute: dict[str, Any] = {key: str(Location.parse(path)) for key, path in paths.items() if path}
    if is_file_name(weights := config.backbone.weights):
        absolute["backbone"] = replace(config.backbone, weights=str(Location.parse(weights)))
    if os.path.isdir(detector := os.path.expanduser(config.masks.detector)):
        absolute["masks"] = replace(config.masks, detector=os.path.abspath(detector))
    return replace(config, **absolute)


def _find_data(config: Config, validation: str | None) -> dict[str, DataInput]:
    data = {"source": (source := DataInput.find("source", config.source, config.pack))}
    source.require_labels()
    if len(classes := source.content.classes) < 2:
        raise UserError(f"source: {source.location} has only the class '{classes[0]}'. Give two or more.")
    if config.target:
        data["target"] = DataInput.find("target", config.target, config.pack)
    for role, path in (("test", config.test), ("validation", validation)):
        if path:  # Raw videos get the form that `vda evaluate` would give them.
            data[role] = DataInput.find(role, path, data.get("target", source).packing)
            data[role].require_labels(classes)
    return data


def _check_classes_are_readable(source: Dataset) -> None:
    if empty := sorted(set(source.classes) - set(source.table("label")["label"].unique().to_pylist())):
        raise UserError(f"source: no video of the class '{empty[0]}' can be read. Replace its files, or remove it.")
