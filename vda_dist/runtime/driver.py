"""A training job from its config to its result: every check first, then packing, then the workers."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from vda_dist.assembly import Assembly
from vda_dist.config import Config, default_cache
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import choose_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.errors import UserError
from vda_dist.events import Listener, Note
from vda_dist.models.weights import is_file_name
from vda_dist.run_folder import Inputs, RunFolder
from vda_dist.runtime.launcher import Launcher
from vda_dist.runtime.metrics import serve_metrics
from vda_dist.storage import Location
from vda_dist.training import schedule
from vda_dist.training.job import Job


@dataclass(frozen=True)
class _Data:
    source: DataInput
    target: DataInput | None
    test: DataInput | None


def train(config: Config, launcher: Launcher, listen: Listener) -> dict[str, Any]:
    """Start, resume or look up the run at `config.output`, and return its `result.json`."""
    config = _with_absolute_paths(config)
    run, cache = RunFolder(Location.parse(config.output)), Location.parse(config.cache or default_cache())
    data = _find_data(config)
    run.check_settings(config)
    if config.train.steps:
        schedule.stage_steps(config.method.stages(), config.train.steps)
    on_gpus = launcher.uses_gpus(config.cluster)
    codecs = {given.packing.codec for given in vars(data).values() if given}
    decoder = choose_decoder(config.loader.decoder, on_gpus, codecs)
    # Building the model here finds a bad name, layer, size or weight file before a cluster starts.
    backbone = Assembly(config, len(data.source.content.classes)).fingerprint()
    if config.backbone.frozen:
        cache.check_writable("cache")

    with serve_metrics(config.metrics, listen) if launcher.leads else nullcontext(listen) as listen:
        source = data.source.open(cache, launcher.map, listen)
        _check_classes_are_readable(source)
        target, test = (
            given.open(cache, launcher.map, listen) if given else None for given in (data.target, data.test)
        )
        inputs = Inputs(source.labelled_fingerprint, target.fingerprint if target else None, backbone)
        run.check_inputs(inputs)
        result = run.result() if run.model_file.is_file() else None
        if result and (not test or _tested_on(result) == test.labelled_fingerprint):
            listen(Note(f"{run.location} is already finished."))
            return result

        launcher.barrier()
        if launcher.leads:
            run.begin(config, inputs)
        launcher.barrier()
        listen(Note(f"Training on {'GPU' if on_gpus else 'CPU'} with ZeRO-{config.engine.zero}; decoder: {decoder}."))
        launcher.train(Job(config, source, target, test, cache, decoder, backbone, trained=bool(result)), listen)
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
    return replace(config, **absolute)


def _find_data(config: Config) -> _Data:
    source = DataInput.find("source", config.source, config.pack)
    source.require_labels()
    if len(classes := source.content.classes) < 2:
        raise UserError(f"source: {source.location} has only the class '{classes[0]}'. Give two or more.")
    target = DataInput.find("target", config.target, config.pack) if config.target else None
    # Raw test videos get the form that `vda evaluate` would give them.
    test = DataInput.find("test", config.test, (target or source).packing) if config.test else None
    if test:
        test.require_labels(classes)
    return _Data(source, target, test)


def _check_classes_are_readable(source: Dataset) -> None:
    if empty := sorted(set(source.classes) - set(source.column("label"))):
        raise UserError(f"source: no video of the class '{empty[0]}' can be read. Replace its files, or remove it.")


def _tested_on(result: dict[str, Any]) -> str | None:
    return result["test"]["fingerprint"] if result["test"] else None
