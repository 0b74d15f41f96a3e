"""Turning a planned crop box into pixel positions, in the same way for training and for prediction."""

import numpy as np
from numpy.typing import NDArray


def crop_slices(box: NDArray[np.float64], height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and the columns that `box` covers in a picture of this size.

    `box` has the left, top, right and bottom edges as fractions of the picture. Each edge goes to the nearest pixel,
    and the crop always keeps at least one pixel of the picture.
    """
    left, top, right, bottom = np.rint(box * (width, height, width, height)).astype(int).tolist()
    left = min(left, width - 1)
    top = min(top, height - 1)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
