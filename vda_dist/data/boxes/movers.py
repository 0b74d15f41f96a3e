"""Boxes round whatever moves against the scene. They stand in for a person detector, and need no weights."""

import cv2
import numpy as np
from numpy.typing import NDArray

from vda_dist.data.boxes.box_index import Boxes, top_boxes
from vda_dist.video.reading.upright import Pixels

# Stored models and cached boxes depend on every constant here. Lengths suit frames of 112 pixels a side.
_GRID_STEP = 10  # Pixels between the points that are tracked to find the camera's motion
_MIN_TRACKED = 10
_BETTER = 0.75  # A warp leaves more than this share of mere noise.
_ROUNDING = 0.5  # In grey levels
_MIN_STEADIED = 0.2  # The share of the frame that the camera's motion must explain
_BLUR = 4.0  # In pixels
_NOISE = 1.5  # A change counts from this multiple of the frame's median change.
_HOLD = 0.7  # The share of a change that is left one key frame earlier or later
_MIN_CHANGE = 0.35  # As a share of the key frame's largest
_MIN_AREA = 0.004  # As a share of the frame

Picture = NDArray[np.float32]


def mover_boxes(pairs: Pixels) -> Boxes:
    """Return one video's boxes, [key frames, MAX_BOXES, 5], from its pairs of frames, [key frames, 2, side, side, 3].

    A change fades over the key frames before and after it, so somebody who stands still for a while keeps a box.
    """
    changes = np.stack([_change(*(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair)) for pair in pairs])
    for later in range(1, len(changes)):
        changes[later] = np.maximum(changes[later], _HOLD * changes[later - 1])
    for earlier in reversed(range(len(changes) - 1)):
        changes[earlier] = np.maximum(changes[earlier], _HOLD * changes[earlier + 1])
    return np.stack([_boxes_round(change > _MIN_CHANGE * change.max()) for change in changes])


def _change(first: Pixels, second: Pixels) -> Picture:
    """Return how much each pixel differs between two grey frames, beyond the camera's motion and the noise."""
    difference = _difference(first, second)
    camera = _camera_motion(first, second)
    if camera is not None:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        # What has left the picture keeps the first frame's pixels, and so shows no change.
        warped = cv2.warpAffine(second, camera, first.shape, first.copy(), flags, cv2.BORDER_TRANSPARENT)
        steadied = _difference(first, np.asarray(warped, np.uint8))
        # Before a plain wall only people can be tracked, so the warp must make much of the picture match better.
        if (steadied + _ROUNDING < _BETTER * difference).mean() > _MIN_STEADIED:
            difference = np.minimum(difference, steadied)  # Black bars and captions do not move with the scene.
    change: Picture = np.maximum(difference - _NOISE * np.median(difference), 0)
    return change


def _difference(first: Pixels, second: Pixels) -> Picture:
    return np.asarray(cv2.GaussianBlur(cv2.absdiff(first, second).astype(np.float32), (0, 0), _BLUR))


def _camera_motion(first: Pixels, second: Pixels) -> NDArray[np.float64] | None:
    """Return the shift, turn and zoom [2, 3] that most of the picture follows, or None if too little has texture."""
    steps = np.arange(_GRID_STEP / 2, len(first), _GRID_STEP, dtype=np.float32)
    points = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 1, 2)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy(), winSize=(11, 11), maxLevel=2)
    is_tracked = status[:, 0] == 1
    if is_tracked.sum() < _MIN_TRACKED:
        return None
    matrix, _ = cv2.estimateAffinePartial2D(points[is_tracked], moved[is_tracked], ransacReprojThreshold=0.5)
    return None if matrix is None else np.asarray(matrix, np.float64)


def _boxes_round(is_moving: NDArray[np.bool_]) -> Boxes:
    """Return the boxes of the largest connected regions, each with a score of 1."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats(is_moving.astype(np.uint8))
    regions = statistics[1:]  # The first is all that stands still.
    regions = regions[np.argsort(-regions[:, cv2.CC_STAT_AREA], kind="stable")]
    regions = regions[regions[:, cv2.CC_STAT_AREA] >= _MIN_AREA * is_moving.size]
    left, top, width, height, _ = regions.T / len(is_moving)
    return top_boxes(np.stack([left, top, left + width, top + height, np.ones_like(left)], 1))
