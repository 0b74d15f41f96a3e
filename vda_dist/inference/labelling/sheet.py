"""The cells of a list of labels. Whatever a user has added or changed in a spreadsheet is written back as it is."""

import codecs
import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import escape_formula, read_lines, unescape_formula
from vda_dist.data.sources.tables import JsonTable, Table, clean_name, clean_path
from vda_dist.data.sources.video_lists import FOLDER_COLUMN, span_of
from vda_dist.video.entries import Span

CHOSEN_COLUMN = "chosen_for"  # It marks a list whose videos were chosen to tell a search's trials apart.
_COLUMNS = ("path", "label", "start", "end", "guess", "skipped", FOLDER_COLUMN)


@dataclass(frozen=True)
class SheetRow:
    """One row of a list. `line` is where it begins in the file. `folder` is None if the list names none."""

    line: int
    folder: Location | None
    path: str
    span: Span | None
    label: str
    guess: str
    skipped: bool


class Sheet:
    """A list of labels in memory. An absent or empty file gives no rows, and nothing is written until `save`."""

    def __init__(self, file: Location) -> None:
        self._file = file
        lines = read_lines(file) if file.is_file() else []
        if not "".join(lines).strip():
            lines = ["path,label\n"]
        table = Table.find(file, lines, lambda names: {"path", "label"} <= names)
        # In a file of predictions or events, the label column holds the model's guesses, which would pass for answers.
        holds_guesses = table and "confidence" in table.header and FOLDER_COLUMN not in table.header
        if not table or holds_guesses or isinstance(table, JsonTable):
            raise UserError(f"--output: {file} exists and is not a list of labels. Choose another name.")
        self._columns = list(table.header)
        self._delimiter = table.delimiter
        self._title = lines[: table.first_line - 2]  # The lines above the header
        self._has_bom = file.is_file() and file.read().startswith(codecs.BOM_UTF8)
        records = list(table.rows(_COLUMNS, required=["path"]))
        uses_commas = any("," in cells["start"] + cells["end"] for _, cells in records)
        self._decimal_mark = "," if uses_commas else "."
        self.rows = _parse_rows(table, records)
        self.is_changed = False

        self._header_line = table.first_line - 1
        self._cells: dict[int, list[str]] = {}  # The cells of the header and of each row, by the line where it begins
        self._next_line = self._header_line
        reader = csv.reader(lines[self._header_line - 1 :], delimiter=table.delimiter, skipinitialspace=True)
        for cells in reader:
            self._cells[self._next_line] = cells
            self._next_line = self._header_line + reader.line_num

    def set(self, line: int, values: Mapping[str, str]) -> None:
        """Set cells of the row that begins at `line`. A column that the sheet lacks is added after the others."""
        cells = self._cells[line]
        for column, value in values.items():
            self._add_column(column)
            cells += [""] * (len(self._columns) - len(cells))
            index = self._columns.index(column)
            cell = _path_cell(value) if column == "path" else escape_formula(value, "'")
            self.is_changed |= cells[index] != cell
            cells[index] = cell

    def append(self, values: Mapping[str, str]) -> None:
        line = self._next_line
        self._next_line += 1
        self._cells[line] = []
        self.set(line, values)

    def remove(self, line: int) -> None:
        del self._cells[line]
        self.is_changed = True

    def add_usual_columns(self) -> None:
        """Add those columns of a list of segments that the sheet lacks."""
        for column in _COLUMNS:
            self._add_column(column)

    def _add_column(self, column: str) -> None:
        if column not in self._columns:
            self._columns.append(column)
            self._cells[self._header_line].append(column)
            self.is_changed = True

    def times(self, span: Span) -> dict[str, str]:
        """Return the start and end cells of `span`, with the decimal mark of the sheet's other times."""
        return {name: f"{getattr(span, name):.2f}".replace(".", self._decimal_mark) for name in ("start", "end")}

    def save(self) -> None:
        text = io.StringIO()
        text.writelines(line.replace("\n", "\r\n") for line in self._title)
        padded = (cells + [""] * (len(self._columns) - len(cells)) for cells in self._cells.values())
        csv.writer(text, delimiter=self._delimiter).writerows(padded)
        self._file.write(text.getvalue().encode("utf-8-sig" if self._has_bom else "utf-8"))


def lists_chosen_videos(location: Location) -> bool:
    """Return whether `location` is a list to which `vda label --choose` has added videos."""
    if not location.name.lower().endswith(".csv") or location.is_folder():
        return False
    return Table.find(location, read_lines(location), lambda names: CHOSEN_COLUMN in names) is not None


def can_be_listed(path: str) -> bool:
    """Return whether a path is read back unchanged from a list.

    The reader takes a backslash for a slash, and ends a row at a line break.
    """
    read_back = clean_path(unescape_formula(_path_cell(path).strip()))
    return read_back == path and "\n" not in path and "\r" not in path


def _path_cell(path: str) -> str:
    """Return a path's cell as `vda predict` writes it. A leading "./" also protects a space or an apostrophe."""
    return escape_formula(f"./{path}" if path.startswith((" ", "'")) else path, "./")


def _parse_rows(table: Table, records: list[tuple[int, dict[str, str]]]) -> list[SheetRow]:
    """Parse the cells of each row. A row that names no folder gets the first folder that the list names."""
    first = next((cells[FOLDER_COLUMN] for _, cells in records if cells[FOLDER_COLUMN]), "")
    return [
        SheetRow(
            line=line,
            folder=Location.parse(cells[FOLDER_COLUMN] or first, table.file.parent) if first else None,
            path=clean_path(cells["path"]),
            span=span_of(cells["start"], cells["end"], table.where(line)) if cells["start"] or cells["end"] else None,
            label=clean_name(cells["label"]),
            guess=clean_name(cells["guess"]),
            skipped=bool(cells["skipped"]) and not cells["label"],
        )
        for line, cells in records
    ]
