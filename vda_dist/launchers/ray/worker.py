"""A task inside a Ray worker: its heartbeat, and how its events, result and errors reach the driver."""

import os
import re
import socket
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray
import torch.distributed as dist

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import VdaError
from vda_dist.core.events import ignore
from vda_dist.launchers.base import Task
from vda_dist.launchers.ray.mailbox import Mailbox
from vda_dist.launchers.ray.nodes import is_draining, on_node
from vda_dist.launchers.watchdog import RankStatus, at_every_beat

# What a rank sees when another has died, or when its own GPU has. New workers can get past these.
_LOST_HARDWARE = re.compile(r"gloo|NCCL|Connection (reset|closed)|ECC error|unspecified launch failure", re.IGNORECASE)


@dataclass(frozen=True)
class Returned:
    """The message that carries the first rank's result to the driver."""

    value: Any


@contextmanager
def open_mailbox() -> Iterator[Any]:
    """Start a mailbox on this node, so that no other node's loss takes it away. When it closes, workers exit."""
    mailbox: Any = ray.remote(**on_node(ray.get_runtime_context().get_node_id()))(Mailbox).remote()
    try:
        yield mailbox
    finally:
        ray.kill(mailbox)


def serve(task: Task[Any], context: DistributedContext, mailbox: Any) -> None:
    """Run the task on this rank. An error that a new attempt would only repeat is sent to the driver."""
    with heartbeat(context, mailbox):
        try:
            result = task(context, mailbox.put.remote if context.is_main else ignore)
        except (VdaError, OSError) as error:
            ray.get(mailbox.put.remote(error))
            raise
        except Exception as error:
            if not isinstance(error, dist.DistError) and not _LOST_HARDWARE.search(str(error)):
                failure = VdaError(f"Rank {context.rank} on {socket.gethostname()} failed:\n{traceback.format_exc()}")
                ray.get(mailbox.put.remote(failure))
            raise
        if context.is_main:
            ray.get(mailbox.put.remote(Returned(result)))


def heartbeat(context: DistributedContext, mailbox: Any, trial: int = 0) -> AbstractContextManager[None]:
    """Send this rank's heartbeat during the block, and tell the rank when it is to save and stop."""

    def beat() -> None:
        message = RankStatus(context.rank, socket.gethostname(), os.getpid(), replace(context.heartbeat), trial)
        context.heartbeat.stop = post(mailbox, message) or context.heartbeat.stop or is_draining()

    return at_every_beat(beat)


def post(mailbox: Any, message: object) -> bool:
    """Send a message to the driver, and learn whether it wants the workers to save and stop."""
    try:
        return bool(ray.get(mailbox.put.remote(message)))
    except ray.exceptions.ActorDiedError:
        os._exit(1)  # The driver is gone or has given up, and another job may soon hold the run.
    except ray.exceptions.ActorUnavailableError:
        return False  # A transient fault of the network. If it lasts, the watchdog names this rank.
