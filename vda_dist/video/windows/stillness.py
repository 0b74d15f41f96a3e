"""Telling from a few small frames that nothing moves: an empty scene, or a black or frozen picture."""

from collections.abc import Collection

import numpy as np

from vda_dist.config.schema import Sampling
from vda_dist.video.reading.upright import Pixels

THUMBNAILS = "thumbnails"  # The name of these pixels in a window
SAMPLING = Sampling(clips=16, frames=1, size=32, fit="stretch")  # Shrinking averages the sensor's noise away.
_FLICKER = 2.0  # Grey levels by which a codec alone makes a pixel vary
_MAX_NOISE = 3.0  # A picture whose median pixel varies by more is moving as a whole.
_MOTION_FACTOR = 3.0  # A pixel moves if it varies by this many times the median pixel's variation.


def samplings_for(still_classes: Collection[str], background: str | None) -> dict[str, Sampling]:
    """Return the sampling that the stillness test needs, or none if a still picture can be one of the classes."""
    return {} if set(still_classes) - {background} else {THUMBNAILS: SAMPLING}


def is_still(thumbnails: Pixels) -> bool:
    """Return whether [clips, 1, size, size, 3] varies by no more than noise and changes of exposure explain."""
    grey = thumbnails.mean(-1, dtype=np.float32).reshape(len(thumbnails), -1)
    # Each frame is fitted as the mean picture with a gain and an offset. What remains is noise or motion.
    scene = np.stack([grey.mean(0), np.ones(grey.shape[1], np.float32)], 1)
    # `np.linalg.lstsq` would wake OpenBLAS's threads, which then spin on the cores that decode.
    exposures = np.linalg.pinv(scene, rcond=1e-6) @ grey.T
    variation = (grey.T - scene @ exposures).std(1)
    median = float(np.median(variation))
    third_largest = float(np.partition(variation, -3)[-3])
    return median < _MAX_NOISE and third_largest < max(_FLICKER, _MOTION_FACTOR * median)
