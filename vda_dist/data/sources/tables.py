"""Reading text tables as spreadsheets, annotation tools and people save them."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from urllib.parse import unquote

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import read_lines, unescape_formula
from vda_dist.data.sources.entries import suffix

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # Rows of titles and notes may come first.
_HEAD_ROWS = 40
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")  # They come along with pasted text.
_TOTAL = re.compile(r" *(grand |sub)?totals?:? *", re.IGNORECASE)
_WHOLE = re.compile(r"(\d+)(\.0+)?")


def clean_name(text: str) -> str:
    """One spelling of a class or group name, however a file system or an editor composed its accents."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).replace("\0", " ").split())


def loosely(name: str) -> str:
    """A spelling that is the same for all names that a reader would take for one."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def clean_path(text: str) -> str:
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return text.replace("\\", "/").removeprefix("./")


def split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


@dataclass(frozen=True)
class Table:
    """A file's `lines`, whose rows begin at `first_line`. `titles` are the header's cells as they are written."""

    file: Location
    titles: list[str]
    delimiter: str
    lines: list[str]
    first_line: int

    @staticmethod
    def find(file: Location, lines: list[str], is_header: Callable[[set[str]], object]) -> "Table | None":
        """The table under the possible header that has the most names. That passes over a title, which has one."""
        return Table.choose(file, lines, lambda table: is_header(set(table.header)))

    @staticmethod
    def choose(file: Location, lines: list[str], fits: Callable[["Table"], object]) -> "Table | None":
        """As `find`, for a test that also looks at the rows."""
        if is_json(file, lines):
            return table if fits(table := JsonTable.of(file, lines)) else None
        found = (
            Table(file, split_line(line, delimiter), delimiter, lines, number + 1)
            for number, line in enumerate(lines[:_HEADER_WITHIN], start=1)
            for delimiter in DELIMITERS
        )
        return max(filter(fits, found), key=lambda table: len(set(table.header) - {""}), default=None)

    @cached_property
    def header(self) -> list[str]:
        """The titles in lower case, with underscores for spaces."""
        return _header_of(self.titles)

    @property
    def shown(self) -> str:
        """The titles, for a message."""
        return ", ".join(title for title in self.titles[:30] if title)

    def where(self, line: int) -> str:
        return f"{self.file}, line {line}"

    def head(self) -> list[list[str]]:
        """The cells of the first rows, which show what the columns hold."""
        lines = self.lines[self.first_line - 1 : self.first_line + _HEAD_ROWS]
        rows = (split_line(line, self.delimiter) for line in lines)
        return [cells for cells in rows if any(cells) and _header_of(cells) != self.header and not _is_total(cells)]

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and all the cells of each row, apart from a repeated header and a spreadsheet's totals."""
        # Without `strict`, a stray quote would swallow the rest of the file.
        reader = csv.reader(
            self.lines[self.first_line - 1 :], delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        line, first = self.first_line, self.header[:1]  # `line` is where the next row begins.
        try:
            for cells in reader:
                is_header = _header_of(cells[:1]) == first and _header_of(cells) == self.header
                if "".join(cells).strip() and not is_header and not _is_total(cells):
                    yield line, cells
                line = self.first_line + reader.line_num
        except csv.Error as error:
            raise UserError(f"{self.where(line)}: {error}. Check its quotes.") from error

    def rows(self, columns: Sequence[str], required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """The line number and the `columns` of each row. Other columns are ignored."""
        for column in columns:
            if self.header.count(column) > 1:
                raise UserError(f"{self.file} has two '{column}' columns. Keep one.")
            if column in required and column not in self.header:
                raise UserError(
                    f"{self.file} has no '{column}' column among {self.shown}. "
                    f"Its header should be: {','.join(columns)}"
                )
        for line, cells in self.cells():
            yield line, _named_cells(cells, self.header, columns, required, self.where(line))

    def name_reader(self, column: str) -> Callable[[str], str]:
        """What a cell of a column of names or ids means. If all are whole numbers, 101.0 is how pandas writes 101."""

        @cache
        def are_whole() -> bool:
            return all(_WHOLE.fullmatch(cells[column] or "0") for _, cells in self.rows([column], ()))

        return lambda cell: match[1] if "." in cell and (match := _WHOLE.fullmatch(cell)) and are_whole() else cell


@dataclass(frozen=True)
class JsonTable(Table):
    """JSON Lines, or a JSON array of objects. Keys are the columns, and a value that is not text is kept as JSON."""

    records: list[tuple[int, dict[str, object]]]
    unit: str

    @staticmethod
    def of(file: Location, lines: list[str]) -> "JsonTable":
        filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
        if filled and filled[0][1].lstrip().startswith("{") and filled[0][1].rstrip().endswith("}"):
            records, unit = [(number, parse_json(file, line, number)) for number, line in filled], "line"
        else:
            whole = parse_json(file, "".join(lines)) if filled else []
            records, unit = list(enumerate(whole if isinstance(whole, list) else [None], start=1)), "item"
        objects = [(number, record) for number, record in records if isinstance(record, dict)]
        if len(objects) < len(records):
            raise UserError(
                f'{file} is JSON, but not a series of objects such as {{"path": "a.mp4", "label": "walk"}}. '
                "Write one such object a line, or save it as CSV."
            )
        titles = list(dict.fromkeys(key for _, record in objects for key in record))
        if len(titles) > 1000:
            raise UserError(f"{file} has {len(titles)} different keys. Write one object a video, each with a path.")
        return JsonTable(file, titles, "", [], 1, objects, unit)

    def where(self, line: int) -> str:
        return f"{self.file}, {self.unit} {line}"

    def head(self) -> list[list[str]]:
        return [self._cells(record) for _, record in self.records[:_HEAD_ROWS]]

    def cells(self) -> Iterator[tuple[int, list[str]]]:
        return ((number, self._cells(record)) for number, record in self.records)

    def _cells(self, record: dict[str, object]) -> list[str]:
        values = (record.get(title) for title in self.titles)
        return ["" if each is None else each if isinstance(each, str) else json.dumps(each) for each in values]


def is_json(file: Location, lines: list[str]) -> bool:
    start = "".join(lines[:_HEADER_WITHIN])[:1000]
    return suffix(file.name) in JSON_SUFFIXES or bool(re.match(r'\s*(\[\s*)?\{\s*"', start))


def parse_json(file: Location, text: str, first_line: int = 1) -> object:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # Python writes an empty cell as NaN.
    except (ValueError, RecursionError) as error:
        line = first_line + min(getattr(error, "lineno", 1) - 1, text.rstrip().count("\n"))
        raise UserError(
            f"{file}, line {line} is not valid JSON ({getattr(error, 'msg', error)}). Correct it."
        ) from error


def find_table(file: Location, columns: Sequence[str]) -> Table:
    """The table below a header that names the first of the `columns`."""
    lines = read_lines(file)
    if not (table := Table.find(file, lines, lambda names: columns[0] in names)):
        first = next((line.strip()[:100] for line in lines if line.strip()), "")
        raise UserError(
            f"{file} has no header with a '{columns[0]}' column, and begins with '{first}'. "
            f"Start it with the line: {','.join(columns)}"
        )
    return table


def _is_total(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(cells[0])) and not any(letter.isalpha() for letter in "".join(cells[1:]))


def _header_of(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _named_cells(
    cells: list[str], header: list[str], columns: Sequence[str], required: Sequence[str], where: str
) -> dict[str, str]:
    by_name = dict(zip(header, cells, strict=False))
    named = {column: by_name.get(column, "").strip() for column in columns}
    named |= {column: unescape_formula(cell) for column, cell in named.items() if "'" in cell}
    if any("\n" in cell for cell in named.values()):
        raise UserError(f"{where}: a value runs over several lines. Close its quotes, or join the lines.")
    if any(cell.strip() for cell in cells[len(header) :]):
        raise UserError(f"{where} has more values than the header. Quote a value that holds the separator.")
    for column in required:
        if not named[column]:
            raise UserError(f"{where} has no {column}. Fill it in or remove the row.")
    return named
