"""One task on Ray Train's workers. Ray places and watches them; the run folder holds all state."""

import threading
import uuid
from concurrent.futures import Future, wait
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar, cast

import ray
import ray.train
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from vda_dist.config import Cluster
from vda_dist.errors import Stopped, VdaError
from vda_dist.events import Listener, Note, Restarted, Saved
from vda_dist.runtime.launcher import Task
from vda_dist.runtime.ray_worker import Returned, open_mailbox, serve
from vda_dist.runtime.watchdog import Beat, Watchdog
from vda_dist.team import Team, stay_on_loopback

T = TypeVar("T")
_POLL_SECONDS = 0.2
_MAX_DEFAULT_CPUS = 16


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


@dataclass
class _MeetThroughFile(TorchConfig):
    """Leaves the process group to `_work`. Torch's usual meeting point listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


class Fit(Generic[T]):
    """Restarts lost workers itself: Ray Train would also retry an error that can only repeat."""

    def __init__(self, task: Task[T], cluster: Cluster, on_gpus: bool, listen: Listener, stop: threading.Event) -> None:
        self._task, self._cluster, self._on_gpus, self._listen, self._stop = task, cluster, on_gpus, listen, stop
        self._cpus = cluster.cpus_per_worker or default_cpus(cluster.most, on_gpus)
        self._losses = 0  # Since the last checkpoint
        self._leader: tuple[str, int] | None = None

    def run(self) -> T:
        while True:
            try:
                return self._attempt()
            except (ray.train.WorkerGroupError, ray.exceptions.RayActorError) as error:
                if self._stop.is_set():
                    raise Stopped from error
                self._losses += 1
                if self._losses > self._cluster.restarts:
                    raise VdaError(
                        f"Workers were lost {self._losses} times with no checkpoint between, and cluster.restarts="
                        f"{self._cluster.restarts}. Repeat the command to resume. The last cause: {error}"
                    ) from error
                self._listen(Note("A worker was lost. Starting new ones."))

    def _attempt(self) -> T:
        # A folder of its own each time: Ray Train would silently resume a run of the same name and place.
        with TemporaryDirectory(prefix="vda-", ignore_cleanup_errors=True) as scratch, open_mailbox() as mailbox:
            task, cpus, cluster = self._task, self._cpus, self._cluster
            meeting = scratch if ray.util.get_node_ip_address().startswith("127.") else None
            trainer = TorchTrainer(
                lambda: _work(task, cpus, mailbox, meeting),
                torch_config=_MeetThroughFile() if meeting else TorchConfig(timeout_s=2 * int(cluster.stall_seconds)),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=cast(int, cluster.workers),  # Its annotation lacks the elastic form.
                    use_gpu=self._on_gpus,
                    resources_per_worker={"CPU": cpus, "GPU": int(self._on_gpus)},
                ),
                run_config=ray.train.RunConfig(name=f"vda-{uuid.uuid4().hex[:8]}", storage_path=scratch),
            )
            return self._relay(_in_background(trainer), mailbox)

    def _relay(self, training: "Future[object]", mailbox: Any) -> T:
        watchdog, failure, returned, finished = Watchdog(self._cluster.stall_seconds), None, None, False
        while not finished:
            finished = bool(wait([training], _POLL_SECONDS).done)
            for message in ray.get(mailbox.take.remote(self._stop.is_set())):
                if isinstance(message, Beat):
                    if message.rank == 0 and self._is_new_team(message):
                        watchdog = Watchdog(self._cluster.stall_seconds)
                    watchdog.hear(message)
                elif isinstance(message, Exception):
                    failure = failure or message
                elif isinstance(message, Returned):
                    returned = message
                else:
                    self._losses = 0 if isinstance(message, Saved) else self._losses
                    self._listen(message)
            if self._stop.is_set() and not watchdog.stepping:
                raise failure or Stopped()
            watchdog.check()
        if failure:
            raise failure
        training.result()
        assert returned
        result: T = returned.value
        return result

    def _is_new_team(self, leader: Beat) -> bool:
        """After a loss, or when Ray Train has resized an elastic team."""
        before, self._leader = self._leader, (leader.host, leader.pid)
        if before and before != self._leader:
            self._listen(Restarted())
            self._listen(Note(f"Going on with {leader.size} worker{'s' * (leader.size > 1)}."))
        return before != self._leader


def default_cpus(workers: int, on_gpus: bool) -> int:
    """A worker's fair share of the smallest node that can hold one, for decoding and for torch's threads."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node.get("GPU" if on_gpus else "CPU")]
    if not nodes:
        return 1
    shares = [node.get("CPU", 0) // (node["GPU"] if on_gpus else -(-workers // len(nodes))) for node in nodes]
    return int(max(1, min(*shares, _MAX_DEFAULT_CPUS)))


def _in_background(trainer: TorchTrainer) -> "Future[object]":
    """In the main thread, Ray Train would take Ctrl-C for itself and exit as if all had gone well."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _work(task: Task[Any], threads: int, mailbox: Any, meeting_folder: str | None) -> None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), get_device(), threads)
    if meeting_folder:
        stay_on_loopback()
        team.join(dist.FileStore(f"{meeting_folder}/{broadcast_from_rank_zero(uuid.uuid4().hex)}", team.size))
    serve(task, team, mailbox)
