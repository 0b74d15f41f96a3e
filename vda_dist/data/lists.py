"""Reading a CSV list of videos, and a list of class names."""

import csv
import io
import unicodedata
from dataclasses import dataclass

from vda_dist.errors import UserError
from vda_dist.storage import Location

_COLUMNS = ("path", "label", "group")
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


def read_video_list(file: Location) -> list[Row]:
    """The rows below a header that names `path`, and may name `label`, `group` and columns that are ignored."""
    lines = io.StringIO(_read_text(file), newline=None).readlines()
    start, delimiter, header = _find_header(file, lines)
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise UserError(f"{file} has two '{column}' columns. Keep one.")

    rows: dict[str, tuple[int, Row]] = {}
    # Without `strict`, a stray quote would swallow the rest of the file.
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 2  # Where the next row begins.
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and _header_of(cells) != header:
                row = _parse_row(cells, header, f"{file}, line {line}")
                if row.path in rows:
                    raise UserError(f"{file} lists {row.path} on lines {rows[row.path][0]} and {line}. Keep one.")
                rows[row.path] = line, row
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"{file}, line {line}: {error}. Check its quotes.") from error
    return [row for _, row in rows.values()]


def read_class_list(file: Location) -> list[str]:
    """One class name a line."""
    names = [name for line in _read_text(file).splitlines() if (name := clean_name(line))]
    if not names:
        raise UserError(f"{file} names no class. Write one class name a line.")
    return list(dict.fromkeys(names))


def _read_text(file: Location) -> str:
    if not file.is_file():
        raise UserError(f"There is no file {file}. Check the path.")
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error


def _header_of(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _find_header(file: Location, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in _DELIMITERS:
            header = _header_of(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)))
            if "path" in header:
                return number, delimiter, header
    raise UserError(f"{file} has no header with a 'path' column. Start it with the line: path,label")


def _parse_row(cells: list[str], header: list[str], where: str) -> Row:
    if any("\n" in cell.strip() for name, cell in zip(header, cells, strict=False) if name in _COLUMNS):
        raise UserError(f"{where}: a value runs over several lines. Close its quotes, or join the lines.")
    if any(cell.strip() for cell in cells[len(header) :]):
        raise UserError(f"{where} has more values than the header. Quote a value that holds the separator.")
    named = dict(zip(header, cells, strict=False))
    path = named.get("path", "").strip().replace("\\", "/").removeprefix("./")
    if not path:
        raise UserError(f"{where} has no path. Fill it in or remove the row.")
    return Row(path, clean_name(named.get("label", "")) or None, clean_name(named.get("group", "")) or None)
