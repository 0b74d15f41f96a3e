"""The ranks of one job, and the few collectives that code outside the engine needs."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Team:
    """With `size` 1 it needs no process group. `threads` is this rank's share of the CPUs."""

    rank: int = 0
    size: int = 1
    device: torch.device = CPU
    threads: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def join(self, store: dist.Store | None) -> None:
        """Start the process group, meeting through `store` or at the address that the environment names."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        total = tensor.to(self.device, copy=True)
        if self.size > 1:
            dist.all_reduce(total)
        return total

    def barrier(self) -> None:
        self.gather(None)


def stay_on_loopback() -> None:
    """For ranks that share one machine: their sockets would otherwise open on its network address."""
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
