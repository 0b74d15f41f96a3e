"""What the driver sends to every rank."""

from dataclasses import dataclass

from vda_dist.config import Config
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import DecoderName
from vda_dist.storage import Location


@dataclass(frozen=True)
class Job:
    config: Config
    source: Dataset
    target: Dataset | None
    test: Dataset | None
    cache: Location
    decoder: DecoderName
    backbone_fingerprint: str
    trained: bool  # The model is finished, and only the test set is left to score.
