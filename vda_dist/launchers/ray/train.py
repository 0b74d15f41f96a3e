"""One task on Ray Train's workers. Ray places and watches them; the run folder holds all state."""

import os
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import ray
import ray.train
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2.api.config import FailureConfig

from vda_dist.config.schema import Cluster
from vda_dist.core.distributed import DistributedContext, stay_on_loopback
from vda_dist.core.errors import Stopped, VdaError
from vda_dist.core.events import Listener, Note, Progress, Restarted, Saved, TrialEvent, counted
from vda_dist.core.temporary import scratch_folder
from vda_dist.launchers.base import Task
from vda_dist.launchers.ray import offers
from vda_dist.launchers.ray.nodes import ask_for_room, default_cpus, free_places, wait_for_live_nodes
from vda_dist.launchers.ray.waiting import Wait, describe_need
from vda_dist.launchers.ray.worker import Returned, open_mailbox, serve
from vda_dist.launchers.watchdog import RankStatus, Watchdog

T = TypeVar("T")
_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_GROWTHS = 60


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _MeetThroughFile(TorchConfig):
    """Leaves the process group to `_work`. Torch's usual meeting point listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


class _Regroup(Exception):
    """The workers have saved and stopped, so that another group can go on. The message says why."""


class WorkerGroup(Generic[T]):
    """Runs one task on Ray Train's workers, and restarts and resizes the group itself.

    Ray Train would also retry an error that can only repeat. Its elastic groups grow without saving first, and wait
    three minutes for the room that a killed driver had reserved.
    """

    def __init__(self, task: Task[T], cluster: Cluster, on_gpus: bool, listen: Listener, stop: threading.Event) -> None:
        self._task = task
        self._cluster = cluster
        self._on_gpus = on_gpus
        self._listen = listen
        self._stop = stop
        self._cpus = cluster.cpus_per_worker or default_cpus(cluster.most, on_gpus)
        self._worker_losses = 0  # How often workers were lost since the last checkpoint
        self._room_requests: list[Any] = []  # Empty tasks that wait for an autoscaler to add nodes

    def run(self) -> T:
        cluster = self._cluster
        size = None
        while True:
            is_first = size is None
            size = self._size()
            if not is_first:
                self._listen(Restarted())
                self._listen(Note(f"Going on with {counted(size, 'worker')}."))
            try:
                return self._attempt(size)
            except _Regroup as reason:
                self._listen(Note(str(reason)))
            except (ray.train.TrainingFailedError, ray.exceptions.RayActorError) as error:
                if self._stop.is_set():
                    raise Stopped from error
                self._worker_losses += 1
                if self._worker_losses > cluster.restarts:
                    raise VdaError(
                        f"Workers were lost {self._worker_losses} times with no checkpoint between, and "
                        f"cluster.restarts={cluster.restarts}. Repeat the command to resume. The last cause: {error}"
                    ) from error
                self._listen(Note("A worker was lost. Starting new ones."))
            finally:
                while self._room_requests:
                    ray.cancel(self._room_requests.pop())

    def _size(self) -> int:
        """Return how many workers to start: as many as fit now, within the range of `cluster.workers`."""
        cluster = self._cluster
        if cluster.fewest < cluster.most:
            wait_for_live_nodes()
            time.sleep(2)  # For the room of the last group to be reported free.
        return min(max(free_places(self._cpus, self._on_gpus), cluster.fewest), cluster.most)

    def _attempt(self, size: int) -> T:
        """Start `size` workers and run the task on them once."""
        # A folder of its own each time: Ray Train would silently resume a run of the same name and place.
        with scratch_folder() as scratch, open_mailbox() as mailbox:
            task = self._task
            cpus = self._cpus
            cluster = self._cluster
            offer = dict(offers.current)
            meeting_file = f"{scratch}/ranks" if ray.util.get_node_ip_address().startswith("127.") else None
            # The fewest workers are waited for. A larger group that cannot start is sized again.
            failures = FailureConfig(
                controller_failure_limit=-1 if size == cluster.fewest else 0, max_preemption_failures=0
            )
            trainer = TorchTrainer(
                lambda: _work(task, cpus, mailbox, meeting_file, offer),
                torch_config=_MeetThroughFile() if meeting_file else TorchConfig(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=size,
                    use_gpu=self._on_gpus,
                    resources_per_worker={"CPU": cpus, "GPU": int(self._on_gpus)},
                ),
                run_config=ray.train.RunConfig(name="vda", storage_path=scratch, failure_config=failures),
            )
            workers = "a worker that needs" if size == 1 else f"{size} workers that each need"
            start = Wait(f"{workers} {describe_need(cpus, self._on_gpus)}", self._listen)
            if free_places(cpus, self._on_gpus) < size:
                start.announce()
            else:
                start = Wait(f"{counted(size, 'worker')} to start", self._listen)
            return self._relay(_in_background(trainer), mailbox, size, start)

    def _relay(self, training: "Future[object]", mailbox: Any, size: int, start: Wait) -> T:
        """Pass the workers' messages on until `training` ends, and return the task's result or raise its error."""
        watchdog = Watchdog(self._cluster.stall_seconds)
        failure = None
        returned = None
        finished = False
        grows = False
        next_look = time.monotonic() + _SECONDS_BETWEEN_GROWTHS
        while not finished:
            finished = bool(wait([training], _POLL_SECONDS).done)
            if size < self._cluster.most and watchdog.stepping and time.monotonic() > next_look and not finished:
                grows = grows or free_places(self._cpus, self._on_gpus) > 0
                next_look = time.monotonic() + _SECONDS_BETWEEN_GROWTHS
                if self._cluster.autoscale and not grows and not self._room_requests:
                    self._room_requests = ask_for_room(self._cluster.most - size, self._cpus, self._on_gpus)
            for message in ray.get(mailbox.take.remote(self._stop.is_set() or grows)):
                if isinstance(message, RankStatus):
                    watchdog.record(message)
                elif isinstance(message, Exception):
                    failure = failure or message
                elif isinstance(message, Returned):
                    returned = message
                else:
                    if _is_kept_work(message):
                        self._worker_losses = 0
                    self._listen(message)
            if self._stop.is_set() and not watchdog.stepping:
                raise failure or Stopped()
            if not watchdog.has_heard:
                start.remind()
            watchdog.check()
        if isinstance(failure, Stopped) and not self._stop.is_set():
            raise _Regroup("There is room for more workers." if grows else "A node is about to go. The run is saved.")
        if failure:
            raise failure
        training.result()
        assert returned
        result: T = returned.value
        return result


def _is_kept_work(event: object) -> bool:
    """Return whether the event tells of work that a restart keeps: a checkpoint, or a shard of the cache."""
    if isinstance(event, TrialEvent):
        return _is_kept_work(event.event)
    return isinstance(event, Saved) or (isinstance(event, Progress) and event.kept)


def _in_background(trainer: TorchTrainer) -> "Future[object]":
    """Fit in a thread. In the main one, Ray Train would take Ctrl-C for itself and exit as if all had gone well."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _work(task: Task[Any], threads: int, mailbox: Any, meeting_file: str | None, offer: offers.Offer) -> None:
    os.environ.setdefault("NCCL_DEBUG", "WARN")  # By default NCCL does not say why it fails.
    offers.accept(offer)
    place = ray.train.get_context()
    context = DistributedContext(place.get_world_rank(), place.get_world_size(), get_device(), threads)
    if meeting_file:
        stay_on_loopback()
        context.join(dist.FileStore(meeting_file, context.world_size))
    serve(task, context, mailbox)
