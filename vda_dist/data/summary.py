"""What `vda inspect` says of a dataset."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from vda_dist.data.dataset import Dataset


def summarise(dataset: Dataset) -> dict[str, Any]:
    table = dataset.table("label", "frames", "size")
    counts, frames = Counter(table["label"].to_pylist()), table["frames"].to_numpy()
    return {
        "videos": dataset.videos,
        "classes": dataset.classes,
        "class_counts": {name: counts[name] for name in dataset.classes},
        "unlabelled": counts[None],
        "frames": {"min": int(frames.min()), "median": int(np.median(frames)), "max": int(frames.max())},
        "bytes": int(table["size"].to_numpy().sum()),
        "packing": asdict(dataset.packing),
        "skipped": [asdict(skipped) for skipped in dataset.skipped],
    }
