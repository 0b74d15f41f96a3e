"""Comparing videos by their features."""

import numpy as np
from numpy.typing import NDArray


def directions(features: np.ndarray) -> NDArray[np.float32]:
    """Standardise each channel, as a model may join blocks of very different scales, and scale rows to length 1."""
    centred = features.astype(np.float32) - features.mean(0, dtype=np.float64).astype(np.float32)
    std = centred.std(0)
    scaled = centred / np.maximum(std, 1e-3 * std.max() + 1e-12)
    return scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-12)
