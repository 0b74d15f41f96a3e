"""Marker files, by which a process on another machine can tell that it shares a folder with this one."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from vda_dist.core.storage import Location


@contextmanager
def markers_in(folders: Iterable[Location]) -> Iterator[dict[Location, Location]]:
    """Put a new file in each folder for as long as the block runs. A machine that finds it shares that folder."""
    markers = {}
    new_folders = []
    try:
        for folder in dict.fromkeys(folders):
            if not folder.is_folder():
                new_folders.append(folder)
            marker = folder / f".{uuid.uuid4().hex}.probe"
            with suppress(OSError):  # `Location.check_writable` reports this wherever the folder must be written.
                marker.write(b"")
                markers[folder] = marker
        yield markers
    finally:
        for marker in markers.values():
            marker.delete()
        for folder in new_folders:
            folder.delete_if_empty()
