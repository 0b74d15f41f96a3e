"""Reading CSV tables about videos, and a list of class names."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vda_dist.errors import UserError
from vda_dist.storage import Location

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # Rows of titles and notes may come first.


@dataclass(frozen=True)
class Row:
    path: str
    label: str | None
    group: str | None


def clean_name(text: str) -> str:
    """One spelling of a class or group name, however a file system or an editor composed its accents."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def clean_path(text: str) -> str:
    return text.replace("\\", "/").removeprefix("./")


def read_video_list(file: Location) -> list[Row]:
    rows: dict[str, tuple[int, Row]] = {}
    for line, cells in read_table(file, ("path", "label", "group"), required=("path",)):
        row = Row(clean_path(cells["path"]), clean_name(cells["label"]) or None, clean_name(cells["group"]) or None)
        if row.path in rows:
            raise UserError(f"{file} lists {row.path} on lines {rows[row.path][0]} and {line}. Keep one.")
        rows[row.path] = line, row
    return [row for _, row in rows.values()]


def read_table(file: Location, columns: Sequence[str], required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the `columns` of each row below a header that names `path`. Other columns are ignored."""
    lines = io.StringIO(read_text(file), newline=None).readlines()
    start, delimiter, header = _find_header(file, lines, columns)
    for column in columns:
        if header.count(column) > 1:
            raise UserError(f"{file} has two '{column}' columns. Keep one.")
        if column in required and column not in header:
            raise UserError(f"{file} has no '{column}' column. Its header should be: {','.join(columns)}")

    # Without `strict`, a stray quote would swallow the rest of the file.
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 2  # Where the next row begins.
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and _header_of(cells) != header:
                yield line, _named_cells(cells, header, columns, required, f"{file}, line {line}")
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{file}, line {line}: {error}. Check its quotes.") from error


def read_class_list(file: Location) -> list[str]:
    """One class name a line."""
    names = [name for line in read_text(file).splitlines() if (name := clean_name(line))]
    if not names:
        raise UserError(f"{file} names no class. Write one class name a line.")
    return list(dict.fromkeys(names))


def read_text(file: Location) -> str:
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error


def _header_of(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _find_header(file: Location, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            header = _header_of(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)))
            if "path" in header:
                return number, delimiter, header
    raise UserError(f"{file} has no header with a 'path' column. Start it with the line: {','.join(columns)}")


def _named_cells(
    cells: list[str], header: list[str], columns: Sequence[str], required: Sequence[str], where: str
) -> dict[str, str]:
    by_name = dict(zip(header, cells, strict=False))
    named = {column: by_name.get(column, "").strip() for column in columns}
    if any("\n" in cell for cell in named.values()):
        raise UserError(f"{where}: a value runs over several lines. Close its quotes, or join the lines.")
    if any(cell.strip() for cell in cells[len(header) :]):
        raise UserError(f"{where} has more values than the header. Quote a value that holds the separator.")
    for column in required:
        if not named[column]:
            raise UserError(f"{where} has no {column}. Fill it in or remove the row.")
    return named
