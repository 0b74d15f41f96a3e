"""Detecting that two videos are the same, even if one of them has been encoded again or resized.

A model's features cannot do that: those of two encodings of a video may differ more than those of two videos.
"""

import numpy as np
from numpy.typing import NDArray

from vda_dist.video.windows import stillness
from vda_dist.video.windows.cutting import Window

Signature = NDArray[np.float32]
_CELLS = 8  # The grid has this many cells along each side of the picture.
_COPY_CORRELATION = 0.99  # Two videos are the same if both their scenes and their movements correlate by more.
_BLOCK_ROWS = 512  # How many signatures are compared with the earlier ones at a time


def signature_of(window: Window) -> Signature:
    """Return two unit vectors, joined: each grid cell's mean brightness (the scene), and its changes (the movement).

    The signature is empty if the window has no thumbnails.
    """
    if stillness.THUMBNAILS not in window.pixels:
        return np.zeros(0, np.float32)
    grey = window.pixels[stillness.THUMBNAILS].mean((1, -1), dtype=np.float32)
    cells = grey.reshape(len(grey), _CELLS, -1, _CELLS, grey.shape[-1] // _CELLS).mean((2, 4))
    cells -= cells.mean((1, 2), keepdims=True)
    scene = cells.mean(0)
    movement = cells - scene
    return np.concatenate([part.ravel() / max(float(np.linalg.norm(part)), 1e-6) for part in (scene, movement)])


def are_copies(signatures: Signature) -> NDArray[np.bool_]:
    """Return, for each row of `signatures` [videos, D], whether it is a copy of an earlier one."""
    scenes, movements = np.hsplit(signatures, [_CELLS**2])
    is_copy = np.zeros(len(signatures), bool)
    for start in range(0, len(signatures), _BLOCK_ROWS):
        end = start + _BLOCK_ROWS
        same_scene = scenes[start:end] @ scenes[:end].T > _COPY_CORRELATION
        same_movement = movements[start:end] @ movements[:end].T > _COPY_CORRELATION
        is_copy[start:end] = np.tril(same_scene & same_movement, start - 1).any(1)
    return is_copy
