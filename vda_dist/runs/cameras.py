"""What a model knows of each target that it was adapted to: how its videos look, and which of them fit a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vda_dist.evaluation.rejection import RejectionRule

Appearance = NDArray[np.floating]  # The output of `appearance_of`, [videos, D]
APPEARANCE_SAMPLE = 500  # The most videos of a camera whose appearance a model stores
_NEIGHBOURS = 3


def appearance_of(maps: Tensor) -> Tensor:
    """Pool the backbone's maps, [B, clips, D, h, w], to centred vectors of length 1, [B, D].

    No domain's statistics have been applied to them, so they can tell cameras apart.
    """
    pooled = maps.float().mean((1, 3, 4))
    return F.normalize(pooled - pooled.mean(1, keepdim=True))


@dataclass(frozen=True)
class Camera:
    """One target. A model that was trained without a target has a single camera, with no name and no appearance."""

    name: str | None = None
    appearance: Appearance | None = None  # Of a sample of the camera's videos
    rejection: RejectionRule | None = None
    threshold: float | None = None  # The lowest score that fits a class, if `vda calibrate` has chosen one

    def distances(self, appearance: Appearance) -> NDArray[np.float32]:
        """Return each video's cosine distance to the nearest video of this camera."""
        return np.asarray(1 - (appearance @ self._sample.T).max(1), np.float32)

    def residuals(self, appearance: Appearance) -> NDArray[np.float32]:
        """Subtract from each video the mean of this camera's nearest few, which removes the action and the scene."""
        neighbours = min(max(len(self._sample) // 10, 1), _NEIGHBOURS)
        nearest = np.argsort(-appearance @ self._sample.T, 1)[:, :neighbours]
        return np.asarray(appearance - self._sample[nearest].mean(1), np.float32)

    @cached_property
    def variance(self) -> float:
        """The total variance of the appearance of this camera's videos."""
        return float(self._sample.var(0).sum())

    @cached_property
    def _sample(self) -> NDArray[np.float32]:
        assert self.appearance is not None
        return self.appearance.astype(np.float32)


def nearest_cameras(cameras: Sequence[Camera], appearance: Appearance) -> NDArray[np.int64]:
    """Return, for each video, the index of the camera that it looks most like."""
    return np.asarray(np.argmin([camera.distances(appearance) for camera in cameras], 0))
