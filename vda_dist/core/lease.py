"""Letting only one live job use a folder. Object stores have no locks, so a job holds a file that it keeps rewriting.

Each job writes its own file first and then looks for others, so two jobs can never both believe that they are alone.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Event, Listener, Note
from vda_dist.core.storage import Location

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 30.0


class Lease:
    """One job's claim on a folder. It expires `EXPIRY_SECONDS` after the job last renewed it."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._holders = folder / ".lease"
        self._file = self._holders / uuid.uuid4().hex
        self._released = threading.Event()
        self._lost = False
        self._acquired = False

    @contextmanager
    def held(self, listen: Listener) -> Iterator[Listener]:
        """Hold the lease for the length of the block, or raise `UserError` if a live job has it.

        Yield a listener that passes events on to `listen`, and that ends this job if another has taken the folder
        over. That can happen after this job has been frozen for a long time.
        """

        def guarded(event: Event) -> None:
            if self._lost:
                raise VdaError(f"Another job has taken over {self._folder}, as this one stopped renewing its lease.")
            listen(event)

        existed = self._folder.is_folder()
        renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renew()
        renewing.start()
        try:
            for name in set(self._holders.names()) - {self._file.name}:
                self._wait_for_expiry(self._holders / name, listen)
            self._acquired = True
            yield guarded
        finally:
            self._released.set()
            renewing.join()
            with suppress(OSError):  # It expires anyway.
                self._file.delete()
                self._holders.delete_if_empty()
                if not existed:
                    self._folder.delete_if_empty()

    def _renew(self) -> None:
        # Whole nanoseconds keep the file's size constant, so a reader gets a whole renewal however fast they come.
        self._file.write_json({"host": socket.gethostname(), "pid": os.getpid(), "time_ns": time.time_ns()})

    def _keep_renewing(self) -> None:
        """Renew the lease until it is released or lost."""
        renewed = time.monotonic()
        while not self._lost and not self._released.wait(RENEW_SECONDS):
            with suppress(OSError):  # The next try may succeed, and the job's own writes report a lasting fault.
                self._lost = not self._file.is_file()
                if not self._lost:
                    self._renew()
                    # After a long pause, that write may have brought back a file that a successor had removed.
                    now = time.monotonic()
                    was_late = now - renewed > 2 * RENEW_SECONDS
                    renewed = now
                    self._lost = was_late and self._acquired and self._holders.names() != [self._file.name]

    def _wait_for_expiry(self, other: Location, listen: Listener) -> None:
        """Wait until another job's lease expires and delete it, or raise `UserError` if that job renews it.

        The machines' clocks may differ, so the wait covers at least two renewals, however old the lease looks.
        """
        first = _read_if_present(other)
        if first is None:
            return
        holder, age = _holder_and_age(first)
        wait_seconds = min(max(EXPIRY_SECONDS - age, 2.5 * RENEW_SECONDS), EXPIRY_SECONDS)
        deadline = time.monotonic() + wait_seconds
        listen(Note(f"{self._folder} is held by {holder}. Waiting to see whether that job is alive."))
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 10)
            latest = _read_if_present(other)
            if latest is None:
                return
            if latest != first:
                raise UserError(
                    f"output: {self._folder} is in use by a live job, {holder}. Stop it, or choose another."
                )
        other.delete()


def _holder_and_age(content: bytes) -> tuple[str, float]:
    """Return a description of the job that wrote a lease file, and the seconds since it did."""
    try:
        lease = json.loads(content)
        return f"process {lease['pid']} on {lease['host']}", time.time() - lease["time_ns"] / 1e9
    except (ValueError, KeyError, TypeError):  # A live job would soon write it again.
        return "a job whose lease is damaged", EXPIRY_SECONDS


def _read_if_present(file: Location) -> bytes | None:
    try:
        return file.read()
    except FileNotFoundError:
        return None
