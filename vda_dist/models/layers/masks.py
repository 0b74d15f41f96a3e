"""The spatial masking module: from boxes to the human cells of a feature map."""

import torch
from torch import Tensor, nn


def person_mask(boxes: Tensor, height: int, width: int) -> Tensor:
    """Return each cell's probability of showing a person, [..., height, width], from boxes [..., n, 5].

    It is the greatest product of a box's score and the share of the cell that the box covers.
    """

    def coverage(low: Tensor, high: Tensor, cells: int) -> Tensor:
        """Return how much of each cell along one axis lies between `low` and `high`, which run from 0 to 1."""
        cell_starts = torch.arange(cells, device=boxes.device)
        overlap_ends = torch.minimum(high[..., None] * cells, cell_starts + 1)
        overlap_starts = torch.maximum(low[..., None] * cells, cell_starts)
        return (overlap_ends - overlap_starts).relu()

    left, top, right, bottom, score = boxes.unbind(-1)
    covered = coverage(top, bottom, height)[..., :, None] * coverage(left, right, width)[..., None, :]
    return (score[..., None, None] * covered).amax(-3)


class PersonMasking(nn.Module):
    """`person_mask` as a module, so that an export can swap it for one that is given the masks."""

    def forward(self, boxes: Tensor, height: int, width: int) -> Tensor:
        return person_mask(boxes, height, width)
