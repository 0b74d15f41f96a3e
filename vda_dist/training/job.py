"""What the driver sends to every rank."""

from dataclasses import dataclass

from vda_dist.config import Config
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import DecoderName
from vda_dist.hashing import digest
from vda_dist.storage import Location


@dataclass(frozen=True)
class Job:
    config: Config
    source: Dataset
    target: Dataset | None
    test: Dataset | None
    boxes: dict[str, Location]  # Of "source", "target" and "test", if the method needs masks.
    cache: Location
    decoder: DecoderName
    backbone_fingerprint: str
    trained: bool  # The model is finished, and only the test set is left to score.

    def fingerprint(self, role: str) -> str | None:
        """Of all that the run takes from the "source", the "target" or the "test" set."""
        dataset: Dataset | None = getattr(self, role)
        if dataset is None:
            return None
        labels = None if role == "target" else dataset.label_fingerprint
        return digest(dataset.fingerprint, labels, self.boxes[role].name if role in self.boxes else None)
