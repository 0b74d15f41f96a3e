"""Running on Ray: parallel work as tasks, training through Ray Train.

Ray is imported late, as `start` has to prepare its environment first.
"""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from joblib import cpu_count

from vda_dist.config.schema import Cluster
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Listener, ignore
from vda_dist.launchers.base import Launcher, Task, check_room
from vda_dist.launchers.ray import start
from vda_dist.launchers.signals import on_sigterm

if TYPE_CHECKING:
    from vda_dist.search.planner import Planner

T = TypeVar("T")
R = TypeVar("R")
_MAX_TASKS_IN_FLIGHT = 1024
_CPUS_OF_A_WIDE_WORKER = 8
_TASKS_A_GPU = 4
_NODE_SECONDS = 120
# A process keeps the first GPU that it sees, whichever Ray gives it later. So a task with a GPU gets a process that
# ends with it and, through an environment of its own, has run no other task.
_IN_A_NEW_PROCESS = {"num_gpus": 1, "max_calls": 1, "runtime_env": {"env_vars": {"VDA_GPU_TASK": "1"}}}


class RayLauncher(Launcher):
    """Runs a job on the Ray cluster that the environment names, or else on a private Ray on this machine."""

    def __init__(self) -> None:
        super().__init__()
        self._embedded = not start.names_a_cluster()
        self.spans_machines = not self._embedded
        self._connected = False
        self._on_gpus: dict[tuple[object, ...], bool] = {}

    def uses_gpus(self, cluster: Cluster) -> bool:
        """Return whether the workers get GPUs.

        This is decided once, so that a cluster that later loses its GPU nodes is waited for.
        """
        needs = cluster.device, cluster.fewest, cluster.cpus_per_worker, cluster.autoscale
        if needs not in self._on_gpus:
            self._on_gpus[needs] = self._check_room(cluster)
            if self._on_gpus[needs] and not self._embedded:
                from vda_dist.launchers.ray.gpu_nodes import check_gpu_nodes

                check_gpu_nodes()
        return self._on_gpus[needs]

    def count_gpus(self) -> int:
        return self._resources()[1]

    def room_for_workers(self, cluster: Cluster) -> int:
        """Nodes that an autoscaler could add count only if `cluster.workers` asks for them, as they cost money."""
        if cluster.workers != "auto":
            return cluster.most if cluster.autoscale else max(min(cluster.most, self.count_gpus()), cluster.fewest)
        if not self.uses_gpus(cluster):
            return 1
        cpus, gpus = self._resources()
        return max(min(gpus, cpus // (cluster.cpus_per_worker or 1)), 1)

    def range_of_workers(self, useful: int) -> int | tuple[int, int]:
        """Return a range on a cluster, where other jobs may hold GPUs. The run starts on the free ones, and grows."""
        return useful if self._embedded or useful == 1 else (1, useful)

    def room_for_trials(self, cluster: Cluster) -> int:
        self._connect()
        from vda_dist.launchers.ray.tune import room_for_trials

        return room_for_trials(cluster, self.uses_gpus(cluster))

    def _resources(self) -> tuple[int, int]:
        """Return the CPUs and the GPUs of the cluster, or of this machine without starting its Ray."""
        if self._embedded:
            import torch

            return cpu_count(), torch.cuda.device_count()
        self._connect()
        import ray

        resources = ray.cluster_resources()
        return int(resources.get("CPU", 0)), int(resources.get("GPU", 0))

    def _check_room(self, cluster: Cluster) -> bool:
        if self._embedded:
            from vda_dist.core.gpus import count_gpus

            return check_room(cluster, cpu_count(), count_gpus(cluster.device), "this machine")
        cpus, gpus = self._resources()
        from vda_dist.launchers.ray import nodes

        if cluster.autoscale and cluster.device == "auto" and not gpus:
            most = nodes.most_resources()
            if most is None:
                raise UserError(
                    "cluster.autoscale=true, and the cluster has no GPU now and does not tell whether it can add one. "
                    "Set cluster.device=cuda or cluster.device=cpu."
                )
            return most.get("GPU", 0) > 0
        if cluster.autoscale:
            return cluster.device != "cpu"
        return check_room(cluster, cpus, gpus, "the cluster (set cluster.autoscale=true if it can grow)")

    def map(self, function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterable[R]:
        if not items:
            return
        self._connect()
        import ray

        from vda_dist.launchers.ray import offers
        from vda_dist.launchers.ray.waiting import Wait, describe_need

        def call(part: Sequence[T], offer: offers.Offer) -> list[R]:
            offers.accept(offer)
            return list(map(function, part))

        options: dict[str, Any] = _IN_A_NEW_PROCESS if gpu else {"max_calls": 0}  # A worker keeps what it has loaded.
        task = ray.remote(num_cpus=1, **options)(call)
        offer = dict(offers.current)
        size = math.ceil(len(items) / (_TASKS_A_GPU * max(ray.cluster_resources().get("GPU", 0), 1))) if gpu else 1
        waiting = (items[at : at + size] for at in range(0, len(items), size))
        running = [task.remote(part, offer) for part in islice(waiting, _MAX_TASKS_IN_FLIGHT)]
        listen = ignore if self._embedded else self.listen  # No other job takes a private Ray's room.
        wait = Wait(f"a task that needs {describe_need(1, gpu)}", listen)
        while running:
            finished, running = wait.for_first(running)
            running += [task.remote(part, offer) for part in islice(waiting, 1)]
            try:
                yield from ray.get(finished)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, VdaError | OSError):
                    raise error.cause from None
                raise

    def run(self, task: Task[T], cluster: Cluster, listen: Listener) -> T:
        on_gpus = self.uses_gpus(cluster)
        stop = threading.Event()
        self._wait_for_a_node(cluster, listen)
        from vda_dist.launchers.ray.train import WorkerGroup

        with on_sigterm(stop.set):
            return WorkerGroup(task, cluster, on_gpus, listen, stop).run()

    def search(self, planner: "Planner", cluster: Cluster, listen: Listener) -> None:
        on_gpus = self.uses_gpus(cluster)
        stop = threading.Event()
        self._wait_for_a_node(cluster, listen)
        from vda_dist.launchers.ray.tune import run_trials

        with on_sigterm(stop.set):
            run_trials(planner, cluster, on_gpus, listen, stop)

    def on_every_machine(self, function: Callable[[], T]) -> list[T]:
        """Return each node's result. A node that does not answer is left to the job, which can lose nodes."""
        self._connect()
        from vda_dist.launchers.ray.nodes import run_on_every_node

        outcomes = run_on_every_node(function, _NODE_SECONDS, having="CPU")
        return [outcome for _, outcome in outcomes if not isinstance(outcome, Exception)]

    def widest(self, cluster: Cluster) -> Cluster:
        self._connect()
        import ray

        resources = ray.cluster_resources()
        room = resources.get("GPU", 0) if self.uses_gpus(cluster) else resources.get("CPU", 0) // _CPUS_OF_A_WIDE_WORKER
        return replace(cluster, workers=(cluster.fewest, int(room))) if room > cluster.most else cluster

    def _wait_for_a_node(self, cluster: Cluster, listen: Listener) -> None:
        """Wait until the cluster has a node for a worker, as a worker's share of the CPUs follows from its node."""
        self._connect()
        from vda_dist.launchers.ray import nodes
        from vda_dist.launchers.ray.waiting import Wait, describe_need

        if cluster.cpus_per_worker:
            return
        on_gpus = self.uses_gpus(cluster)
        if not nodes.has_room_for_a_worker(on_gpus):
            wait = Wait(f"a node with {describe_need(1, on_gpus)}", listen)
            wait.announce()
            wait.for_first(nodes.ask_for_room(cluster.fewest, 1, on_gpus))

    def _connect(self) -> None:
        """Join the cluster, and offer its workers what has been downloaded so far."""
        if not self._connected:
            self.enter_context(start.connect(self.listen))
            self._connected = True
        if not self._embedded:  # The workers of a private Ray find the downloads on this machine.
            from vda_dist.launchers.ray import offers

            self.callback(offers.current.clear)
            offers.publish()
