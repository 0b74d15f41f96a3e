"""Choosing the videos that are most worth labelling: the one nearest to each K-means centre of their features.

The clusters with the most weight come first, so a user who stops early loses least. A cluster that already has a video
in the list gets no second one.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from vda_dist.evaluation.video_similarity import directions

_COPY_SIMILARITY = 0.99999  # Above this cosine similarity, two rows differ only by rounding.
_KMEANS_BUDGET = 1_000_000  # The limit on videos times clusters times starts. A large clustering gets a single start.
_MAX_STARTS = 10
_MIN_WEIGHT = 1e-3  # With this, all videos weigh the same where the model is sure of everything.


def weights_of(probabilities: np.ndarray) -> NDArray[np.float64]:
    """Return each video's weight, which grows with the model's uncertainty, as in CLUE (Prabhu et al., ICCV 2021)."""
    entropy = entr(probabilities.astype(np.float64)).sum(1)
    normalised_entropy = entropy / np.log(probabilities.shape[1])
    return np.asarray(np.square(normalised_entropy) + _MIN_WEIGHT)


def choose(
    features: np.ndarray, count: int, taken: Sequence[int] = (), seed: int = 0, weights: np.ndarray | None = None
) -> list[int]:
    """Return the numbers of `count` further rows of `features` [videos, D], from the heaviest cluster first.

    The rows in `taken` are labelled already, and their clusters get no other. The order of the rows does not matter.
    No copy of a taken or chosen row is chosen, so there may be fewer than `count`.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if count < 1 or not len(features):
        return []
    distinct, rows, distinct_of_row = np.unique(features, axis=0, return_index=True, return_inverse=True)
    points = directions(distinct)
    # Sorting along a random direction gives an order that depends on the seed, and not on the order of the rows.
    order = np.argsort(points @ np.random.default_rng(seed).normal(size=points.shape[1]), kind="stable")
    points = points[order]
    rows = rows[order]
    point_of_distinct = np.argsort(order)
    labelled = np.unique(point_of_distinct[distinct_of_row[list(taken)]])

    point_weights = np.ones(len(rows)) if weights is None else weights[rows]
    cluster_count = min(len(labelled) + count, len(np.unique(points.round(3), axis=0)))
    starts = min(max(_KMEANS_BUDGET // (cluster_count * len(points)), 1), _MAX_STARTS)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Near copies leave clusters empty.
        clusters = KMeans(cluster_count, n_init=starts, random_state=seed).fit(points, sample_weight=point_weights)
    cluster_weights = np.bincount(clusters.labels_, point_weights, minlength=cluster_count)
    cluster_weights[clusters.labels_[labelled]] = 0

    available = np.ones(len(points), bool)
    for point in labelled:
        available &= points @ points[point] < _COPY_SIMILARITY
    available[labelled] = False
    chosen: list[int] = []
    for centre in clusters.cluster_centers_[np.argsort(-cluster_weights, kind="stable")]:
        if len(chosen) == count or not available.any():
            break
        # Both videos of a cluster of two are equally near its centre. Rounding must not decide between them.
        similarity = np.where(available, points @ centre, -np.inf)
        nearest = int(np.argmax(similarity >= similarity.max() - 1e-4))
        chosen.append(int(rows[nearest]))
        available &= points @ points[nearest] < _COPY_SIMILARITY
        available[nearest] = False
    return chosen
