"""What a model file holds beside the network's weights, and the keys under which it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.footage import Footage
from vda_dist.evaluation.ood import KnnOodDetector
from vda_dist.evaluation.rejection import LabelledExamples, RejectionRule
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.models.weights import Weights, under_prefix
from vda_dist.runs.cameras import Camera

_PREFIX = "extras."
_STATISTICS = "statistics."
_LABELLED_FOOTAGE = "taught."


@dataclass(frozen=True)
class ModelExtras:
    """The parts of a model that are not weights. Release 0.1.0 stored none of them."""

    cameras: Sequence[Camera] = (Camera(),)  # In the order of the run's targets
    memory: SourceMemory | None = None
    class_vectors: NDArray[np.float32] | None = None  # The text embeddings of the classes
    labelled_footage: Footage | None = None  # The labelled target videos that the model has learned from

    def stored(self) -> tuple[Weights, list[dict[str, Any]]]:
        """Return the tensors to store, and the metadata of each camera."""
        arrays: dict[str, np.ndarray | None] = {"class_vectors": self.class_vectors}
        if self.labelled_footage:
            arrays |= {_LABELLED_FOOTAGE + name: array for name, array in vars(self.labelled_footage).items()}
        if self.memory:
            arrays |= {"exemplars": self.memory.exemplars, "labels": self.memory.labels}
            arrays |= {_STATISTICS + name: tensor.numpy() for name, tensor in self.memory.statistics.items()}
        for number, camera in enumerate(self.cameras):
            arrays |= {f"{number}.{name}": array for name, array in _camera_arrays(camera, self.memory).items()}
        tensors = {_PREFIX + name: torch.tensor(array) for name, array in arrays.items() if array is not None}
        return tensors, [_camera_metadata(camera) for camera in self.cameras]

    @staticmethod
    def taken_from(tensors: Weights, camera_metadata: Sequence[dict[str, Any]]) -> "ModelExtras":
        """Read what `stored` returned, and remove those entries from `tensors`."""
        extras = under_prefix(tensors, _PREFIX)
        for name in extras:
            del tensors[_PREFIX + name]
        arrays = {name: tensor.numpy() for name, tensor in extras.items()}
        memory = None
        if "exemplars" in arrays:
            memory = SourceMemory(under_prefix(extras, _STATISTICS), arrays["exemplars"], arrays["labels"])
        cameras = [
            _read_camera(metadata, under_prefix(arrays, f"{number}."), memory)
            for number, metadata in enumerate(camera_metadata)
        ]
        footage_arrays = under_prefix(arrays, _LABELLED_FOOTAGE)
        footage = Footage(**footage_arrays) if footage_arrays else None
        return ModelExtras(cameras or (Camera(),), memory, arrays.get("class_vectors"), footage)


def _camera_arrays(camera: Camera, memory: SourceMemory | None) -> dict[str, np.ndarray | None]:
    """Return a camera's arrays by their stored keys. If the model has a `memory`, all cameras share its exemplars."""
    arrays: dict[str, np.ndarray | None] = {"looks": camera.appearance}
    rule = camera.rejection
    if rule and not memory:
        arrays["exemplars"] = rule.detector.exemplars
    if rule and rule.examples:
        arrays["nothing"] = rule.examples.negatives
        arrays["actions"] = rule.examples.positives
    return arrays


def _camera_metadata(camera: Camera) -> dict[str, Any]:
    if not camera.rejection:
        return {"name": camera.name, "threshold": camera.threshold}
    detector = camera.rejection.detector
    return {
        "name": camera.name,
        "threshold": camera.threshold,
        "familiarity": {"aspects": detector.aspects, "limits": detector.limits, "still": detector.idle_threshold},
        "doubt": camera.rejection.max_uncertainty,
    }


def _read_camera(metadata: dict[str, Any], arrays: Mapping[str, np.ndarray], memory: SourceMemory | None) -> Camera:
    rule = None
    if "familiarity" in metadata:
        stored = metadata["familiarity"]
        exemplars = memory.exemplars if memory else arrays["exemplars"]
        detector = KnnOodDetector(exemplars, stored["aspects"], stored["limits"], stored["still"])
        examples = LabelledExamples(arrays["nothing"], arrays["actions"]) if "nothing" in arrays else None
        rule = RejectionRule(detector, metadata["doubt"], examples)
    return Camera(metadata["name"], arrays.get("looks"), rule, metadata.get("threshold"))
