"""Letting a job save before SIGTERM ends it."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vda_dist.core.errors import Stopped

# One request to stop can arrive twice: Slurm signals each rank, and so does torchrun when Slurm signals it.
ECHO_SECONDS = 1.0


@contextmanager
def on_sigterm(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` at the first SIGTERM within the block. A later one does what it did before the block.

    Signals that follow the first within `ECHO_SECONDS` count as the same one.
    """
    if threading.current_thread() is not threading.main_thread():  # Python gives signals to the main thread alone.
        yield
        return

    def handle(*_: object) -> None:
        # Python runs a handler only between calls, so the time at which it sees an echo says nothing of when that
        # came. Waiting here takes each echo as it arrives.
        signal.signal(signal.SIGTERM, lambda *_: None)
        time.sleep(ECHO_SECONDS)
        signal.signal(signal.SIGTERM, before)
        act()

    before = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def exiting_at_second_sigterm() -> Iterator[None]:
    """End this process at a second SIGTERM, even while it waits in a collective, where Python runs no handler.

    Python writes the number of each handled signal to a socket as it arrives, and a thread reads it from there.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def watch() -> None:
        first = None
        with reader:
            while numbers := reader.recv(64):
                if signal.SIGTERM in numbers:
                    first = first or time.monotonic()
                    if time.monotonic() - first > ECHO_SECONDS:
                        os._exit(Stopped.exit_code)

    threading.Thread(target=watch, daemon=True).start()
    with writer:
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
