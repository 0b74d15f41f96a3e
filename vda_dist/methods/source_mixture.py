"""A Gaussian mixture of a source's features, from which stand-ins for its videos are drawn once the source is gone.

Shapes: G groups of similar videos, D channels, r principal directions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vda_dist.evaluation.video_groups import Features, Indices, group_labels, group_means, group_videos

_MAX_DIRECTIONS = 64
_VIDEOS_PER_DIRECTION = 4  # With a direction for every video, the directions would span the videos themselves.


@dataclass(frozen=True)
class SourceMixture:
    """Each group has its own mean. All share one covariance: a few principal directions, and noise in each channel."""

    means: Features  # [G, D]
    counts: Indices  # [G]: the videos of each group
    labels: Indices  # [G]: the class of each group, or `NO_CLASS`
    directions: Features  # [r, D]: each is as long as the videos' deviation in that direction.
    noise: Features  # [D]: the deviation that the directions leave unexplained
    content_ids: NDArray[np.uint64] | None = None  # Those of the videos, group by group. Version 2 stored none.

    @staticmethod
    def fit(features: Features, labels: Indices, content_ids: NDArray[np.uint64] | None = None) -> "SourceMixture":
        """Summarise some labelled videos. Those that `group_videos` leaves out are forgotten."""
        features = features.astype(np.float32)
        scale = features.std(0) + 1e-9 if len(features) else np.ones(features.shape[1], np.float32)
        groups = group_videos(features / scale, labels)
        means = group_means(features, groups)
        counts = np.array([len(rows) for rows in groups], np.int64)
        rows = np.concatenate([np.zeros(0, np.int64), *groups])

        freedom = len(rows) - len(groups)
        deviations = (features[rows] - np.repeat(means, counts, 0)) / scale / max(freedom, 1) ** 0.5
        _, loadings = np.linalg.eigh(deviations @ deviations.T)
        rank = min(freedom // _VIDEOS_PER_DIRECTION, _MAX_DIRECTIONS)
        directions = loadings[:, ::-1][:, :rank].T @ deviations
        noise = np.sqrt((np.square(deviations).sum(0) - np.square(directions).sum(0)).clip(0))
        ids = None if content_ids is None else content_ids[rows]
        return SourceMixture(means, counts, group_labels(labels, groups), directions * scale, noise * scale, ids)

    @staticmethod
    def of_single_videos(features: Features, labels: Indices) -> "SourceMixture":
        """Return the mixture whose stand-ins are these very videos, as a model of version 2 holds them."""
        no_noise = np.zeros(features.shape[1], np.float32)
        return SourceMixture(features, np.ones(len(labels), np.int64), labels, features[:0], no_noise)

    def without_single_videos(self) -> "SourceMixture":
        """Return the mixture as a new model may store it."""
        return SourceMixture.fit(self.means, self.labels) if (self.counts == 1).any() else self

    @cached_property
    def stand_ins(self) -> NDArray[np.float64]:
        """Features for as many videos as each group had, [videos, D]. They keep its mean, and are always the same."""
        random = np.random.default_rng(0)
        count = int(self.counts.sum())
        deviations = random.normal(size=(count, len(self.directions))) @ self.directions
        deviations += random.normal(size=deviations.shape) * self.noise
        for group in np.split(deviations, np.cumsum(self.counts))[:-1]:
            group -= group.mean(0)
        return np.asarray(np.repeat(self.means, self.counts, 0) + deviations)
