"""Dividing a mask into regions, by cutting it along empty rows and columns until none are left (the XY-cut)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def regions_of(mask: NDArray[np.bool_], gap: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and the columns of each region. Empty bands of `gap` pixels or more keep regions apart."""
    uncut = [(slice(0, mask.shape[0]), slice(0, mask.shape[1]))]
    while uncut:
        rows, columns = uncut.pop()
        parts = [
            (part_rows, part_columns)
            for part_rows in _runs(mask[rows, columns], rows.start, gap)
            for part_columns in _runs(mask[part_rows, columns].T, columns.start, gap)
        ]
        if parts == [(rows, columns)]:
            yield rows, columns
        else:
            uncut += parts


def _runs(mask: NDArray[np.bool_], offset: int, gap: int) -> list[slice]:
    """Return the runs of rows of `mask` that `gap` empty rows or more keep apart. Its first row is at `offset`."""
    places = np.flatnonzero(mask.any(1)) + offset
    runs = np.split(places, np.flatnonzero(np.diff(places) > gap) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
