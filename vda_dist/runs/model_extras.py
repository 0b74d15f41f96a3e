"""What a model file holds beside the network's weights, and its form in the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.footage import Footage
from vda_dist.evaluation.ood import KnnOodDetector
from vda_dist.evaluation.rejection import LabelledExamples, RejectionRule
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.models.weights import Weights
from vda_dist.runs.cameras import Camera

_PREFIX, _STATISTICS, _TAUGHT = "extras.", "statistics.", "taught."


@dataclass(frozen=True)
class ModelExtras:
    """Release 0.1.0 stored none of these."""

    cameras: Sequence[Camera] = (Camera(),)  # In the order of the run's targets
    memory: SourceMemory | None = None
    class_vectors: NDArray[np.float32] | None = None
    taught: Footage | None = None  # The labelled target videos that it has learned from

    def stored(self) -> tuple[Weights, list[dict[str, Any]]]:
        """Its tensors, and the rest of each camera. Gates that have the source's exemplars share one copy."""
        arrays: dict[str, np.ndarray | None] = {"class_vectors": self.class_vectors}
        if self.taught:
            arrays |= {f"{_TAUGHT}{name}": each for name, each in vars(self.taught).items()}
        if memory := self.memory:
            arrays |= {"exemplars": memory.exemplars, "labels": memory.labels}
            arrays |= {f"{_STATISTICS}{name}": each.numpy() for name, each in memory.statistics.items()}
        facts: list[dict[str, Any]] = []
        for number, camera in enumerate(self.cameras):
            arrays[f"{number}.looks"] = camera.looks
            facts.append({"name": camera.name})
            if gate := camera.gate:
                familiarity = gate.detector
                arrays[f"{number}.exemplars"] = None if memory else familiarity.exemplars
                if gate.examples:
                    arrays[f"{number}.nothing"] = gate.examples.negatives
                    arrays[f"{number}.actions"] = gate.examples.positives
                limits = {
                    "aspects": familiarity.aspects,
                    "limits": familiarity.limits,
                    "still": familiarity.idle_threshold,
                }
                facts[-1] |= {"familiarity": limits, "doubt": gate.max_uncertainty}
        return {f"{_PREFIX}{name}": torch.tensor(each) for name, each in arrays.items() if each is not None}, facts

    @staticmethod
    def taken_from(tensors: Weights, facts: Sequence[dict[str, Any]]) -> "ModelExtras":
        """The reverse of `stored`. It removes its own from `tensors`."""
        own = {name.removeprefix(_PREFIX): tensors.pop(name) for name in list(tensors) if name.startswith(_PREFIX)}
        arrays, memory = {name: each.numpy() for name, each in own.items()}, None
        if "exemplars" in arrays:
            statistics = {n.removeprefix(_STATISTICS): each for n, each in own.items() if n.startswith(_STATISTICS)}
            memory = SourceMemory(statistics, arrays["exemplars"], arrays["labels"])
        cameras = []
        for number, each in enumerate(facts):
            gate = None
            if "familiarity" in each:
                exemplars = memory.exemplars if memory else arrays[f"{number}.exemplars"]
                nothing = arrays.get(f"{number}.nothing")
                answered = None if nothing is None else LabelledExamples(nothing, arrays[f"{number}.actions"])
                stored = each["familiarity"]
                gate = RejectionRule(
                    KnnOodDetector(exemplars, stored["aspects"], stored["limits"], stored["still"]),
                    each["doubt"],
                    answered,
                )
            cameras.append(Camera(each["name"], arrays.get(f"{number}.looks"), gate))
        shown = {name.removeprefix(_TAUGHT): each for name, each in arrays.items() if name.startswith(_TAUGHT)}
        taught = Footage(**shown) if shown else None
        return ModelExtras(cameras or (Camera(),), memory, arrays.get("class_vectors"), taught)
