"""Reading HMDB51's splits, which have one file for each class and each of three ways to split."""

import re
from collections.abc import Iterator

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import read_lines
from vda_dist.data.sources.rows import Row

HMDB_SPLIT = re.compile(r"(?P<label>.+)_test_split(?P<number>[123])\.txt")
_PART_CODES = {"train": "1", "test": "2"}  # A video with the code 0 is in neither.


def hmdb_rows(place: Location, split: str | None) -> Iterator[Row]:
    """Yield the videos of a `split` such as `train` or `test2`, from the folder of splits or from one of its files."""
    is_folder = place.is_folder()
    folder = place if is_folder else place.parent
    names = place.names() if is_folder else [place.name]
    files = [match for match in map(HMDB_SPLIT.fullmatch, names) if match]
    if not files:
        raise UserError(f"{place} is a folder, and not that of HMDB51's splits. Give a list's file.")
    wanted = re.fullmatch(r"(?P<part>train|test)(?P<number>[123]?)", split or "")
    if not wanted:
        raise UserError(
            f"{place} has both parts of HMDB51's splits. Choose the split: train or test, or train2 and so on."
        )
    for file in files:
        if not is_folder or file["number"] == (wanted["number"] or "1"):
            yield from _rows_of_a_class(folder / file[0], file["label"], _PART_CODES[wanted["part"]])


def _rows_of_a_class(file: Location, label: str, code: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(file), start=1):
        match = re.fullmatch(r"(?P<name>.+?)\s+(?P<code>[012])|", line.strip())
        if not match:
            raise UserError(f"{file}, line {number}: write a file's name and then 0, 1 or 2.")
        if match["code"] == code:
            film = match["name"].rpartition(f"_{label}_")[0] or None  # A name begins with that of its film.
            yield Row(f"{label}/{match['name']}", label, film, line=number)
