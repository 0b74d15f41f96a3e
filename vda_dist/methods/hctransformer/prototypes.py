"""Context prototypes: K-means over the context features that say most about the action."""

from collections.abc import Iterable

import torch
from torch import Tensor

from vda_dist.core.distributed import DistributedContext

MAX_ROWS = 20_000


def sample_rows(batches: Iterable[tuple[Tensor, Tensor]], ranks: DistributedContext, limit: int = MAX_ROWS) -> Tensor:
    """Return the `limit` rows with the lowest keys, in order of key, of all ranks' batches (keys [n], rows [n, D]).

    With keys that are hashes this is a random sample, in bounded memory, which is the same on any number of workers.
    """

    def lowest(parts: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        keys, rows = map(torch.cat, zip(*parts, strict=True))
        order = keys.argsort(stable=True)[:limit]
        return keys[order], rows[order]

    held: list[tuple[Tensor, Tensor]] = []
    count = 0
    for keys, rows in batches:
        held.append((keys.cpu(), rows.cpu()))
        count += len(keys)
        if count > 2 * limit:
            held = [lowest(held)]
            count = limit
    keys, rows = lowest(held)
    # Only the rows that make the joint sample are sent.
    joint_keys = torch.cat(ranks.gather(keys)).sort().values[:limit]
    wanted = keys <= joint_keys[-1] if len(joint_keys) else torch.zeros_like(keys, dtype=torch.bool)
    _, sample = lowest(ranks.gather((keys[wanted], rows[wanted])))
    return sample


def context_prototypes(context: Tensor, entropies: Tensor, count: int, keep: float) -> Tensor:
    """Return the K-means centres [count, D] of the `keep` share of `context` [n, D] that has the lowest entropy."""
    from sklearn.cluster import KMeans

    if not len(context):
        return context.new_zeros(count, context.shape[1])
    kept_count = max(round(keep * len(context)), count)
    most_confident = entropies.argsort(stable=True)[:kept_count]
    kept = context[most_confident.sort().values]
    clusters = min(count, len(kept.unique(dim=0)))
    k_means = KMeans(clusters, n_init=1, random_state=0).fit(kept.numpy())
    centres = torch.from_numpy(k_means.cluster_centers_)
    return centres[torch.arange(count) % clusters]  # A small domain repeats its centres.
