"""Running in this process: alone, or as one of the ranks that `torchrun` started. Imports no Ray."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

import torch
import torch.distributed as dist
from joblib import cpu_count

from vda_dist.config import Cluster
from vda_dist.data.packing import thread_map
from vda_dist.errors import UserError
from vda_dist.events import Listener
from vda_dist.runtime.launcher import Launcher, check_room
from vda_dist.team import CPU, Team, stay_on_loopback
from vda_dist.training.job import Job
from vda_dist.training.worker import work

T = TypeVar("T")
R = TypeVar("R")
_ITEMS_A_ROUND = 16


class InlineLauncher(Launcher):
    def __init__(self) -> None:
        super().__init__()
        self._rank, self._size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self._local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self._local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._device, self._threads = CPU, cpu_count()
        self.leads = self._rank == 0

    def uses_gpus(self, cluster: Cluster) -> bool:
        if cluster.workers not in (1, self._size):
            raise UserError(
                f"cluster.workers={cluster.workers}, but cluster.launcher=inline has {self._size} process. Use "
                f"cluster.launcher=ray, or start it with `torchrun --nproc-per-node {cluster.workers} -m vda_dist`."
            )
        here = Cluster(workers=self._local_size, device=cluster.device, cpus_per_worker=cluster.cpus_per_worker)
        on_gpus = check_room(here, cpu_count(), torch.cuda.device_count(), "this machine")
        self._device = torch.device("cuda", self._local_rank) if on_gpus else CPU
        self._threads = cluster.cpus_per_worker or cpu_count() // self._local_size
        return on_gpus

    def map(self, function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterable[R]:
        if self._size == 1:
            yield from thread_map(function, items, gpu)
            return
        items = self._team.gather(items if self.leads else [])[0]  # A late rank may see some work as done.
        # In rounds, so that no rank waits long enough for a collective to time out.
        for at in range(0, len(items), _ITEMS_A_ROUND * self._size):
            mine = items[at : at + _ITEMS_A_ROUND * self._size][self._rank :: self._size]
            yield from chain.from_iterable(self._team.gather(list(thread_map(function, mine, gpu))))

    def train(self, job: Job, listen: Listener) -> None:
        work(job, self._team, listen)

    def barrier(self) -> None:
        self._team.barrier()

    @cached_property
    def _team(self) -> Team:
        team = Team(self._rank, self._size, self._device, self._threads)
        # A lone process keeps its group for good: DeepSpeed holds on to the first one that it sees.
        if not dist.is_initialized():
            if self._size == 1:
                stay_on_loopback()
                team.join(dist.HashStore())
            else:
                team.join(store=None)
                self.callback(dist.destroy_process_group)
        return team
