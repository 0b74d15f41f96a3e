"""A training job from its config to its result: every check first, then packing, then the workers."""

import os
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from vda_dist.assembly import Assembly
from vda_dist.config import Config, default_cache
from vda_dist.data.box_source import BoxSource, share_with_a_person
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import choose_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.errors import UserError
from vda_dist.events import Listener, Note
from vda_dist.methods.base import MaskedMethod
from vda_dist.models.weights import is_file_name
from vda_dist.run_folder import Inputs, RunFolder
from vda_dist.runtime.launcher import Launcher
from vda_dist.runtime.metrics import serve_metrics
from vda_dist.storage import Location
from vda_dist.training import schedule
from vda_dist.training.job import Job

_FEWEST_CLIPS_WITH_A_PERSON = 0.05


def train(config: Config, launcher: Launcher, listen: Listener) -> dict[str, Any]:
    """Start, resume or look up the run at `config.output`, and return its `result.json`."""
    config = _with_absolute_paths(config)
    run, cache = RunFolder(Location.parse(config.output)), Location.parse(config.cache or default_cache())
    data = _find_data(config)
    run.check_settings(config)
    if config.train.steps:
        schedule.stage_steps(config.method.stages(), config.train.steps)
    on_gpus = launcher.uses_gpus(config.cluster)
    decoder = choose_decoder(config.loader.decoder, on_gpus, {given.packing.codec for given in data.values()})
    # Building the model here finds a bad name, layer, size or weight file before a cluster starts.
    assembly = Assembly(config, len(data["source"].content.classes))
    backbone = assembly.fingerprint()
    masked = data if config.method.needs_masks else {}
    box_sources = {role: BoxSource.find(given, config.masks) for role, given in masked.items()}
    if config.backbone.frozen or masked:
        cache.check_writable("cache")

    with serve_metrics(config.metrics, listen) if launcher.leads else nullcontext(listen) as listen:
        datasets = {role: given.open(cache, launcher.map, listen) for role, given in data.items()}
        _check_classes_are_readable(datasets["source"])
        boxes = {}
        for role, source in box_sources.items():
            boxes[role] = source.prepare(datasets[role], cache, launcher.map, on_gpus, listen)
            _check_people_are_seen(role, datasets[role], boxes[role], config, assembly.map_size, listen)

        result = run.result() if run.model_file.is_file() else None
        target, test = datasets.get("target"), datasets.get("test")
        job = Job(config, datasets["source"], target, test, boxes, cache, decoder, backbone, trained=bool(result))
        inputs = Inputs(job.fingerprint("source"), job.fingerprint("target"), backbone)
        run.check_inputs(inputs)
        if result and (not test or _tested_on(result) == job.fingerprint("test")):
            listen(Note(f"{run.location} is already finished."))
            return result

        launcher.barrier()
        if launcher.leads:
            run.begin(config, inputs)
        launcher.barrier()
        listen(Note(f"Training on {'GPU' if on_gpus else 'CPU'} with ZeRO-{config.engine.zero}; decoder: {decoder}."))
        launcher.train(job, listen)
    return dict(run.result_file.read_json())


def _with_absolute_paths(config: Config) -> Config:
    """Workers have other working directories."""
    for key in ("source", "output", *(["target"] if config.method.needs_target else [])):
        if not getattr(config, key):
            raise UserError(f"{key} is not set. Add {key}=PATH to the command.")
    paths: dict[str, Any] = {key: getattr(config, key) for key in ("source", "target", "test", "output", "cache")}
    absolute: dict[str, Any] = {key: str(Location.parse(path)) for key, path in paths.items() if path}
    if is_file_name(weights := config.backbone.weights):
        absolute["backbone"] = replace(config.backbone, weights=str(Location.parse(weights)))
    if os.path.isdir(detector := os.path.expanduser(config.masks.detector)):
        absolute["masks"] = replace(config.masks, detector=os.path.abspath(detector))
    return replace(config, **absolute)


def _find_data(config: Config) -> dict[str, DataInput]:
    source = DataInput.find("source", config.source, config.pack)
    source.require_labels()
    if len(classes := source.content.classes) < 2:
        raise UserError(f"source: {source.location} has only the class '{classes[0]}'. Give two or more.")
    target = DataInput.find("target", config.target, config.pack) if config.target else None
    # Raw test videos get the form that `vda evaluate` would give them.
    test = DataInput.find("test", config.test, (target or source).packing) if config.test else None
    if test:
        test.require_labels(classes)
    return {given.key: given for given in (source, target, test) if given}


def _check_classes_are_readable(source: Dataset) -> None:
    if empty := sorted(set(source.classes) - set(source.column("label"))):
        raise UserError(f"source: no video of the class '{empty[0]}' can be read. Replace its files, or remove it.")


def _check_people_are_seen(
    role: str, dataset: Dataset, boxes: Location, config: Config, map_size: tuple[int, int], listen: Listener
) -> None:
    method, label = config.method, config.masks.label
    assert isinstance(method, MaskedMethod)
    share = share_with_a_person(dataset, boxes, config.sampling, map_size, method.mask_threshold)
    if role != "test" and share < _FEWEST_CLIPS_WITH_A_PERSON:
        raise UserError(
            f"{role}: only {share:.1%} of its clips show a {label} that fills method.mask_threshold="
            f"{method.mask_threshold} of a cell, and method={method.name} learns from those cells. For small or dim "
            "people, lower that or raise masks.size; or choose another masks.detector, or give masks.boxes."
        )
    listen(Note(f"{share:.0%} of the {role}'s clips show a {label}."))


def _tested_on(result: dict[str, Any]) -> str | None:
    return result["test"]["fingerprint"] if result["test"] else None
