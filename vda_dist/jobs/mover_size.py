"""Finding how large the source's movers are. Small ones in other footage are zoomed to that size."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.inference.packed_stillness import mover_sizes

TYPICAL_MOVER_SIZE = 0.7  # About that of published clips, for a run that has no clips to measure it on
_LISTED = 1000  # So many of a source's videos are searched for those that show an action.
_SAMPLE_SIZE = 16
_STEPS_AN_OCTAVE = 4  # The size is rounded, so that one more source video seldom changes the target's cached boxes.


def usual_mover_size(sources: Sequence[Dataset], background: str | None, cache: Location) -> float | None:
    """Return the median size of the movers in a random sample of the `sources`' actions, or None if nothing moves."""
    sizes = []
    for source in sources:
        listed = source.first(_LISTED)
        rows = _sampled_rows(np.array(listed.column("label")), background)
        sizes += [size for size in mover_sizes(listed.index().part(rows), cache, DistributedContext()) if size]
    if not sizes:
        return None
    steps = round(_STEPS_AN_OCTAVE * math.log2(statistics.median(sizes)))
    return min(math.pow(2, steps / _STEPS_AN_OCTAVE), 1.0)


def _sampled_rows(labels: NDArray[np.str_], background: str | None) -> NDArray[np.int64]:
    """Return rows from the earlier half of each class, which `still_classes` has mostly put into the cache."""
    is_wanted = np.zeros(len(labels), bool)
    for label in set(labels) - {background}:
        rows = np.flatnonzero(labels == label)
        is_wanted[rows[: math.ceil(len(rows) / 2)]] = True
    return np.flatnonzero(is_wanted)[:_SAMPLE_SIZE]
