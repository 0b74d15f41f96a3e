"""Finding videos that a dataset has more than once."""

from collections import defaultdict

import numpy as np

from vda_dist.core.events import Listener, warning
from vda_dist.data.dataset.dataset import Dataset

_SHOWN = 3


def review_copies(dataset: Dataset, name: str, listen: Listener) -> None:
    """Warn of identical videos under different labels. `name` is what the user calls the dataset."""
    ids = dataset.table("content_id")["content_id"].to_numpy()
    repeats = np.flatnonzero(ids[1:] == ids[:-1])  # The index is sorted by content id.
    if not len(repeats):
        return
    paths = defaultdict[int, dict[str, str]](dict)
    for row in dataset.take(np.append(repeats, repeats + 1)).table("content_id", "label", "path").to_pylist():
        if row["label"] is not None:
            paths[row["content_id"]].setdefault(row["label"], row["path"])
    clashes = sorted(
        " and ".join(f"{path} ({label})" for label, path in sorted(path_by_label.items()))
        for path_by_label in paths.values()
        if len(path_by_label) > 1
    )
    if clashes:
        shown = "; ".join(clashes[:_SHOWN])
        if len(clashes) > _SHOWN:
            shown += f"; and {len(clashes) - _SHOWN} more"
        listen(warning(f"{name} has identical videos under different labels: {shown}. Keep each under one."))
