"""What the driver needs from the place where a job runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, TypeVar

from vda_dist.config.schema import Cluster
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, ignore

if TYPE_CHECKING:
    from vda_dist.core.distributed import DistributedContext
    from vda_dist.search.planner import Planner

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[["DistributedContext", Listener], T]  # Every rank calls it. It must be able to start over.


class Launcher(ExitStack, ABC):
    """Starts nothing until there is work. Leaving its `with` block ends whatever it started."""

    is_main = True  # False in all but one of the processes that `torchrun` starts.
    processes = 1
    spans_machines = False  # Whether work may run on another machine than this one

    def __init__(self) -> None:
        super().__init__()
        self.listen: Listener = ignore  # For notes about the launcher itself, such as a wait for room

    @abstractmethod
    def uses_gpus(self, cluster: Cluster) -> bool:
        """Raises `UserError` if there is no room for the workers."""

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
        """A `ParallelMap` over this launcher's machines."""

    @abstractmethod
    def run(self, task: Task[T], cluster: Cluster, listen: Listener) -> T:
        """Run `task` on every rank, and give what the first one returns."""

    @abstractmethod
    def search(self, planner: "Planner", cluster: Cluster, listen: Listener) -> None:
        """Run the trials that `planner` gives, each until it says to stop."""

    def widest(self, cluster: Cluster) -> Cluster:
        """`cluster` with as many workers as there is room for, for work that any number of them can share."""
        return cluster

    def on_every_machine(self, function: Callable[[], T]) -> list[T]:
        """Return the result of `function` from each machine that takes work and answers."""
        return [function()]

    def broadcast(self, value: T) -> T:
        """The main process's `value`, once all the processes that run this same driver have come here."""
        return value

    def main_first(self, load: Callable[[], T]) -> T:
        """The result of `load`. The other processes of this driver call it later, with the main one's downloads."""
        return load()


def check_room(cluster: Cluster, cpus: int, gpus: int, place: str) -> bool:
    """Whether the workers get GPUs, given what `place` has."""
    on_gpus = cluster.device == "cuda" or (cluster.device == "auto" and gpus > 0)
    if on_gpus and not gpus:
        raise UserError(f"cluster.device=cuda, but {place} has no GPU. Use cluster.device=cpu.")
    if on_gpus and cluster.fewest > gpus:
        raise UserError(f"cluster.workers={cluster.workers} needs a GPU each, and {place} has {gpus}. Lower it.")
    each = cluster.cpus_per_worker or 1
    if cluster.fewest * each > cpus:
        raise UserError(
            f"cluster.workers={cluster.workers} needs {cluster.fewest * each} CPUs, and {place} has {cpus}. Lower it."
        )
    return on_gpus


def outcome_of(attempt: Callable[[], T]) -> T | Exception:
    """The result of `attempt`, or its error. A trial's failure is recorded, and does not end the search."""
    try:
        return attempt()
    except Exception as error:
        return error
