"""Telling the user what a job is waiting for, and what the cluster has."""

import time

import ray

from vda_dist.core.events import Listener, Note, counted
from vda_dist.launchers.ray.nodes import describe_cluster

SECONDS_BETWEEN_NOTES = 30.0


class WaitNote(Note):
    """The note of a wait. A search shows it, unlike the other notes of its trials."""


class Wait:
    """A wait for `subject`, which begins now."""

    def __init__(self, subject: str, listen: Listener) -> None:
        self._subject = subject
        self._listen = listen
        self.restart()

    def restart(self) -> None:
        """Count from now, as something that was waited for has come."""
        self._began = time.monotonic()
        self._announced = self._began

    def announce(self) -> None:
        self._announced = time.monotonic()
        seconds = round(self._announced - self._began)
        so_far = f", for {seconds} s now" if seconds else ""
        self._listen(WaitNote(f"Waiting for {self._subject}{so_far}. The cluster has {describe_cluster()}."))

    def remind(self) -> None:
        """Announce the wait if that has not been done for a while."""
        if time.monotonic() - self._announced >= SECONDS_BETWEEN_NOTES:
            self.announce()

    def for_first(self, calls: list[ray.ObjectRef]) -> tuple[ray.ObjectRef, list[ray.ObjectRef]]:
        """Return the first of the remote calls to finish, and the others."""
        while True:
            finished, others = ray.wait(calls, timeout=SECONDS_BETWEEN_NOTES)
            if finished:
                self.restart()
                return finished[0], others
            self.announce()


def describe_need(cpus: int, on_gpus: bool) -> str:
    """Return what one worker or task needs, as in "4 CPUs and a GPU"."""
    need = counted(cpus, "CPU")
    return f"{need} and a GPU" if on_gpus else need
