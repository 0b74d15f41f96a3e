"""Checkpoints of whole tensors, which load on any number of workers and any ZeRO stage."""

import re
from dataclasses import dataclass

from vda_dist.core.checksums import Damaged, read_parsed, read_record, write_record
from vda_dist.core.events import Listener, ignore, warning
from vda_dist.core.storage import Location, check_format
from vda_dist.models.weights import Weights
from vda_dist.runs.metrics import MetricsLine, read_metrics, write_metrics
from vda_dist.runs.weight_files import parse_weights, write_weights

VERSION = 1
_CHECKPOINTS_KEPT = 2
_MANIFEST = "manifest.json"
_METRICS = "metrics.jsonl"


@dataclass(frozen=True)
class Checkpoint:
    """The state after `step` steps. At the end of a stage `optimizer` is empty, as the next stage makes a new one."""

    step: int
    weights: Weights
    optimizer: Weights
    # Checkpoints of early releases lack the next two.
    epoch_videos: int | None = None  # The size of an epoch, from which the run's length was worked out
    metrics: list[MetricsLine] | None = None  # Everything that was logged up to this step


def save(folder: Location, checkpoint: Checkpoint) -> None:
    """Write a checkpoint into `folder`. Its manifest is written last, and older ones are removed only after that."""
    step_folder = folder / f"step-{checkpoint.step:09d}"
    (step_folder / _MANIFEST).delete()  # A damaged checkpoint of this step may be there.
    try:
        for name, tensors in (("weights", checkpoint.weights), ("optimizer", checkpoint.optimizer)):
            write_weights(step_folder / f"{name}.safetensors", tensors)
        write_metrics(step_folder / _METRICS, checkpoint.metrics or [])
    except OSError:
        step_folder.delete()  # A full disk needs the room back.
        raise
    manifest = {"version": VERSION, "step": checkpoint.step, "epoch_videos": checkpoint.epoch_videos}
    write_record(step_folder / _MANIFEST, manifest)
    # A later checkpoint can exist only if it is damaged and the run went back past it, so it is removed too.
    up_to_this = [other for other in _complete(folder) if other.name <= step_folder.name]
    _remove_all_but(folder, up_to_this[-_CHECKPOINTS_KEPT:])


def clear_incomplete(folder: Location) -> None:
    """Remove what a job left when it was killed while it wrote or removed a checkpoint."""
    _remove_all_but(folder, _complete(folder))


def last_step(folder: Location) -> int | None:
    """Return the step of the latest checkpoint, whether or not it is damaged, or None if there is none."""
    return max(map(_step_of, _complete(folder)), default=None)


def load_latest(folder: Location, listen: Listener = ignore) -> Checkpoint | None:
    """Return the latest checkpoint that is not damaged, and warn of any later ones that are."""
    for step_folder in reversed(_complete(folder)):
        try:
            return _load(step_folder)
        except Damaged as damage:
            listen(warning(f"{damage} Training goes back to before that checkpoint, and ends with the same weights."))
    return None


def _load(step_folder: Location) -> Checkpoint:
    manifest = step_folder / _MANIFEST
    version, step, epoch_videos = read_record(
        manifest, lambda values: (values["version"], values["step"], values.get("epoch_videos")), ""
    )
    check_format(version, VERSION, step_folder)
    if step != _step_of(step_folder):
        raise Damaged.file(manifest, "")
    files = [step_folder / f"{name}.safetensors" for name in ("weights", "optimizer")]
    for file in files:
        if not file.is_file():
            raise Damaged(f"{file} is missing.")
    weights, optimizer = (read_parsed(file, parse_weights, "")[0] for file in files)
    return Checkpoint(step, weights, optimizer, epoch_videos, read_metrics(step_folder / _METRICS, "") or None)


def _remove_all_but(folder: Location, kept: list[Location]) -> None:
    for step_folder in _step_folders(folder):
        if step_folder not in kept:
            (step_folder / _MANIFEST).delete()
            step_folder.delete()


def _step_of(step_folder: Location) -> int:
    return int(step_folder.name.removeprefix("step-"))


def _step_folders(folder: Location) -> list[Location]:
    return [folder / name for name in folder.names() if re.fullmatch(r"step-\d{9}", name)]


def _complete(folder: Location) -> list[Location]:
    """Return the folders of the checkpoints that have a manifest, from the oldest to the latest."""
    return [step_folder for step_folder in _step_folders(folder) if (step_folder / _MANIFEST).is_file()]
