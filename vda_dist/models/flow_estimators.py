"""The estimators of optical flow.

Each takes pairs of RGB frames, uint8 [N, 2, S, S, 3], and gives the flow from the first to the second in pixels,
[N, S, S, 2]: to the right, and downward.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.config.schema import Flow
from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.models.backbone import weights_fingerprint
from vda_dist.models.weights import download_from_torchvision, load_strictly, naming, read_weights

Pairs = NDArray[np.uint8]
Vectors = NDArray[np.float32]
_RAFT_MIN_SIZE = 128
_RAFT_PIXELS_PER_PASS = 32 * 128**2


def estimator(flow: Flow, device: torch.device) -> Callable[[Pairs], Vectors]:
    """Return the estimator that `flow.estimator` names."""
    return dense_inverse_search if flow.estimator == "dis" else _raft(flow.raft_weights, device)


@cache
def estimator_key(flow: Flow) -> str:
    """Return a cache key for the estimator and its weights. Bad weights and a bad size are refused here."""
    if flow.estimator == "dis":
        return "dis"
    if flow.size < _RAFT_MIN_SIZE:
        raise UserError(f"flow.estimator=raft needs a flow.size of {_RAFT_MIN_SIZE} or more. Raise it.")
    return weights_fingerprint(_raft(flow.raft_weights, CPU).model)


def dense_inverse_search(pairs: Pairs) -> Vectors:
    """Estimate the flow with OpenCV's DIS (Kroeger, Timofte, Dai and Van Gool, ECCV 2016), which has no weights."""
    import cv2

    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = []
    for pair in pairs:
        first, second = (cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY) for frame in pair)
        flows.append(search.calc(first, second, np.empty(0)))
    return np.stack(flows).astype(np.float32, copy=False)


class Raft:
    """torchvision's large RAFT (Teed and Deng, ECCV 2020)."""

    def __init__(self, weights: str, device: torch.device) -> None:
        from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

        self.model = raft_large().eval()
        self._device = device
        with naming("flow.raft_weights"):
            is_published = weights == "pretrained"
            state = download_from_torchvision(Raft_Large_Weights.DEFAULT.url) if is_published else read_weights(weights)
            load_strictly(self.model, state, weights)
        self.model.to(device)

    @torch.no_grad()
    def __call__(self, pairs: Pairs) -> Vectors:
        frames = torch.tensor(pairs, device=self._device).movedim(-1, 2) / 127.5 - 1
        pairs_per_pass = max(_RAFT_PIXELS_PER_PASS // pairs.shape[2] ** 2, 1)
        batches = frames.split(pairs_per_pass)
        # RAFT refines its estimate several times, and returns them all.
        flows = [self.model(batch[:, 0].contiguous(), batch[:, 1].contiguous())[-1] for batch in batches]
        return np.asarray(torch.cat(flows).movedim(1, -1).cpu())


_raft = cache(Raft)
