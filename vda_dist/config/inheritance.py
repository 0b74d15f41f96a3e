"""The settings that a run takes over from the finished run that `init` names."""

from vda_dist.config.settings import from_file, layered
from vda_dist.config.values import InheritedKey, Settings, Settled, interpolated, read_value
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location

# All that describes the model and how it learns. The data, the seed and the machines are the new run's own.
_INHERITED = (
    *("method", "backbone", "streams", "flow", "sampling", "model", "parts", "masks", "pack", "train"),
    *("classes", "class_descriptions", "background", "sensitivity"),
)
_OF_ADAPTING = ("parts.standardise", "parts.self_training")
_BASELINE, _DEFAULT = "baseline", "vda"


def with_inherited(settings: Settings) -> Settings:
    """`settings` on top of those of their `init`, if they have one. The baseline is succeeded by the default."""
    if isinstance(given := settings.get("init"), Settled):
        return {**settings, "init": str(given)}
    if not (init := interpolated({"init": read_value("init", given)})["init"]):
        return settings
    run = Location.parse(init)
    if not run.is_folder() or not (run / "config.yaml").is_file():
        raise UserError(f"init: {run} is not a run folder. Give the output of `vda train` or `vda tune`.")
    stored = from_file(run / "config.yaml")
    inherited = {key: value for key, value in stored.items() if key.partition(".")[0] in _INHERITED}
    inherited.pop("pack.copy", None)  # It follows from how often the new run reads its videos.
    if stored.get("cluster.batch_scale", 1) != 1:  # These were chosen for the earlier run's GPUs.
        inherited.pop("train.batch_size", None)
        if stored.get("cluster.scale_lr", True):
            inherited.pop("train.lr", None)
    if _BASELINE in (inherited["method"], settings.get("method")):
        # The baseline is the default without these, so each of the two needs its own.
        inherited = {key: value for key, value in inherited.items() if key not in _OF_ADAPTING}
    if inherited["method"] == _BASELINE and "method" not in settings:
        inherited["method"] = _DEFAULT
    if "search.methods" in settings:
        del inherited["method"]
    return layered({key if key in settings else InheritedKey(key): value for key, value in inherited.items()}, settings)
