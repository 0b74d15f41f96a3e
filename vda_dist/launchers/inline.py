"""Running in this process: alone, or as one of the ranks that `torchrun` started. Imports no Ray."""

import atexit
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cache, cached_property, partial
from itertools import chain, count
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.distributed as dist
from joblib import cpu_count

from vda_dist.config.schema import Cluster
from vda_dist.core.distributed import CPU, DistributedContext, Heartbeat
from vda_dist.core.errors import Stopped, UserError, VdaError
from vda_dist.core.events import Listener
from vda_dist.core.gpus import count_gpus
from vda_dist.core.parallel import thread_map
from vda_dist.launchers.base import Launcher, Task, check_room, outcome_of
from vda_dist.launchers.signals import exiting_at_second_sigterm, on_sigterm
from vda_dist.launchers.watchdog import RankStatus, Watchdog, at_every_beat
from vda_dist.models import downloads

if TYPE_CHECKING:
    from vda_dist.search.planner import Planner

T = TypeVar("T")
R = TypeVar("R")
_ITEMS_A_ROUND = 16
_LONGEST_WAIT = timedelta(days=7)  # A rank that dies closes its connections, which ends the wait at once.
_launches = count()
# This holds torchrun's store. DeepSpeed keeps the first process group, so all jobs must share that one.
_stores: list[dist.Store] = []


@cache
def _waiting_group() -> dist.ProcessGroup:
    """Return the gloo group in which ranks wait while others pack or download. NCCL would give up after 10 minutes."""
    group = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    assert isinstance(group, dist.ProcessGroup)
    atexit.register(_waiting_group.cache_clear)  # Its threads must end before the interpreter does.
    return group


class InlineLauncher(Launcher):
    """Runs a job in this process, which may be one of several that `torchrun` started."""

    def __init__(self, needs_a_group: bool = True) -> None:
        """A lone process joins a process group only if it `needs_a_group`, as a training engine does."""
        super().__init__()
        self._needs_a_group = needs_a_group
        self._rank = int(os.environ.get("RANK", 0))
        self._world_size = int(os.environ.get("WORLD_SIZE", 1))
        self._local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self._local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._device = CPU
        self._threads = cpu_count()
        self._store: dist.Store | None = None
        self._sent: set[str] = set()  # The downloads that the other ranks have
        self.is_main = self._rank == 0
        self.processes = self._world_size
        self.spans_machines = self._world_size > self._local_size

    def uses_gpus(self, cluster: Cluster) -> bool:
        if cluster.workers not in (1, "auto") and not cluster.fewest <= self._world_size <= cluster.most:
            raise UserError(
                f"cluster.workers={cluster.workers}, but cluster.launcher=inline has {self._world_size} process. Use "
                f"cluster.launcher=ray, or start it with `torchrun --nproc-per-node {cluster.most} -m vda_dist`."
            )
        here = Cluster(workers=self._local_size, device=cluster.device, cpus_per_worker=cluster.cpus_per_worker)
        on_gpus = check_room(here, cpu_count(), count_gpus(cluster.device), "this machine")
        self._device = torch.device("cuda", self._local_rank) if on_gpus else CPU
        self._threads = cluster.cpus_per_worker or cpu_count() // self._local_size
        return on_gpus

    def count_gpus(self) -> int:
        return torch.cuda.device_count() * (self._world_size // self._local_size)

    def room_for_workers(self, cluster: Cluster) -> int:
        return self._world_size

    def range_of_workers(self, useful: int) -> int:
        return self._world_size

    def map(self, function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterable[R]:
        if self._world_size == 1:
            yield from thread_map(function, items, gpu)
            return
        items = self._context.broadcast(items if self.is_main else [])  # A late rank may see some work as done.
        # In rounds, so that progress shows.
        for start in range(0, len(items), _ITEMS_A_ROUND * self._world_size):
            items_of_rank = items[start : start + _ITEMS_A_ROUND * self._world_size][self._rank :: self._world_size]
            yield from chain.from_iterable(self._context.gather(list(thread_map(function, items_of_rank, gpu))))

    def run(self, task: Task[T], cluster: Cluster, listen: Listener) -> T:
        context = self._context

        def stop() -> None:
            if not context.heartbeat.stepping:
                raise Stopped
            context.heartbeat.stop = True

        with on_sigterm(stop), ExitStack() as stack:
            if self._store:
                stack.enter_context(exiting_at_second_sigterm())
                stack.enter_context(self._watched(self._store, cluster.stall_seconds))
            return task(context, listen)

    def search(self, planner: "Planner", cluster: Cluster, listen: Listener) -> None:
        while trial := planner.ask():
            continues = True
            while continues:
                continues = planner.tell(trial.number, outcome_of(partial(self.run, trial, cluster, listen)))

    def on_every_machine(self, function: Callable[[], T]) -> list[T]:
        results = self._context.gather([function()] if self._local_rank == 0 else [])
        return list(chain.from_iterable(results))

    def broadcast(self, value: T) -> T:
        self._context.barrier()
        return self._context.broadcast(value)

    def main_first(self, load: Callable[[], T]) -> T:
        if self._world_size == 1:
            return load()
        if self.is_main:
            outcome = outcome_of(load)
            files = {name: downloads.files_of(name) for name in downloads.fetched.keys() - self._sent}
            self._sent.update(files)
            self._context.broadcast((files, outcome if isinstance(outcome, VdaError) else None))
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        files, error = self._context.broadcast((dict[str, downloads.Files](), None))
        if error:
            raise error
        downloads.offered.update({name: download.copy for name, download in files.items()})
        return load()

    @cached_property
    def _context(self) -> DistributedContext:
        context = DistributedContext(self._rank, self._world_size, self._device, self._threads)
        if self._world_size == 1:
            if self._needs_a_group:
                context.join_alone()
        elif _stores or not dist.is_initialized():
            if not _stores:
                _stores.append(next(dist.rendezvous("env://"))[0])
                context.join(dist.PrefixStore("group", _stores[0]))
                atexit.register(dist.destroy_process_group)
            self._store = dist.PrefixStore(f"job-{next(_launches)}", _stores[0])  # No job finds another's keys.
        return replace(context, waiting_group=_waiting_group()) if self._world_size > 1 else context

    def _watched(self, store: dist.Store, limit: float) -> AbstractContextManager[None]:
        """Watch all ranks from a thread during the block, and exit this process if the job stalls.

        There is no driver here, so every rank watches all. A rank that waits in a collective cannot be woken.
        """
        watchdog = Watchdog(limit)
        watch_store = store.clone()
        keys = [f"beat/{rank}" for rank in range(self._world_size)]
        last_texts = [b""] * self._world_size

        def watch() -> None:
            beat = RankStatus(self._rank, socket.gethostname(), os.getpid(), self._context.heartbeat)
            watch_store.set(keys[self._rank], json.dumps([time.time(), asdict(beat)]))
            texts = watch_store.multi_get(keys) if watch_store.check(keys) else []
            for rank, text in enumerate(texts):
                if text != last_texts[rank]:
                    last_texts[rank] = text
                    fields = json.loads(text)[1]
                    watchdog.record(RankStatus(**fields | {"heartbeat": Heartbeat(**fields["heartbeat"])}))
            try:
                watchdog.check()
            except VdaError as error:
                print(f"Error: {error}", file=sys.stderr, flush=True)
                os._exit(error.exit_code)

        return at_every_beat(watch)
