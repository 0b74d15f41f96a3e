"""The job that the driver sends to every rank."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vda_dist.config.plain import answer_settings
from vda_dist.config.schema import Config
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import DatasetBoxes
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.domains import kind_of
from vda_dist.data.loading.flow.estimation import flow_key
from vda_dist.methods.recipe import Recipe
from vda_dist.runs.folder import Inputs, RunFolder
from vda_dist.video.views import DecoderName


@dataclass(frozen=True)
class Job:
    """A run's settings with its packed data.

    `datasets` and `boxes` are by role: any of "source", "target", "target_labels", "test" and "validation". Where
    there are several of a kind, the later ones have a number in their role, which `kind_of` removes.
    """

    config: Config
    datasets: dict[str, Dataset]
    boxes: dict[str, DatasetBoxes]
    cache: Location
    decoder: DecoderName
    backbone_fingerprints: Mapping[bool | str, str]  # By `backbone.frozen`, in which a search's methods may differ
    classes: list[str]
    class_vectors: NDArray[np.float32] | None = None  # [classes, width], for a method that reads their names
    still_windows: Mapping[str, int] = field(default_factory=dict)  # By role, how many its dataset leaves out
    still_classes: Sequence[str] = ()  # The source's classes in which nothing moves
    source_seconds: float = 0.0  # The median length of the source's videos
    mover_size: float | None = None  # The size to which small movers are zoomed, if they are
    init_fingerprint: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # The same for all trials of one search command

    def roles(self, kind: str) -> list[str]:
        """Return the roles of the job's datasets of one kind, such as all its targets."""
        return [role for role in self.datasets if kind_of(role) == kind]

    @property
    def source(self) -> Dataset | None:
        """The first source."""
        return self.datasets.get("source")

    @property
    def target(self) -> Dataset | None:
        """The first target."""
        return self.datasets.get("target")

    @property
    def test(self) -> Dataset | None:
        return self.datasets.get("test")

    @property
    def background_of_events(self) -> int | None:
        """The index of the background class, if the model is one of rare events."""
        background = self.config.background
        return self.classes.index(background) if self.config.finds_events and background else None

    @property
    def run(self) -> RunFolder:
        return RunFolder(Location.parse(self.config.output))

    @property
    def backbone_fingerprint(self) -> str:
        return self.backbone_fingerprints[self.config.backbone.frozen]

    @property
    def inputs(self) -> Inputs:
        """The fingerprints of everything that the trained model depends on, apart from its settings."""
        source, target, labels = map(self.fingerprint, ("source", "target", "target_labels"))
        return Inputs(source, target, self.backbone_fingerprint, labels, self.init_fingerprint)

    @property
    def test_fingerprint(self) -> str | None:
        """A hash of the test set, and of the keys that its score depends on unless they have their defaults."""
        videos = self.fingerprint("test")
        settings = answer_settings(self.config)
        return videos if settings == answer_settings(Config()) else digest(videos, settings)

    def still_beside(self, role: str, sampled: int) -> int:
        """Return how many of a target's `still_windows` go with a sample of `sampled` of its videos, in proportion."""
        return round(self.still_windows.get(role, 0) * sampled / self.datasets[role].videos)

    def boxes_of(self, role: str) -> DatasetBoxes | None:
        """Return the person boxes of a dataset, or None if the method needs none."""
        return self.boxes[role] if Recipe.of(self.config).needs_masks else None

    def fingerprint(self, kind: str) -> str | None:
        """Return a hash of all that the run takes from its datasets of one kind, or None if it has none."""
        flow = [flow_key(self.config.flow)] if "flow" in self.config.streams else []
        hashes = []
        for role in self.roles(kind):
            dataset = self.datasets[role]
            boxes = self.boxes_of(role)
            labels = None if kind == "target" else dataset.label_fingerprint
            hashes.append(digest(dataset.fingerprint, labels, boxes and boxes.name, *flow))
        if len(hashes) > 1:
            return digest(hashes)
        return hashes[0] if hashes else None
