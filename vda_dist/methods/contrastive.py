"""The contrastive loss that CoMix and CO2A share."""

import torch
from torch import Tensor


def contrastive_loss(similarities: Tensor, positive: Tensor, compared: Tensor) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., NeurIPS 2020).

    `similarities` [n, n] have been divided by the temperature, and the other two are boolean masks of that shape.
    Row i is an anchor. Its softmax runs over the columns that are `compared`, and its loss is the mean cross-entropy
    of those that are `positive` too. The result is the mean over the anchors that have any, or 0 if none has.
    """
    log_probabilities = similarities.float().masked_fill(~compared, -1e4).log_softmax(1)
    positive = positive & compared
    losses = -(log_probabilities * positive).sum(1) / positive.sum(1).clamp_min(1)
    return losses.sum() / positive.any(1).sum().clamp_min(1)


def dot_products(rows: Tensor, columns: Tensor) -> Tensor:
    """Return the dot products [n, m] of `rows` [n, D] with `columns` [m, D], in fp32 even under autocast."""
    with torch.autocast(rows.device.type, enabled=False):
        return rows.float() @ columns.float().T


def equal_pairs(ids: Tensor) -> Tensor:
    """Return a mask [n, n] of the pairs of `ids` [n] that are equal."""
    return ids[:, None] == ids


def off_diagonal(count: int, device: torch.device) -> Tensor:
    """Return a mask [count, count] that is true everywhere but on the diagonal."""
    return ~torch.eye(count, dtype=torch.bool, device=device)
