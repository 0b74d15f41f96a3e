"""Telling videos that are like the source's from idle and foreign ones, with no labels.

A video's distance is one less its mean cosine with the three nearest source videos. A shift of the domain lengthens
every distance, so the limit is set from the nearest tenth of the target, which is taken to show the source's actions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vda_dist.models.motion import temporal_variance_ratio

Features = NDArray[np.floating]
Aspects = Mapping[str, tuple[int, int]]  # The first column and the end of each part that is compared on its own
LOOKS, MOVES = "looks", "moves"  # The features of `MOVES` are motion histograms.
MAX_EXEMPLARS = 1000
USUAL_STILL = 0.005  # Sensor noise alone has a liveliness of up to 0.004.
_NEIGHBOURS = 3
_TIMES_THE_NEAR = {LOOKS: 1.75, MOVES: 3.0}  # How much farther than the target's nearest tenth a video may be
# Compression alone changes the looks by this much, and a window that cuts an action short changes the motion.
_LEAST_LIMIT = {LOOKS: 0.01, MOVES: 0.075}


@dataclass(frozen=True)
class Familiarity:
    """`limits` has the greatest distance in each aspect. A video with less liveliness than `still` is idle."""

    exemplars: NDArray[np.float16]  # [m, D]: the features of some source videos
    aspects: Aspects
    limits: Mapping[str, float]
    still: float

    @staticmethod
    def of(source: Features, target: Features | None, aspects: Aspects, still: float | None = None) -> "Familiarity":
        """With no lively `target`, the farthest tenth of the source stands in for it, which allows a modest shift."""
        source = source[:MAX_EXEMPLARS]
        if still is None:
            still = least_liveliness(source[:, slice(*aspects[MOVES])]) if MOVES in aspects else 0.0
        blank, limits = Familiarity(source.astype(np.float16), aspects, {}, still), {}
        target = source[:0] if target is None else target[blank.lively(target)]
        for name in aspects:
            low, high, top = np.percentile(blank._distances(source, name, skip=1), [10, 90, 99])
            near = np.percentile(blank._distances(target, name), 10) if len(target) else high
            limits[name] = float(max(_TIMES_THE_NEAR[name] * near, near + top - low, _LEAST_LIMIT[name]))
        return replace(blank, limits=limits)

    def strangeness(self, features: Features) -> NDArray[np.float64]:
        """Each video's worst measure as a share of its limit. Above 1, the video is idle or foreign."""
        shares = [self._distances(features, name) / limit for name, limit in self.limits.items()]
        return np.asarray(np.max([*shares, self._idleness(features)], 0), np.float64)

    def lively(self, features: Features) -> NDArray[np.bool_]:
        """Which videos show something happening."""
        return self._idleness(features) <= 1

    def apart(self, features: Features, others: Features) -> Features:
        """How far each video is from the nearest of `others`, in shares of the limits."""
        columns = {name: slice(*self.aspects[name]) for name in self.limits}
        shares = [
            (1 - _unit(features[:, own]) @ _unit(others[:, own]).T) / self.limits[name] for name, own in columns.items()
        ]
        return np.asarray(np.sum(shares, 0).min(1))

    def _idleness(self, features: Features) -> Features:
        if MOVES not in self.aspects:
            return np.zeros(len(features))
        return self.still / (
            temporal_variance_ratio(features[:, slice(*self.aspects[MOVES])].astype(np.float64)) + 1e-12
        )

    def _distances(self, features: Features, aspect: str, skip: int = 0) -> Features:
        """`skip` leaves out the very nearest exemplars, for videos that are among them."""
        nearest = np.sort(1 - _unit(features[:, slice(*self.aspects[aspect])]) @ self._directions[aspect].T, 1)
        return np.asarray(nearest[:, min(skip, nearest.shape[1] - 1) :][:, :_NEIGHBOURS].mean(1))

    @cached_property
    def _directions(self) -> dict[str, Features]:
        return {name: _unit(self.exemplars[:, slice(*columns)]) for name, columns in self.aspects.items()}


def least_liveliness(histograms: Features) -> float:
    """Half of what the source's calmest videos have, but above a sensor's noise unless the source is as calm."""
    least, low = np.percentile(temporal_variance_ratio(histograms.astype(np.float64)), (1, 5))
    return float(max(least / 2, min(USUAL_STILL, low)))


def _unit(rows: Features) -> Features:
    rows = rows.astype(np.float32)
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12))
