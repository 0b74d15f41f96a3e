"""A run's `seen.bin`: the content ids of the raw videos whose features it left in the cache."""

import hashlib
from collections.abc import Iterable

import numpy as np

from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import NO_IDS, union
from vda_dist.data.cache.store import Keys
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.packing.cached_dataset import CachedDataset

_NAME = "seen.bin"
_CHECKSUM_BYTES = 32  # The file starts with the SHA-256 of the rest.


def write_seen(run: Location, datasets: Iterable[Dataset], packing: Packing) -> None:
    """Write the ids of the raw videos in `datasets`. Only those with the `packing` of the run's config count."""
    raw = [dataset for dataset in datasets if isinstance(dataset, CachedDataset) and dataset.packing == packing]
    ids = union(*(dataset.table("content_id")["content_id"].to_numpy() for dataset in raw))
    content = ids.astype("<u8").tobytes()
    (run / _NAME).write(hashlib.sha256(content).digest() + content)


def read_seen(run: Location) -> Keys:
    """Return the ids in ascending order. A run without the file has seen no videos."""
    file = run / _NAME
    if not file.is_file():
        return NO_IDS
    stored = file.read()
    content = stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != stored[:_CHECKSUM_BYTES]:
        raise UserError(f"{file} is damaged. Copy it again, or delete it: the model works without it.")
    return np.frombuffer(content, "<u8")
