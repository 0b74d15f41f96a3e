"""How evenly videos are spread over the classes."""

import numpy as np
from numpy.typing import NDArray

_MIN_EVENNESS_GAP = 0.03


def evenness(counts: NDArray[np.float64] | NDArray[np.int64]) -> float:
    """Return the Gini-Simpson index of class priors or counts [K], scaled to run from 0 to 1."""
    proportions = counts / max(counts.sum(), 1)
    return float((1 - np.square(proportions).sum()) / (1 - 1 / len(counts)))


def is_more_even(first: NDArray[np.int64], second: NDArray[np.int64], classes: int) -> bool:
    """Return whether the `first` predictions use the classes clearly more evenly than the `second`.

    That calls for caution, as it also happens when an imbalanced target is mistaken for a shifted one.
    """
    first_counts = np.bincount(first, minlength=classes)
    second_counts = np.bincount(second, minlength=classes)
    return evenness(first_counts) > evenness(second_counts) + _MIN_EVENNESS_GAP
