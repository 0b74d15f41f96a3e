"""Detecting damage in a dataset's index and manifest. Each video has a separate checksum in the index."""

import hashlib

import pyarrow as pa

from vda_dist.core.errors import UserError
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location

SUMS = "SHA256SUMS"
REMEDY = "Copy it again, or delete the dataset and pack it again."
FINGERPRINTED = ("content_id", "checksum", "aspect", "label", "group")


def damaged(file: Location) -> UserError:
    """Return the error that tells the user that a dataset's `file` is damaged."""
    return UserError(f"{file} is damaged. {REMEDY}")


def fingerprint_of(index: pa.Table) -> str:
    """Return a hash of a dataset's pictures, which no label or name affects."""
    return digest(*(index[name].to_pylist() for name in ("content_id", "checksum", "aspect")))


def label_fingerprint_of(index: pa.Table, classes: list[str]) -> str:
    """Return a hash of a dataset's classes, labels and groups."""
    return digest(classes, index["label"].to_pylist(), index["group"].to_pylist())


def sum_of(file: Location) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    hashed = hashlib.sha256()
    with file.open() as stream:
        while block := stream.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def write_sums(folder: Location, sums: dict[str, str]) -> None:
    """Write the checksums of files, by name, in the form that `sha256sum --check` reads."""
    (folder / SUMS).write("".join(f"{value}  {name}\n" for name, value in sums.items()).encode())


def check_sums(folder: Location, names: tuple[str, ...]) -> None:
    """Raise `UserError` unless each of the files with these `names` matches its stored checksum."""
    lines = (folder / SUMS).read().decode(errors="replace").splitlines()
    stored = {}
    for line in lines:
        value, _, name = line.partition("  ")
        stored[name] = value
    for name in names:
        if name not in stored:
            raise damaged(folder / SUMS)
        if stored[name] != sum_of(folder / name):
            raise UserError(f"{folder / name} is damaged: it does not match {SUMS}. {REMEDY}")
