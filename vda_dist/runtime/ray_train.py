"""One job on Ray Train's workers. Ray places and watches them; the run folder holds all state."""

import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from vda_dist.config import Cluster
from vda_dist.errors import VdaError
from vda_dist.events import Listener, ignore
from vda_dist.runtime.mailbox import Mailbox
from vda_dist.team import Team, stay_on_loopback
from vda_dist.training.job import Job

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


def fit(job: Job, on_gpus: bool, listen: Listener) -> None:
    cluster = job.config.cluster
    cpus = cluster.cpus_per_worker or _default_cpus(cluster, on_gpus)
    on_loopback = ray.util.get_node_ip_address().startswith("127.")
    mailbox: Any = ray.remote(num_cpus=0)(Mailbox).remote()
    # A folder of its own each time: Ray Train would silently resume a run of the same name and place.
    with TemporaryDirectory(prefix="vda-", ignore_cleanup_errors=True) as scratch:
        meeting_file = f"{scratch}/ranks" if on_loopback else None
        trainer = TorchTrainer(
            lambda: _work(job, cpus, mailbox, meeting_file),
            torch_config=_MeetThroughFile() if on_loopback else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=cluster.workers,
                use_gpu=on_gpus,
                resources_per_worker={"CPU": cpus, "GPU": int(on_gpus)},
            ),
            run_config=ray.train.RunConfig(name="vda", storage_path=scratch),
        )
        _relay(_in_background(trainer), mailbox, listen)


def _default_cpus(cluster: Cluster, on_gpus: bool) -> int:
    """A worker's fair share of the smallest node that can hold one, for decoding and for torch's threads."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node.get("GPU" if on_gpus else "CPU")]
    if not nodes:
        return 1
    workers_a_node = -(-cluster.workers // len(nodes))
    shares = [node.get("CPU", 0) // (node["GPU"] if on_gpus else workers_a_node) for node in nodes]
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


def _relay(training: "Future[object]", mailbox: Any, listen: Listener) -> None:
    failure, finished = None, False
    while not finished:
        finished = bool(wait([training], _POLL_SECONDS).done)
        for message in ray.get(mailbox.take.remote()):
            if isinstance(message, Exception):
                failure = failure or message
            else:
                listen(message)
    if failure:
        raise failure
    training.result()


def _work(job: Job, threads: int, mailbox: Any, meeting_file: str | None) -> None:
    from vda_dist.training.worker import work

    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), get_device(), threads)
    if meeting_file:
        stay_on_loopback()
        team.join(dist.FileStore(meeting_file, team.size))
    try:
        work(job, team, mailbox.put.remote if team.leads else ignore)
    except (VdaError, OSError) as error:
        ray.get(mailbox.put.remote(error))
        raise
    ray.get(mailbox.flush.remote())
