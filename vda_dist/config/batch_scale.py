"""Scaling a run's batch, and its learning rate with it."""

import math
from dataclasses import replace

from vda_dist.config.schema import Config


def with_batch_scale(config: Config, scale: int) -> Config:
    """Return `config` with a batch that is `scale` times as large, and with a record of that.

    The learning rate grows with the square root of the batch, which keeps the noise of an update as it was (Hoffer et
    al., 2017, for SGD; Malladi et al., 2022, for Adam).
    """
    train = replace(config.train, batch_size=config.train.batch_size * scale)
    if config.cluster.scale_lr and scale > 1:
        train = replace(train, lr=float(f"{train.lr * math.sqrt(scale):.3g}"))
    return replace(config, train=train, cluster=replace(config.cluster, batch_scale=scale))
