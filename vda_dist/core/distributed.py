"""The ranks of one job, and the few collectives that code outside the engine needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist

T = TypeVar("T")
CPU = torch.device("cpu")


@dataclass
class Heartbeat:
    """How far a rank has come, for the watchdog, and whether it has been asked to stop."""

    collectives: int = 0  # How many collectives the rank has entered. All ranks enter the same ones.
    batches: int = 0  # How many batches it has finished, which shows progress between collectives.
    stepping: bool = False  # Whether it has done work that no checkpoint holds yet.
    stop: bool = False  # Whether it has been asked to stop.


@dataclass(frozen=True)
class DistributedContext:
    """One rank's place in a job, and its collectives. With a `world_size` of 1 it needs no process group.

    `threads` is this rank's share of the CPUs. Values other than tensors pass through `waiting_group`, if there is one.
    """

    rank: int = 0
    world_size: int = 1
    device: torch.device = CPU
    threads: int = 1
    heartbeat: Heartbeat = field(default_factory=Heartbeat, compare=False)
    waiting_group: dist.ProcessGroup | None = field(default=None, compare=False)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    def join(self, store: dist.Store) -> None:
        """Start the process group."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.world_size)

    def join_alone(self) -> None:
        """Start a process group of one rank, unless there is a group already.

        The group is never destroyed, because DeepSpeed holds on to the first one that it sees.
        """
        if not dist.is_initialized():
            stay_on_loopback()
            self.join(dist.HashStore())

    def gather(self, value: T) -> list[T]:
        """Return the list of every rank's `value`, on every rank."""
        self.heartbeat.collectives += 1
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value, self.waiting_group)
        return values

    def broadcast(self, value: T) -> T:
        """Return the main rank's `value`, on every rank."""
        self.heartbeat.collectives += 1
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, group=self.waiting_group, group_src=0)
        return values[0]

    def on_main(self, compute: Callable[[], T]) -> T:
        """Call `compute` on the main rank and return its result on every rank, as ranks might round differently."""
        return self.broadcast(compute() if self.is_main else cast(T, None))

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the sum of every rank's `tensor`, on this rank's device."""
        return self._all_reduce(tensor, dist.ReduceOp.SUM)

    def max(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the element-wise maximum of every rank's `tensor`, on this rank's device."""
        return self._all_reduce(tensor, dist.ReduceOp.MAX)

    def barrier(self) -> None:
        self.gather(None)

    def peak_gpu_bytes(self) -> int:
        """Return the most GPU memory that this rank's tensors have taken at once, or 0 on a CPU."""
        return torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else 0

    def free_gpu_bytes(self) -> int | None:
        """Return how much GPU memory this rank's tensors could still take, or None on a CPU."""
        if self.device.type != "cuda":
            return None
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    def _all_reduce(self, tensor: torch.Tensor, operation: dist.ReduceOp.RedOpType) -> torch.Tensor:
        self.heartbeat.collectives += 1
        result = tensor.to(self.device, copy=True)
        if self.world_size > 1:
            dist.all_reduce(result, operation)
        return result


def stay_on_loopback() -> None:
    """Keep the sockets of ranks that share one machine on loopback, and off its network address."""
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return an array as a tensor on `device`.

    It reaches a GPU through pinned memory, as any other copy makes the host wait for all that the GPU has queued.
    """
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
