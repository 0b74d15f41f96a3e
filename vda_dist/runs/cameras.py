"""What a model knows of each target that it was adapted to: how its videos look, and which of them fit a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vda_dist.evaluation.rejection import RejectionRule

Looks = NDArray[np.floating]  # [videos, D]
MAX_LOOKS = 500  # Videos of a camera
_NEIGHBOURS = 3


def looks_of(maps: Tensor) -> Tensor:
    """From the backbone's maps [B, clips, D, h, w] to [B, D] of length 1. No domain's statistics have touched them."""
    pooled = maps.float().mean((1, 3, 4))
    return F.normalize(pooled - pooled.mean(1, keepdim=True))


@dataclass(frozen=True)
class Camera:
    """One target. A model that has met no target has a single camera, with no name and no looks."""

    name: str | None = None
    looks: Looks | None = None  # Of a sample of its videos
    gate: RejectionRule | None = None

    def distances(self, looks: Looks) -> NDArray[np.float32]:
        """One less each video's cosine with the nearest of its own."""
        return np.asarray(1 - (looks @ self._own.T).max(1), np.float32)

    def departures(self, looks: Looks) -> NDArray[np.float32]:
        """Each video less the mean of the nearest few of its own, which takes out the action and the scene."""
        nearest = np.argsort(-looks @ self._own.T, 1)[:, : min(max(len(self._own) // 10, 1), _NEIGHBOURS)]
        return np.asarray(looks - self._own[nearest].mean(1), np.float32)

    @cached_property
    def variance(self) -> float:
        return float(self._own.var(0).sum())

    @cached_property
    def _own(self) -> NDArray[np.float32]:
        assert self.looks is not None
        return self.looks.astype(np.float32)


def nearest_cameras(cameras: Sequence[Camera], looks: Looks) -> NDArray[np.int64]:
    """The place among `cameras` of the one that each video looks most like."""
    return np.asarray(np.argmin([camera.distances(looks) for camera in cameras], 0))
