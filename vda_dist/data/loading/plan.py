"""The sampling plan: which videos make a batch, as pure functions of seeds.

Nothing here has state, so any rank can work out any position of any step, and a resumed run needs
only its step number.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.seeds import derive, uniform
from vda_dist.video.views import Rows

MAX_HELD_OUT = 2000
_BLOCK = 1 << 16


@lru_cache(maxsize=6)
def _shuffled(seed: int, split: str, epoch: int, count: int) -> NDArray[np.int32]:
    return _in_random_order(count, seed, split, "order", epoch)


def _in_random_order(count: int, *parts: str | int) -> NDArray[np.int32]:
    keys = np.empty(count, np.uint64)
    for at in range(0, count, _BLOCK):  # In blocks, as the mixing makes several copies.
        keys[at : at + _BLOCK] = derive(*parts, np.arange(at, min(at + _BLOCK, count)))
    return np.argsort(keys).astype(np.int32)


def rows_at(seed: int, split: str, draws: Rows, count: int) -> Rows:
    """Return the video of each draw (step x batch size + position). An epoch of `count` draws meets each once."""
    epochs, places = np.divmod(draws, count)
    rows = np.empty_like(draws)
    for epoch in np.unique(epochs):
        rows[epochs == epoch] = _shuffled(seed, split, int(epoch), count)[places[epochs == epoch]]
    return rows


def balanced_rows_at(seed: int, split: str, draws: Rows, members: Sequence[Rows]) -> Rows:
    """Return the video of each draw, so that every `len(members)` draws meet each class once.

    `members` has the rows of each class.
    """
    classes = rows_at(seed, "classes", draws, len(members))
    chances = uniform(derive(seed, split, draws), "member", 1)[:, 0]
    return np.array(
        [members[label][int(chance * len(members[label]))] for label, chance in zip(classes, chances, strict=True)]
    )


def share_of(count: int, part: int, parts: int) -> tuple[Rows, NDArray[np.bool_]]:
    """Return one of `parts` equal slices of `count` positions, and a mask of those that are not padding."""
    width = -(-count // parts)
    positions = np.arange(part * width, (part + 1) * width)
    return positions % count, positions < count


def hold_out(labels: Rows, groups: Rows, share: float, seed: int) -> NDArray[np.bool_]:
    """Return a mask of the validation videos: whole groups, about `share` of each class, and never over half of one."""
    totals = np.bincount(labels)
    wanted = min(round(share * len(labels)), MAX_HELD_OUT)
    quotas = totals * wanted / len(labels)
    by_group = np.argsort(groups, kind="stable").astype(np.int32)
    bounds = np.concatenate([[0], np.bincount(groups)], dtype=np.int32).cumsum(dtype=np.int32)
    held = np.zeros(len(labels), bool)
    taken = np.zeros_like(totals)
    total = 0
    for group in _in_random_order(len(bounds) - 1, seed, "validation"):
        if total >= wanted:
            break
        members = by_group[bounds[group] : bounds[group + 1]]
        added = np.bincount(labels[members], minlength=len(totals))
        if np.any((added > 0) & (taken < quotas)) and np.all(2 * (taken + added) <= totals):
            held[members] = True
            taken = taken + added
            total = total + len(members)
    return held
