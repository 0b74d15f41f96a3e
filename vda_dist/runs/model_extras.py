"""What a model file holds beside the network's weights, and the keys under which it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.footage import Footage
from vda_dist.evaluation.appearance import CameraAppearance
from vda_dist.evaluation.negatives import NegativeScorer
from vda_dist.evaluation.ood import FootageProfile, OodDetector
from vda_dist.evaluation.prototypes import ClassPrototypes
from vda_dist.evaluation.rejection import RejectionRule
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.methods.source_mixture import SourceMixture
from vda_dist.models.weights import Weights, under_prefix
from vda_dist.runs.cameras import Camera

PREFIX = "extras."
_STATISTICS = "statistics."
_LABELLED_FOOTAGE = "taught."
_PROFILE = "profile."
_MIXTURE = "mixture."
# The fields of some dataclasses, each as "part.field". The arrays among them are tensors, and the others are JSON.
_Values = dict[str, Any]


@dataclass(frozen=True)
class ModelExtras:
    """The parts of a model that are not weights. Release 0.1.0 stored none of them."""

    cameras: Sequence[Camera] = (Camera(),)  # In the order of the run's targets
    memory: SourceMemory | None = None
    class_vectors: NDArray[np.float32] | None = None  # The text embeddings of the classes
    labelled_footage: Footage | None = None  # The labelled target videos that the model has learned from

    @property
    def is_calibrated(self) -> bool:
        """Whether `vda calibrate` has stored a threshold for any camera."""
        return any(camera.threshold is not None for camera in self.cameras)

    def stored(self) -> tuple[Weights, dict[str, Any]]:
        """Return the tensors to store, and the entries for the model file's header."""
        values = {"class_vectors": self.class_vectors} | _values_of(self.labelled_footage, _LABELLED_FOOTAGE)
        if self.memory:
            values |= {_STATISTICS + name: tensor.numpy() for name, tensor in self.memory.statistics.items()}
            values |= _values_of(self.memory.profile, _PROFILE)
            values |= _values_of(self.memory.mixture.without_single_videos(), _MIXTURE)
        tensors, plain = _divided(values, PREFIX)
        cameras = []
        for number, camera in enumerate(self.cameras):
            camera_tensors, camera_plain = _divided(_camera_values(camera, self.memory), f"{PREFIX}{number}.")
            tensors |= camera_tensors
            cameras.append(camera_plain)
        return tensors, {"extras": plain, "cameras": cameras}

    @staticmethod
    def read(tensors: Weights, header: dict[str, Any]) -> "ModelExtras":
        """Read what `stored` returned."""
        values = header["extras"] | arrays_of(tensors)
        memory = None
        if profile := under_prefix(values, _PROFILE):
            mixture = SourceMixture(**under_prefix(values, _MIXTURE))
            memory = SourceMemory(statistics_of(tensors), FootageProfile(**profile), mixture)
        cameras = [
            _read_camera(plain | under_prefix(values, f"{number}."), memory)
            for number, plain in enumerate(header["cameras"])
        ]
        return ModelExtras(cameras, memory, values.get("class_vectors"), labelled_footage_of(values))


def arrays_of(tensors: Weights) -> dict[str, np.ndarray]:
    """Return the stored tensors as arrays, by their names after the common prefix."""
    return {name: tensor.numpy() for name, tensor in under_prefix(tensors, PREFIX).items()}


def statistics_of(tensors: Weights) -> Weights:
    return under_prefix(tensors, PREFIX + _STATISTICS)


def labelled_footage_of(arrays: dict[str, np.ndarray]) -> Footage | None:
    footage_arrays = under_prefix(arrays, _LABELLED_FOOTAGE)
    return Footage(**footage_arrays) if footage_arrays else None


def _values_of(part: Any, prefix: str, without: str = "") -> _Values:
    """Return the fields of a dataclass, or nothing if `part` is None."""
    if part is None:
        return {}
    return {prefix + field.name: getattr(part, field.name) for field in fields(part) if field.name != without}


def _divided(values: _Values, tensor_prefix: str) -> tuple[Weights, _Values]:
    """Divide `values` into tensors and what JSON can hold."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    return {tensor_prefix + name: torch.tensor(array) for name, array in arrays.items()}, plain


def _camera_values(camera: Camera, memory: SourceMemory | None) -> _Values:
    """Return what is stored of a camera. If the model has a `memory`, all cameras share its profile."""
    values = {"name": camera.name, "threshold": camera.threshold} | _values_of(camera.appearance, "appearance.")
    if rule := camera.rejection:
        values["min_confidence"] = rule.min_confidence
        values |= _values_of(None if memory else rule.detector.source, _PROFILE)
        values |= _values_of(rule.detector, "detector.", without="source")
        values |= _values_of(rule.prototypes, "prototypes.", without="source")
        values |= _values_of(rule.negatives, "negatives.")
    return values


def _read_camera(values: _Values, memory: SourceMemory | None) -> Camera:
    rule = None
    if detector := under_prefix(values, "detector."):
        profile = memory.profile if memory else FootageProfile(**under_prefix(values, _PROFILE))
        prototypes = under_prefix(values, "prototypes.")
        negatives = under_prefix(values, "negatives.")
        rule = RejectionRule(
            detector=OodDetector(profile, **detector),
            min_confidence=values["min_confidence"],
            prototypes=ClassPrototypes(profile, **prototypes) if prototypes else None,
            negatives=NegativeScorer(**negatives) if negatives else None,
        )
    appearance = under_prefix(values, "appearance.")
    return Camera(values["name"], CameraAppearance(**appearance) if appearance else None, rule, values["threshold"])
