"""Temperature scaling (Guo et al., ICML 2017), which makes a model's confidence match its accuracy."""

import numpy as np
import scipy
from numpy.typing import NDArray


def fit_inverse_temperature(logits: NDArray[np.float64], labels: NDArray[np.int64]) -> float:
    """Return the factor of `logits` [videos, classes], from 1/16 to 2, under which the `labels` are most likely.

    The labels are smoothed by one video's worth, so that a model that makes no mistake does not become certain.
    """
    classes = logits.shape[1]
    smoothing = 1 / len(labels)
    targets = (1 - smoothing) * np.eye(classes)[labels] + smoothing / classes

    def log_likelihood(factor: float) -> float:
        return float((targets * scipy.special.log_softmax(factor * logits, 1)).sum())

    return float(max(np.geomspace(1 / 16, 2, 21), key=log_likelihood))
