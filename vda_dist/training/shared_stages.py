"""Finished stages, kept under a key of all that they depend on, for other trials of the same search."""

from collections.abc import Mapping
from dataclasses import dataclass

from vda_dist.config.places import placeless
from vda_dist.core.checksums import Damaged, read_parsed
from vda_dist.core.events import Listener, warning
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.models.weights import Weights
from vda_dist.runs.metrics import MetricsLine, read_metrics, write_metrics
from vda_dist.runs.weight_files import parse_weights, write_weights
from vda_dist.training.schedule import Plan


@dataclass(frozen=True)
class SharedStage:
    """The state after a stage, and the `metrics.jsonl` that led to it."""

    folder: Location

    @staticmethod
    def after(plan: Plan, identity: Mapping[str, object], root: Location) -> "SharedStage":
        """Return where the state after the last stage of `plan` is kept, below `root`.

        A search's data is fixed, so the key depends only on those settings in `identity` that the stages use.
        """
        ignored = set.intersection(*(set(stage.ignores) for stage, _ in plan))
        settings = {key: value for key, value in placeless(identity).items() if key not in ignored}
        return SharedStage(root / digest(settings, [(stage.name, steps.stop) for stage, steps in plan]))

    def save(self, weights: Weights, metrics: list[MetricsLine]) -> None:
        write_weights(self.folder / "weights.safetensors", weights)
        write_metrics(self.folder / "metrics.jsonl", metrics)

    def load(self, current: Weights, listen: Listener) -> tuple[Weights, list[MetricsLine]] | None:
        """Return the weights and the metrics after the stage, or None if it is not stored or is damaged.

        A tensor that an ignored key adds or resizes belongs to a later stage, and keeps its value in `current`.
        """
        weights_file = self.folder / "weights.safetensors"
        metrics_file = self.folder / "metrics.jsonl"
        if not (metrics_file.is_file() and weights_file.is_file()):
            return None
        try:
            stored, _ = read_parsed(weights_file, parse_weights, "")
            lines = read_metrics(metrics_file, "")
        except Damaged as damage:
            listen(warning(f"{damage} That stage is trained again."))
            return None
        same_shape = {
            name: value for name, value in stored.items() if name in current and current[name].shape == value.shape
        }
        return current | same_shape, lines
