"""The file that holds the answers. Each change reads it again, under a lock, and replaces it whole.

So a kill or a full disk loses no earlier answer. If two tabs or processes answer the same video, the first answer is
kept.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.lease import Lease
from vda_dist.core.storage import Location
from vda_dist.inference.labelling.sheet import Sheet


class LabelFile:
    """A CSV list of labels that several processes may edit."""

    def __init__(self, location: Location) -> None:
        if location.is_folder():
            raise UserError(f"--output: {location} is a folder. Give the name of a CSV file.")
        if not location.name.lower().endswith(".csv"):
            raise UserError(f"--output: {location} would not be read as a list. Give a name that ends in .csv.")
        self.location = real(location)  # Otherwise saving would replace a link, and not the list that it leads to.
        self.location.parent.check_writable("--output")

    def read(self) -> Sheet:
        return Sheet(self.location)

    @contextmanager
    def editing(self) -> Iterator[Sheet]:
        """Yield the current sheet, and save it when the block ends. No other process can save in between."""
        with self._locked():
            sheet = self.read()
            yield sheet
            if sheet.is_changed:
                sheet.save()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold a file lock, which ends with its process however that ends, or a lease in an object store."""
        lock = self.location.parent / f".{self.location.name}.lock"
        if lock.scheme:
            with Lease(lock).held(ignore):
                yield
        else:
            os.makedirs(lock.parent.path, exist_ok=True)
            with open(lock.path, "a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield


def real(location: Location) -> Location:
    """Return the location with all symbolic links resolved."""
    return location if location.scheme else Location(os.path.realpath(location.path))
