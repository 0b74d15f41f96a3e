"""Choosing the target videos whose predicted classes are trained on."""

import torch
from torch import Tensor

_MAX_WEIGHT = 3.0  # The cap keeps a class from being learned from one doubtful video.


def pseudo_label_weights(labels: Tensor, confidences: Tensor, keep: float, threshold: float) -> Tensor:
    """Return each video's weight, which is 0 unless it is in the surest `keep` of its class and reaches `threshold`.

    Videos are never moved between classes, so the target need not be balanced. Each class weighs about the same,
    so the classifier does not drift toward the classes that it already favours.
    """
    # Sort the videos by class, and within a class by falling confidence.
    order = confidences.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    positions = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)))
    class_sizes = labels.bincount()
    class_starts = class_sizes.cumsum(0) - class_sizes
    ranks_in_class = positions - class_starts[labels]

    kept = (ranks_in_class < keep * class_sizes[labels]) & (confidences >= threshold)
    kept_by_class = labels[kept].bincount(minlength=len(class_sizes))
    mean_kept = kept.sum() / kept_by_class.count_nonzero().clamp_min(1)
    return kept * (mean_kept / kept_by_class[labels].clamp_min(1)).clamp_max(_MAX_WEIGHT)
