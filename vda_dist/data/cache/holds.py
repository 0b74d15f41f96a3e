"""Which inputs the running jobs use. Each job keeps rewriting a file that names them, and nothing frees those.

A killed job counts as running for one more minute on its own machine, and for ten minutes elsewhere.
"""

import os
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass

import psutil

from vda_dist.core.storage import Location
from vda_dist.data.cache.layout import HOLDS
from vda_dist.data.cache.store import Keys

RENEW_SECONDS = 30.0
EXPIRY_SECONDS = 600.0  # It allows for clocks that differ by some minutes.


@dataclass(frozen=True)
class Holder:
    """A job, as its file describes it. `inputs` are the names of their folders in the cache."""

    host: str
    pid: int
    began: float
    renewed: float
    inputs: list[str]

    @property
    def is_alive(self) -> bool:
        """Return whether the job has renewed its file recently enough to count as running."""
        is_gone = self.host == socket.gethostname() and not psutil.pid_exists(self.pid)
        silence = time.time() - self.renewed
        # Containers can share a host's name and not its processes, so even then a renewal must have been missed.
        return silence < (2 * RENEW_SECONDS if is_gone else EXPIRY_SECONDS)


class Hold:
    """The file that describes this job. Its first claim writes it. `ids` are the videos claimed, by input."""

    def __init__(self, cache: Location) -> None:
        self.file = cache / HOLDS / f"{uuid.uuid4().hex}.json"
        self.began = time.time()
        self.ids: dict[str, list[Keys]] = defaultdict(list)
        self._writing = threading.Lock()

    def add(self, name: str, ids: Keys) -> None:
        with self._writing:
            self.ids[name].append(ids)
        self.renew()

    def renew(self) -> None:
        with self._writing:
            holder = Holder(socket.gethostname(), os.getpid(), self.began, time.time(), list(self.ids))
            self.file.write_json(asdict(holder))


current: ContextVar[Hold | None] = ContextVar("hold", default=None)


@contextmanager
def holding(cache: Location) -> Iterator[Hold]:
    """Hold whatever this thread claims within the block."""
    hold = Hold(cache)
    released = threading.Event()

    def keep() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError):  # The next try may succeed, and the job's own writes report a lasting fault.
                if hold.ids:
                    hold.renew()

    renewing = threading.Thread(target=keep, daemon=True)
    token = current.set(hold)
    renewing.start()
    try:
        yield hold
    finally:
        current.reset(token)
        released.set()
        renewing.join()
        with suppress(OSError):  # It expires anyway.
            hold.file.delete()


def live_holders(cache: Location) -> dict[str, Holder]:
    """Return the running jobs by the name of their file. A damaged file holds nothing until it is renewed."""
    holders = {}
    for name in (cache / HOLDS).names():
        with suppress(FileNotFoundError, ValueError, TypeError):
            if name.endswith(".json"):
                holder = Holder(**(cache / HOLDS / name).read_json())
                if holder.is_alive:
                    holders[name] = holder
    return holders
