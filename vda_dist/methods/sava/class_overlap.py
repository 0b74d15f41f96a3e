"""Switching the adversary off for a target that has another mix of classes than the source.

ADDA makes the target's features as a whole look like the source's. On a target of one class, it can do so only by
moving videos into the other classes.
"""

import numpy as np
import torch
import torch.nn.functional as F

from vda_dist.core.events import Note
from vda_dist.data.loading.split import Split, labels_of
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, TrainingData
from vda_dist.methods.sava.network import SavaNetwork


def switch_adversary(network: SavaNetwork, data: TrainingData, min_overlap: float, balance: bool) -> None:
    """Keep the adversary on only if the predicted class shares of every target overlap the source's by `min_overlap`.

    The overlap is the sum over the classes of the smaller share. With `balance`, the source's batches have even shares.
    """
    assert network.adversary_is_on is not None
    counts = np.ones(data.classes) if balance else np.bincount(labels_of(data.sources), minlength=data.classes)
    source_shares = counts / counts.sum()
    overlap = min(np.minimum(source_shares, _predicted_shares(network, split, data)).sum() for split in data.targets)
    network.adversary_is_on.fill_(float(overlap >= min_overlap))
    if overlap < min_overlap:
        data.listen(Note(f"The adversary is off, as the domains' class shares seem to overlap by only {overlap:.0%}."))


def _predicted_shares(network: SavaNetwork, split: Split, data: TrainingData) -> np.ndarray:
    parts = []
    for videos in data.one_pass(split, MAX_SAMPLE_VIDEOS):
        predictions = F.one_hot(network.predict(videos).argmax(1), data.classes)
        parts.append((predictions * videos.valid[:, None]).sum(0))
    counts = data.context.sum(torch.stack(parts).sum(0))
    return (counts / counts.sum()).cpu().numpy()
