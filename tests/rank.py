"""The two processes of `train_on_two_ranks`, with the environment that torchrun would give them.

They are forked from this one, so that the libraries are imported only once.
"""

import json
import os
import sys
from pathlib import Path

import torch._dynamo  # An optimiser imports it when it is first built.
import torch.distributed as dist
import torch.multiprocessing

from tests.support import Interrupted, train_inline
from tests.training.stateful_method import stand_in_for_dann
from vda_dist.core.distributed import DistributedContext, stay_on_loopback
from vda_dist.training.metrics_logger import MetricsLogger


def die_at(stop, report=MetricsLogger.report):
    def dying(logger, *arguments):
        last = max(logger._values)
        report(logger, *arguments)
        if last == stop:
            raise Interrupted

    MetricsLogger.report = dying


def train_as(rank, plan):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    if "--stateful" in sys.argv:
        stand_in_for_dann(setattr)
    stay_on_loopback()
    context = DistributedContext(rank, 2)
    context.join(dist.FileStore(f"{plan}.store", 2))
    for settings, output, stop in json.loads(plan.read_text()):
        die_at(stop)
        try:
            train_inline([*settings, "train.log_every=1"], output)
            assert stop is None
        except Interrupted:
            context.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train_as, args=(Path(sys.argv[1]),), nprocs=2, start_method="fork")
