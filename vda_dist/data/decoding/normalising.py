"""Normalising pixels with a backbone's mean and standard deviation, for training and for prediction.

`mean` and `std` have one value for each colour, and apply to pixels that run from 0 to 1.
"""

import torch
from torch import Tensor


class RowNormaliser:
    """Normalises rows of RGB pixels, [..., width * 3], whose values run from 0 to 255.

    It works on whole rows because broadcasting over the three colours alone is several times slower.
    """

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], width: int, device: torch.device) -> None:
        row_mean = torch.tensor(mean * width, device=device)
        row_std = torch.tensor(std * width, device=device)
        self._scale = 1 / (255 * row_std)
        self._shift = -row_mean / row_std

    def __call__(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.addcmul(self._shift, rows, self._scale, out=out)


def normalised_clips(clips: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    """Normalise clips that are already floats from 0 to 1, [..., 3, height, width], as those of optical flow are."""
    return (clips - clips.new_tensor(mean)[:, None, None]) / clips.new_tensor(std)[:, None, None]
