"""Crop boxes in pixels, against values worked by hand."""

import numpy as np
import pytest

from vda_dist.video.crop import crop_slices


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((0, 0, 1, 1), np.s_[0:10, 0:20]),
        ((0.24, 0.16, 0.76, 0.84), np.s_[2:8, 5:15]),
        ((0.5, 0.5, 0.51, 0.51), np.s_[5:6, 10:11]),
        ((0.99, 0.99, 1, 1), np.s_[9:10, 19:20]),
    ],
)
def test_edges_go_to_the_nearest_pixel_and_the_crop_is_never_empty(box, expected):
    assert crop_slices(np.array(box, float), height=10, width=20) == expected
