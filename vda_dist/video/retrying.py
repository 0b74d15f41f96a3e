"""Retrying a read after a transient fault. Only errors in a video's content may be cached, never transient ones."""

from collections.abc import Callable
from typing import TypeVar

from vda_dist.core.errors import VdaError
from vda_dist.core.storage import Location
from vda_dist.video.decode_subprocess import record_fault, recording_faults
from vda_dist.video.entries import Entry, UnreadableVideo
from vda_dist.video.transient_faults import Hung, NotPermitted

T = TypeVar("T")


def with_retry(root: Location, entry: Entry, read: Callable[[], T]) -> T:
    """Return the result of `read`, which is tried again after a transient fault, even one that it caught itself.

    A second fault ends the job. The exceptions are a video that hangs twice and one that is `NotPermitted`, which are
    unreadable for now. A lost network share may hang too, so a hang is passed on to the caller's `recording_faults`.
    """
    for is_last in (False, True):
        result_or_error: list[T] | UnreadableVideo = []
        with recording_faults() as faults:
            try:
                result_or_error = [read()]
            except UnreadableVideo as error:
                result_or_error = error
            except PermissionError as error:
                faults.append(NotPermitted(f"it cannot be opened ({error})"))
            except (OSError, MemoryError) as error:
                faults.append(error)
        if not faults or (is_last and all(isinstance(fault, Hung) for fault in faults)):
            for fault in faults:
                record_fault(fault)
            if isinstance(result_or_error, UnreadableVideo):
                raise result_or_error
            return result_or_error[0]
    if isinstance(faults[0], NotPermitted):
        raise faults[0]
    raise VdaError(
        f"Reading {root / entry.path} failed twice: {str(faults[0]) or 'memory ran out'}. Check its disk and the free "
        "memory, and repeat the command: what is finished is kept. If it fails there again, leave that video out."
    )
