"""Joint adaptation networks (Long et al., ICML 2017): one kernel loss on video features and predictions.

The loss is the biased quadratic estimate, over the whole global batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from vda_dist.config.schema import Config, NonNegative
from vda_dist.data.batch import Batch
from vda_dist.methods.base import Outcome, Stage, require_whole_batches
from vda_dist.methods.losses import ramp, supervised
from vda_dist.methods.source_only import PlainNetwork, SourceOnly

_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


def gaussian_kernel(rows: Tensor) -> Tensor:
    """Return the mean [n, n] of five Gaussian kernels, whose bandwidths are multiples of the mean squared distance."""
    squared_norms = rows.square().sum(1)
    distances = (squared_norms[:, None] + squared_norms - 2 * rows @ rows.T).clamp_min(0)
    mean_distance = distances.detach().sum() / (len(rows) * (len(rows) - 1)) + 1e-8
    return torch.stack([torch.exp(-distances / (bandwidth * mean_distance)) for bandwidth in _BANDWIDTHS]).mean(0)


def joint_mmd(*layers: Tensor) -> Tensor:
    """Return the squared distance between the domains' mean embeddings under the product of the layers' kernels.

    Each layer is [2 n, width]: n source rows, then n target rows.
    """
    with torch.autocast(layers[0].device.type, enabled=False):
        kernel = torch.stack([gaussian_kernel(layer.float()) for layer in layers]).prod(0)
    half = len(kernel) // 2
    return kernel[:half, :half].mean() + kernel[half:, half:].mean() - 2 * kernel[:half, half:].mean()


@dataclass(frozen=True)
class Jan(SourceOnly):
    weight: NonNegative  # The weight of the joint MMD, once it has ramped up

    def check(self, config: Config, encoder_learns: bool) -> None:
        super().check(config, encoder_learns)
        require_whole_batches(config)

    def stages(self) -> list[Stage[PlainNetwork]]:
        return [Stage("adapt", None, self.losses)]

    def losses(self, network: PlainNetwork, batch: Batch) -> Outcome:
        source = network.outputs(batch.source)
        target = network.outputs(batch.target)
        features = torch.cat([source.video, target.video])
        probabilities = torch.cat([source.logits, target.logits]).softmax(-1)
        discrepancy = batch.part_of(joint_mmd(_gathered(batch, features), _gathered(batch, probabilities)))
        aligned = Outcome({"joint_mmd": self.weight * ramp(batch.progress) * discrepancy})
        return supervised(source.logits, batch.source) | aligned


def _gathered(batch: Batch, rows: Tensor) -> Tensor:
    """Given this rank's source rows and then its target rows, return those of all ranks in the same order."""
    return torch.cat([batch.whole(half) for half in rows.chunk(2)])
