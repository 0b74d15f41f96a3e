"""Reading a list of videos, in any of the forms that docs/data.md shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import read_lines
from vda_dist.data.sources.class_files import read_class_file
from vda_dist.data.sources.columns import Columns, find_header
from vda_dist.data.sources.hmdb_splits import HMDB_SPLIT, hmdb_rows
from vda_dist.data.sources.numbering import check_numbering
from vda_dist.data.sources.numerals import Numerals
from vda_dist.data.sources.plain_lists import plain_rows
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tables import Table, clean_name, clean_path, parse_json
from vda_dist.data.sources.time_columns import TimeColumns, refuse_unread_times
from vda_dist.video.entries import Span

FOLDER_COLUMN = "videos_folder"  # In the lists of `vda label`, it names the folder that a row's path starts from.


@dataclass(frozen=True)
class VideoList:
    """The rows of a list, which may name a video twice.

    If the list is a table without labels, `no_labels` is a sentence that names its columns.
    """

    rows: list[Row]
    no_labels: str | None = None

    @staticmethod
    def read(place: Location, split: str | None = None, split_if_any: bool = False) -> "VideoList":
        """Read the rows of `split` from a file, or from HMDB51's folder of splits.

        With `split_if_any`, a list that has no splits is read whole, and not refused.
        """
        if place.is_folder() or HMDB_SPLIT.fullmatch(place.name):
            return VideoList(list(hmdb_rows(place, split)))
        lines = read_lines(place)
        table = find_header(place, lines)
        columns = Columns.of(table) if table and table.titles else None
        if split and not (columns and columns.split):
            if not split_if_any:
                raise UserError(f"{place} has no 'split' column to find '{split}' in. Give no split.")
            split = None
        if not table:
            return VideoList(_with_class_index(list(plain_rows(place, lines)), place))
        if not columns:
            return VideoList([])
        rows = _with_class_index(list(_table_rows(table, columns, split)), place)
        no_labels = f"{place} has no label column. Its columns are: {table.shown}."
        return VideoList(rows, None if columns.label else no_labels)


def _table_rows(table: Table, columns: Columns, split: str | None) -> Iterator[Row]:
    """Yield a row for each label of each line in `split`. A table with several splits needs one to be chosen."""
    time_names = [columns.times.start.name, columns.times.end.name] if columns.times else []
    wanted = [columns.path, *filter(None, (columns.label, columns.group, columns.split)), *time_names, *columns.names]
    if FOLDER_COLUMN in table.header:
        wanted.append(FOLDER_COLUMN)
    all_times = (cells[name] for _, cells in table.rows(time_names, ()) for name in time_names)
    numerals = Numerals(all_times, table.delimiter)
    read_path = table.name_reader(columns.path)
    read_label = table.name_reader(columns.label)
    is_kinetics = re.fullmatch("youtube.?id", columns.path)

    splits = set()
    videos = set()
    count = 0
    for line, cells in table.rows(wanted, required=[columns.path]):
        row_split = cells[columns.split].lower() if columns.split else ""
        splits.add(row_split)
        if split and row_split != split.lower():
            continue
        path = clean_path(read_path(cells[columns.path]))
        span = _span(cells, columns.times, numerals, table.where(line)) if columns.times else None
        group = clean_name(cells[columns.group]) if columns.group else ""
        if span and not group:  # The segments of one recording resemble each other.
            group = path
        names = tuple(cells[name] for name in columns.names)
        folder = cells.get(FOLDER_COLUMN) or None
        videos.add((folder, path))
        count += 1
        labels = _labels(read_label(cells[columns.label]), columns.label, table, line) if columns.label else [None]
        for label in labels:
            if span and is_kinetics:  # Its files are usually the segments already, and are named after their times.
                cut_name = f"{path}_{int(span.start):06d}_{int(span.end):06d}"
                yield Row(cut_name, label, group, replace(span, perhaps_cut=True), path, line=line, names=names)
            else:
                yield Row(path, label, group or None, span, None, folder, line, names)

    if (split and split.lower() not in splits) or (not split and len(splits) > 1):
        raise UserError(f"{table.file} has the splits {', '.join(map(repr, sorted(splits)))}. Choose one as the split.")
    if not columns.times and len(videos) < count:
        refuse_unread_times(table, columns.path, columns.label)


def _labels(cell: str, column: str, table: Table, line: int) -> list[str | None]:
    """Return a cell's label or, where a tool has written a list such as ["walk"], each of them."""
    if re.fullmatch(r"""\[ *(('[^'"]*'[, ]*)++|\d[\d, ]*|".*)?\]""", cell, re.DOTALL):
        values = parse_json(table.file, cell if '"' in cell else cell.replace("'", '"'), line)
        if isinstance(values, list) and all(isinstance(value, str | int) for value in values):
            return [clean_name(str(value)) or None for value in values] or [None]
    is_nested = re.match(r"""\[*\s*\{\s*["']|\[["\[]""", cell)
    is_several = column in ("labels", "classes") and re.search("[,;|]", cell)
    if is_nested or is_several:
        raise UserError(f"{table.where(line)}: '{cell[:100]}' is not one label. Write one class's name in each row.")
    return [clean_name(cell) or None]


def _span(cells: dict[str, str], times: TimeColumns, numerals: Numerals, where: str) -> Span | None:
    """Return a row's segment, or None if its times are empty and so it is a whole video."""
    start_text = cells[times.start.name]
    end_text = cells[times.end.name]
    if not start_text and (not end_text or times.end_is_duration):
        return None
    if not (start_text and end_text):
        raise UserError(f"{where} has only one of its two times. Give both for a segment, or neither.")
    start = numerals.seconds(start_text, where) / (1 if ":" in start_text else times.start.per_second)
    end = numerals.seconds(end_text, where) / (1 if ":" in end_text else times.end.per_second)
    return _checked_span(start, start + end if times.end_is_duration else end, where)


def span_of(start: str, end: str, where: str) -> Span:
    """Return the segment between two times that vda_dist wrote. A spreadsheet may have given them decimal commas."""
    numerals = Numerals((start, end), ";")
    return _checked_span(numerals.seconds(start, where), numerals.seconds(end, where), where)


def _checked_span(start: float, end: float, where: str) -> Span:
    if start >= end:
        raise UserError(f"{where}: the segment ends at {end:g} seconds, which is not after its start at {start:g}.")
    return Span(start, end)


def _with_class_index(rows: list[Row], file: Location) -> list[Row]:
    """Replace numbered labels by their names, if a `classInd` file lies beside the list, as for UCF101 and TA3N."""
    numbered = [row for row in rows if row.label and row.label.isdecimal()]
    if not numbered:
        return rows
    found = [name for name in file.parent.names() if re.fullmatch(r"classInd.*\.txt", name)]
    if len(found) != 1:
        return rows
    index = file.parent / found[0]
    lines = read_lines(index)
    pairs = read_class_file(index, lines).pairs if lines else []
    names = {label: name for label, name in pairs if label != name}
    if not names:
        return rows
    for row in numbered:
        if row.label not in names:
            raise UserError(f"{file}, line {row.line}: the classInd file beside it has no class {row.label}.")
    check_numbering(numbered, names, file, index.name)
    return [replace(row, label=names.get(row.label, row.label)) if row.label else row for row in rows]
