"""The settings that a run chooses when it starts, and that it keeps from then on."""

import math
from dataclasses import dataclass, replace

from vda_dist.config.schema import Config


@dataclass(frozen=True)
class Choices:
    """The values that a run has chosen for `pack.copy=auto` and `cluster.batch_scale=auto`."""

    copy: bool
    batch_scale: int

    @staticmethod
    def of(stored: Config) -> "Choices":
        """Return the choices of a stored run. One from before those keys encoded its videos and scaled nothing."""
        scale = stored.cluster.batch_scale
        return Choices(stored.pack.copy is True, 1 if scale == "auto" else scale)

    def applied_to(self, config: Config) -> Config:
        """Return `config` with these values wherever it has left the choice open."""
        if config.pack.copy == "auto":
            config = replace(config, pack=replace(config.pack, copy=self.copy))
        if config.cluster.batch_scale == "auto":
            config = with_batch_scale(config, self.batch_scale)
        return config


def with_batch_scale(config: Config, scale: int) -> Config:
    """Return `config` with a batch that is `scale` times as large, and with a record of that.

    The learning rate grows with the square root of the batch, which keeps the noise of an update as it was (Hoffer et
    al., 2017, for SGD; Malladi et al., 2022, for Adam).
    """
    train = replace(config.train, batch_size=config.train.batch_size * scale)
    if config.cluster.scale_lr and scale > 1:
        train = replace(train, lr=float(f"{train.lr * math.sqrt(scale):.3g}"))
    return replace(config, train=train, cluster=replace(config.cluster, batch_scale=scale))
