"""Boxes from motion, on a textured square that moves over a textured scene."""

import cv2
import numpy as np
import pytest

from vda_dist.data.boxes.movers import mover_boxes

SIDE = 112


def texture(side, seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (side // 4, side // 4, 3), np.uint8)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def frame(left, pan=0, scene=None):
    """The square is 28 pixels wide, and its top is at 40."""
    picture = (texture(160, 0) if scene is None else scene)[:SIDE, pan : pan + SIDE].copy()
    picture[40:68, left : left + 28] = texture(28, 1)
    return picture


@pytest.mark.parametrize(
    ("pan", "scene"), [(0, None), (5, None), (0, np.full((160, 160, 3), 99, np.uint8))], ids=["still", "pan", "plain"]
)
def test_the_one_box_is_round_the_mover_whatever_the_camera_does(pan, scene):
    (boxes,) = mover_boxes(np.array([[frame(30, 0, scene), frame(33, pan, scene)]]))
    assert boxes[:, 4].tolist() == [1] + 7 * [0]
    np.testing.assert_allclose(SIDE * boxes[0, :4], [30, 40, 61, 68], atol=8)


def test_a_mover_who_stands_still_keeps_the_box_and_a_still_video_has_none():
    still = [frame(33), frame(33)]
    boxes = mover_boxes(np.array([still, [frame(30), frame(33)], still]))
    assert boxes[1, 0, 4] == 1
    np.testing.assert_array_equal(boxes[[0, 2]], boxes[[1, 1]])
    assert not mover_boxes(np.array([still, still])).any()
