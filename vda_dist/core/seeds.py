"""Random numbers as pure functions of seeds, so that they need no state and are the same on every rank."""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

Seeds = NDArray[np.uint64]


def derive(*parts: str | ArrayLike) -> Seeds:
    """Return well-mixed 64-bit seeds from names and integer arrays, which broadcast. The mixer is SplitMix64's."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        value = np.asarray(zlib.crc32(part.encode()) if isinstance(part, str) else part).astype(np.uint64)
        state = (state ^ value) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def uniform(seeds: Seeds, purpose: str, count: int) -> NDArray[np.float64]:
    """Return uniform numbers in [0, 1), [len(seeds), count]. Different purposes get independent numbers."""
    return (derive(seeds[:, None], purpose, np.arange(count)) >> np.uint64(11)) / 2.0**53
