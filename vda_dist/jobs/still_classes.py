"""Finding the source's classes in which nothing moves, such as "door open". Their videos must not count as idle."""

from collections import defaultdict

import numpy as np
from joblib import cpu_count

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.inference.packed_stillness import are_still

_SAMPLE_SIZE = 100
_MAX_THREADS = 16


def still_classes(source: Dataset, cache: Location) -> list[str]:
    """Return the classes of which a random sample has two or more still videos, and fewer that move.

    A class's videos are decoded only until the others can no longer change the answer.
    """
    sample = source.first(_SAMPLE_SIZE)
    index = sample.index()
    rows_by_class = defaultdict[str, list[int]](list)
    for row, label in enumerate(sample.column("label")):
        if label:
            rows_by_class[label].append(row)
    context = DistributedContext(threads=min(cpu_count(), _MAX_THREADS))
    is_still: dict[int, bool] = {}
    while True:
        to_decode = [row for rows in rows_by_class.values() for row in _next_to_decode(rows, is_still)]
        if not to_decode:
            break
        is_still.update(zip(to_decode, are_still(index.part(np.array(to_decode)), cache, context), strict=True))
    return sorted(name for name, rows in rows_by_class.items() if _lacking_still_videos(rows, is_still) <= 0)


def _lacking_still_videos(rows: list[int], is_still: dict[int, bool]) -> int:
    """Return how many more of a class's `rows` must turn out to be still for the class to count as still."""
    return max(2, len(rows) // 2 + 1) - sum(is_still.get(row, False) for row in rows)


def _next_to_decode(rows: list[int], is_still: dict[int, bool]) -> list[int]:
    """Return the fewest further `rows` of a class that could settle the answer, or none if it is settled."""
    unseen = [row for row in rows if row not in is_still]
    lacking = _lacking_still_videos(rows, is_still)
    return unseen[: max(min(lacking, len(unseen) - lacking + 1), 0)]
