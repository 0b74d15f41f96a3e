"""How a camera's videos look. That tells cameras apart, and shows when one has drifted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.video_groups import group_means, group_videos

Appearance = NDArray[np.floating]  # The backbone's pooled features, centred and of length 1, [videos, D]
APPEARANCE_SAMPLE = 500  # The most videos that a camera's appearance is made from


@dataclass(frozen=True)
class CameraAppearance:
    """A summary of a sample of one camera's videos. It holds no single video's features."""

    centres: NDArray[np.float16]  # The mean of each group of similar videos, [groups, D]
    variance: float  # The total variance of the videos
    videos: int

    @staticmethod
    def of(appearance: Appearance) -> "CameraAppearance | None":
        """Summarise the videos, or return None if they are too few for a group."""
        appearance = appearance.astype(np.float32)
        groups = group_videos(appearance)
        if not groups:
            return None
        centres = group_means(appearance, groups).astype(np.float16)
        return CameraAppearance(centres, float(appearance.var(0).sum()), len(appearance))

    def distances(self, appearance: Appearance) -> NDArray[np.float32]:
        """Return each video's distance to the mean of the nearest group."""
        return np.asarray(np.linalg.norm(self.residuals(appearance), axis=1))

    def residuals(self, appearance: Appearance) -> NDArray[np.float32]:
        """Subtract from each video the mean of the nearest group, which removes the action and the scene."""
        nearest = (np.square(self._centres).sum(1) - 2 * appearance @ self._centres.T).argmin(1)
        return np.asarray(appearance - self._centres[nearest], np.float32)

    @cached_property
    def _centres(self) -> NDArray[np.float32]:
        return self.centres.astype(np.float32)
