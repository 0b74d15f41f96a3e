"""Telling what is wrong with a video from what merely went wrong while it was read. Only the former may be stored."""

from collections.abc import Callable
from typing import TypeVar

from vda_dist.core.errors import VdaError
from vda_dist.core.storage import Location
from vda_dist.video.decode_subprocess import noted, noting_faults
from vda_dist.video.entries import Entry, UnreadableVideo
from vda_dist.video.passing_faults import Hung, NotPermitted

T = TypeVar("T")


def despite_faults(root: Location, entry: Entry, read: Callable[[], T]) -> T:
    """The result of `read`, which is tried again after a passing fault, even one that it has caught itself.

    A second fault ends the job. But a video that hangs twice is unreadable for now, and so is one that is
    `NotPermitted`. As a share that has dropped may hang too, the caller's `noting_faults` hears of that.
    """
    for is_last in (False, True):
        outcome: list[T] | UnreadableVideo = []
        with noting_faults() as faults:
            try:
                outcome = [read()]
            except UnreadableVideo as error:
                outcome = error
            except PermissionError as error:
                faults.append(NotPermitted(f"it cannot be opened ({error})"))
            except (OSError, MemoryError) as error:
                faults.append(error)
        if not faults or (is_last and all(isinstance(fault, Hung) for fault in faults)):
            for fault in faults:
                noted(fault)
            if isinstance(outcome, UnreadableVideo):
                raise outcome
            return outcome[0]
    if isinstance(faults[0], NotPermitted):
        raise faults[0]
    raise VdaError(
        f"Reading {root / entry.path} failed twice: {str(faults[0]) or 'memory ran out'}. Check its disk and the free "
        "memory, and repeat the command: what is finished is kept. If it fails there again, leave that video out."
    )
