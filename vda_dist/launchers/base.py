"""What the driver needs from the place where a job runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

from vda_dist.config.schema import Cluster
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, counted, ignore

if TYPE_CHECKING:
    from vda_dist.core.distributed import DistributedContext
    from vda_dist.search.planner import Planner

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[["DistributedContext", Listener], T]  # Every rank calls it. It must be able to start over.


class Launcher(ExitStack, ABC):
    """Runs a job's work. It starts nothing until there is work, and leaving its `with` block ends all it started."""

    is_main = True  # False in all but one of the processes that `torchrun` starts.
    processes = 1
    spans_machines = False  # Whether work may run on another machine than this one

    def __init__(self) -> None:
        super().__init__()
        self.listen: Listener = ignore  # For notes about the launcher itself, such as a wait for room

    @abstractmethod
    def uses_gpus(self, cluster: Cluster) -> bool:
        """Return whether the workers get GPUs. Raise `UserError` if there is no room for them."""

    @abstractmethod
    def count_gpus(self) -> int:
        """Return how many GPUs the machines have, whether or not this job uses them."""

    @abstractmethod
    def room_for_workers(self, cluster: Cluster) -> int:
        """Return the most workers that a run could have. Where `cluster` leaves that open, CPUs get one."""

    @abstractmethod
    def range_of_workers(self, useful: int) -> int | tuple[int, int]:
        """Return what `cluster.workers=auto` stands for, in a run that can use that many workers well."""

    def room_for_trials(self, cluster: Cluster) -> int:
        """Return how many of a search's trials can run at a time."""
        return 1

    @abstractmethod
    def map(self, function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterable[R]:
        """Apply `function` to the `items` in parallel on this launcher's machines. This is a `ParallelMap`."""

    @abstractmethod
    def run(self, task: Task[T], cluster: Cluster, listen: Listener) -> T:
        """Run `task` on every rank, and return the first rank's result."""

    @abstractmethod
    def search(self, planner: "Planner", cluster: Cluster, listen: Listener) -> None:
        """Run the trials that `planner` gives, each until it says to stop."""

    def widest(self, cluster: Cluster) -> Cluster:
        """Return `cluster` with as many workers as there is room for, for work that any number of them can share."""
        return cluster

    def on_every_machine(self, function: Callable[[], T]) -> list[T]:
        """Return the result of `function` from each machine that takes work and answers."""
        return [function()]

    def broadcast(self, value: T) -> T:
        """Return the main process's `value`, once all the processes that run this same driver have come here."""
        return value

    def main_first(self, load: Callable[[], T]) -> T:
        """Return the result of `load`. The main process calls it first, and the others then reuse its downloads."""
        return load()


def check_room(cluster: Cluster, cpus: int, gpus: int, place: str) -> bool:
    """Return whether the workers get GPUs. Raise `UserError` if `place` has too few CPUs or GPUs for them."""
    on_gpus = cluster.device == "cuda" or (cluster.device == "auto" and gpus > 0)
    if on_gpus and not gpus:
        raise UserError(f"cluster.device=cuda, but {place} has no GPU. Use cluster.device=cpu.")
    if on_gpus and cluster.fewest > gpus:
        raise UserError(f"cluster.workers={cluster.workers} needs a GPU each, and {place} has {gpus}. Lower it.")
    needed_cpus = cluster.fewest * (cluster.cpus_per_worker or 1)
    if needed_cpus > cpus:
        wanted = f"cluster.workers={cluster.workers}"
        if cluster.cpus_per_worker:
            wanted = f"cluster.cpus_per_worker={cluster.cpus_per_worker} for {counted(cluster.fewest, 'worker')}"
        raise UserError(f"{wanted} needs {needed_cpus} CPUs, and {place} has {cpus}. Lower it.")
    return on_gpus


def outcome_of(attempt: Callable[[], T]) -> T | Exception:
    """Return the result of `attempt`, or the error that it raises, so that a failed trial does not end a search."""
    try:
        return attempt()
    except Exception as error:
        return error
