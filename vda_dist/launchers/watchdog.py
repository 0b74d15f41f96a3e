"""Telling from the ranks' heartbeats that a job has stalled, and which rank the others are waiting for."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from vda_dist.core.distributed import Heartbeat
from vda_dist.core.errors import VdaError

BEAT_SECONDS = 0.5
_SILENT_SECONDS = 30
_LEAST_START_SECONDS = 120


class Stalled(VdaError):
    """No rank is making progress. `finding` names the ranks that the others wait for."""

    def __init__(self, finding: str) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return f"{self.finding} Check that machine, its network and its storage, and repeat the command to resume."


@dataclass(frozen=True)
class RankStatus:
    """A rank's heartbeat as the watchdog gets it, with the process that it came from."""

    rank: int
    host: str
    pid: int
    heartbeat: Heartbeat
    trial: int = 0


class Watchdog:
    """Collects heartbeats, and tells when none has changed for `limit` seconds."""

    def __init__(self, limit: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = limit
        self._clock = clock
        self._beats: dict[int, RankStatus] = {}
        self._last_heard: dict[int, float] = {}
        self._last_progress = clock()

    @property
    def stepping(self) -> bool:
        return any(beat.heartbeat.stepping for beat in self._beats.values())

    @property
    def has_heard(self) -> bool:
        """Whether any rank has sent a heartbeat yet."""
        return bool(self._beats)

    def record(self, beat: RankStatus) -> None:
        if self._beats.get(beat.rank) != beat:
            self._last_progress = self._clock()
        self._beats[beat.rank] = beat
        self._last_heard[beat.rank] = self._clock()

    def check_started(self) -> None:
        """Raise `Stalled` if a process that is known to be running has sent no first heartbeat in time."""
        limit = max(self._limit, _LEAST_START_SECONDS)
        if not self._beats and self._clock() - self._last_progress >= limit:
            raise Stalled(f"Stalled: its process gave no sign of life in its first {limit:g} seconds.")

    def check(self) -> None:
        """Raise `Stalled` if no rank has made progress within the limit, and name the ranks at fault.

        A frozen rank has stopped beating. One that is stuck has come to fewer collectives than those that wait.
        """
        if not self._beats or self._clock() - self._last_progress < self._limit:
            return
        beats = list(self._beats.values())
        silence = min(_SILENT_SECONDS, self._limit / 2)
        fewest = min(beat.heartbeat.collectives for beat in beats)
        stalled = [beat for beat in beats if self._clock() - self._last_heard[beat.rank] > silence]
        stalled = stalled or [beat for beat in beats if beat.heartbeat.collectives == fewest]
        names = ", ".join(f"rank {beat.rank} (process {beat.pid} on {beat.host})" for beat in stalled[:8])
        raise Stalled(f"Stalled: {names} made no progress for cluster.stall_seconds={self._limit:g}.")


@contextmanager
def at_every_beat(act: Callable[[], None]) -> Iterator[None]:
    """Call `act` at every heartbeat, in a thread that goes on while the main one waits in a collective."""
    done = threading.Event()

    def repeat() -> None:
        act()
        while not done.wait(BEAT_SECONDS):
            act()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
