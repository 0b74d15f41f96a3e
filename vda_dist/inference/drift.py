"""Noticing that videos no longer look like the target that a model was adapted to.

Each video is compared with the nearest group of the camera's videos, in the backbone's features. New videos of an
unchanged camera differ from those in all directions, while drifted ones all differ in the same direction. So the
measure is the part of that difference which three in four pairs of videos have in common. It is divided by a limit,
which is wider for few or very similar videos. The windows of one recording show the same people in the same light, so
they count as one video there.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.core.events import Listener, ignore, warning
from vda_dist.evaluation.appearance import Appearance, CameraAppearance
from vda_dist.runs.cameras import Camera

MIN_VIDEOS = 8  # A camera's drift is not judged on fewer videos.
RECENT_VIDEOS = 100  # It is judged on at most this many of the latest.
# The percentile is over pairs of videos. It is low, because pairs from one scene or one class are in the minority.
_PERCENTILE = 25
_BASE_LIMIT = 0.01
_SMALL_SAMPLE_ALLOWANCE = 0.6
_LOW_VARIANCE_ALLOWANCE = 0.5
_RECOVERED = 0.5  # After a warning, the drift must fall below this before there can be another.


def drift_of(camera: CameraAppearance, appearance: Appearance, recordings: Sequence[int] | None = None) -> float:
    """Return how far the videos have moved from the camera's in one shared direction, divided by the limit.

    Videos that are few, or more alike than the camera's, share a direction by chance, so their limit is wider.
    `recordings` numbers the recording of each video or window. Without it, each is a recording.
    """
    count = len(appearance)
    sizes = np.ones(count) if recordings is None else np.unique(recordings, return_counts=True)[1]
    independent = count**2 / np.square(sizes).sum()  # A recording that gives most of the windows counts for most.
    variance = camera.variance + 1e-9
    residuals = camera.residuals(appearance)
    pair_products = (residuals @ residuals.T)[np.triu_indices(count, 1)]
    shared_shift = np.percentile(pair_products, _PERCENTILE) / variance
    lost_variance = max(1 - appearance.var(0, ddof=1).sum() / variance, 0)
    limit = _BASE_LIMIT + _SMALL_SAMPLE_ALLOWANCE / independent + _LOW_VARIANCE_ALLOWANCE * lost_variance**2
    return max(float(shared_shift / limit), 0.0)


@dataclass(frozen=True)
class _Seen:
    """One of a camera's latest videos or windows."""

    appearance: Appearance
    path: str
    start: float
    recording: int  # The same for the consecutive windows of one file or stream


class Drift:
    """Watches the latest videos of each camera, and warns when their drift rises above 1. Threads may share one.

    It checks a camera each time that `every` more of its videos have come, and all cameras when `check` is called.
    """

    def __init__(self, cameras: Sequence[Camera], listen: Listener = ignore, every: int = RECENT_VIDEOS) -> None:
        self._cameras = {
            camera.name: camera.appearance
            for camera in cameras
            if camera.name and camera.appearance and camera.appearance.videos >= MIN_VIDEOS
        }
        self._recent = {name: deque[_Seen](maxlen=RECENT_VIDEOS) for name in self._cameras}
        self._counts = dict.fromkeys(self._cameras, 0)
        self._warned: set[str] = set()
        self._listen = listen
        self._every = every
        self._lock = threading.RLock()

    @property
    def scores(self) -> dict[str, float]:
        """The drift of each camera that has had enough videos."""
        scores = {name: self.score(name) for name in self._cameras}
        return {name: score for name, score in scores.items() if not math.isnan(score)}

    @property
    def names(self) -> list[str]:
        """The names of the cameras that it can watch."""
        return list(self._cameras)

    def score(self, camera: str) -> float:
        """Return the camera's drift, which is NaN until it has had enough videos."""
        with self._lock:
            recent = list(self._recent[camera])
        if len(recent) < MIN_VIDEOS:
            return math.nan
        appearance = np.array([seen.appearance for seen in recent])
        return drift_of(self._cameras[camera], appearance, [seen.recording for seen in recent])

    def add(self, camera: str | None, appearance: Appearance, path: str = "", start: float = 0.0) -> None:
        """Record the appearance, [D], of a video or window in which something happens, with its path and start."""
        if camera not in self._cameras:
            return
        with self._lock:
            recent = self._recent[camera]
            continues = recent and recent[-1].path == path and recent[-1].start < start
            recent.append(_Seen(appearance, path, start, recent[-1].recording if continues else self._counts[camera]))
            self._counts[camera] += 1
            if self._counts[camera] % self._every == 0:
                self._check(camera)

    def check(self) -> None:
        """Warn of each camera that has newly drifted."""
        with self._lock:
            for camera in self._cameras:
                self._check(camera)

    def _check(self, camera: str) -> None:
        score = self.score(camera)
        if score < _RECOVERED:
            self._warned.discard(camera)
        elif score > 1 and camera not in self._warned:
            self._warned.add(camera)
            self._listen(
                warning(
                    f"the latest {len(self._recent[camera])} videos or windows no longer look like the target "
                    f"'{camera}' that the model was adapted to: their drift is {score:.1f}, and the limit is 1. "
                    "Adapt it to them with `vda train init=RUN target=FOLDER output=DIR`."
                )
            )
