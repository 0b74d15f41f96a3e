"""Reading a file of classes: names, numbered names, or a table that maps labels to classes."""

import json
import re
from dataclasses import dataclass, field

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import unescape_formula
from vda_dist.data.sources.tables import DELIMITERS, Table, clean_name, is_json, parse_json, split_line

_CLASS_WORD = "(class|label|category|action|activity|verb)"
_NAME_TITLE = re.compile(
    rf"{_CLASS_WORD}?[-_ ]?(names?|key)|{_CLASS_WORD}|classes|labels|categories|actions|activities", re.IGNORECASE
)
_ID_TITLE = re.compile(rf"{_CLASS_WORD}?[-_ ]?(id|idx|index|number|num|no\.?|nr\.?|code)|#", re.IGNORECASE)
_TITLES_BESIDE_A_DESCRIPTION = ("class", "label", "name")
_COMMENT = re.compile(r"#\s|sep=.?$")  # Excel reads its delimiter from a first line such as `sep=;`.
_NUMBER_FIRST = re.compile(r"""["']?(?P<id>\d+)["']?(?:\s*[,;|:=]\s*|[.)]?\s+)(?P<name>.+)""")
_NUMBER_LAST = re.compile(r"""(?P<name>.+?)(?P<gap>\s*[,;|:=\t]\s*|\s+)["']?(?P<id>\d+)["']?""")


@dataclass(frozen=True)
class ClassFile:
    """What a class file holds. Each pair is a label and its class, which are the same if the file has only names."""

    pairs: list[tuple[str, str]]
    descriptions: dict[str, str] = field(default_factory=dict)


def read_class_file(file: Location, lines: list[str]) -> ClassFile:
    """Read a class file's `lines`, in any of the forms that docs/data.md shows."""
    json_pairs = _json_pairs(file, lines) if is_json(file, lines) else None
    if json_pairs is not None:
        return ClassFile(json_pairs)
    if table := Table.find(file, lines, lambda names: names >= {"from", "to"}):
        return _from_table(table, "from", "to")
    table = Table.choose(file, lines, _columns)
    columns = _columns(table) if table else None
    if table and columns:
        return _from_table(table, *columns)
    if is_json(file, lines):
        raise UserError(f'{file} is JSON that names no classes. Write it as ["walk", "run"], or one name a line.')
    return ClassFile(_plain_pairs(file, lines))


def _columns(table: Table) -> tuple[str, str] | None:
    """Return the columns of the labels and of their classes, or None if this is not the header of a class file."""
    header = table.header
    if not header or any(name.isdecimal() for name in header):
        return None
    has_unnamed_index = header[0] == ""  # pandas gives its index no title.
    if len(set(header) - {""}) + has_unnamed_index < 2:
        return None
    rows = table.head()
    values = {name: [cells[at] for cells in rows if at < len(cells)] for at, name in enumerate(header)}
    numeric = [name for name, cells in values.items() if cells and all(map(str.isdecimal, cells))]
    ids = [name for name in header if _ID_TITLE.fullmatch(name)]
    ids += [name for name in numeric if _NAME_TITLE.fullmatch(name) or _counts_up(values[name])]
    others = [name for name in header if name and name not in ids]
    names = sorted(filter(_NAME_TITLE.fullmatch, others), key=lambda name: not name.endswith(("name", "key")))
    if "description" in header and not (ids and names):
        return next(((name, name) for name in _TITLES_BESIDE_A_DESCRIPTION if name in header), None)
    if ids and (names or len(others) == 1):
        return ids[0], (names or others)[0]
    return (names[0], names[0]) if names and numeric else None


def _counts_up(numbers: list[str]) -> bool:
    """Return whether there are several numbers, and they count up from 0 or from 1."""
    return len(numbers) > 1 and any(numbers == [str(first + at) for at in range(len(numbers))] for first in (0, 1))


def _from_table(table: Table, label_column: str, class_column: str) -> ClassFile:
    content = ClassFile([])
    required = (label_column, class_column)
    read_label = table.name_reader(label_column)
    read_class = table.name_reader(class_column)
    for line, cells in table.rows((*required, "description"), required):
        name = read_class(clean_name(cells[class_column]))
        content.pairs.append((read_label(clean_name(cells[label_column])), name))
        description = clean_name(cells["description"])
        if description and content.descriptions.setdefault(name, description) != description:
            raise UserError(f"{table.where(line)}: '{name}' has two descriptions. Keep one.")
    return content


def _plain_pairs(file: Location, lines: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of a file that has a name a line, with or without a number."""
    stripped = (line.strip().rstrip(",;\t ") for line in lines)
    texts = [text for text in stripped if text and not _COMMENT.match(text)]
    if texts and _is_header(texts[0]):
        texts = texts[1:]
    if pairs := _numbered(texts) or _numbered_below_a_title(texts, lines):
        return pairs
    if 2 * sum(bool(re.match(r"\d+\s*[,;|\t]", text)) for text in texts) > len(texts):
        raise UserError(f"{file} has a number on most of its lines. Write a number and one name on each, and no more.")
    return [(name, name) for name in map(_name, texts)]


def _numbered_below_a_title(texts: list[str], lines: list[str]) -> list[tuple[str, str]]:
    """Return the numbered names below up to three lines of title, if it is clear that those lines are no classes."""
    for title_lines in range(1, min(4, len(texts) - 1)):
        pairs = _numbered(texts[title_lines:])
        if not _counts_up([label for label, _ in pairs]):
            continue
        above = lines[: len(lines) - len(texts) + title_lines]
        is_set_apart = any(not line.strip(",;\t \n") for line in above)
        if is_set_apart or pairs[0][0] == "0" or len(pairs) > 3:
            return pairs
    return []


def _is_header(text: str) -> bool:
    """Return whether a first line is a header. A class may be called "action", but none is called "class"."""
    text = text.lstrip("# ")
    titles = [_name(cell) for cell in re.split(rf"[{DELIMITERS}]", text)]
    if len(titles) == 1:
        if _NAME_TITLE.fullmatch(titles[0].rstrip(":")):
            return not re.fullmatch("action|activity|verb|key", titles[0], re.IGNORECASE)
        titles = text.split()
    return len(titles) > 1 and all(_NAME_TITLE.fullmatch(title) or _ID_TITLE.fullmatch(title) for title in titles)


def _numbered(texts: list[str]) -> list[tuple[str, str]]:
    """Return each number with its name, if every line is like `3 kick_ball`, `3,kick_ball` or `kick_ball,3`."""
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for match in map(form.fullmatch, texts) if match]
        if len(matches) < len(texts):
            continue
        pairs = [(match["id"], _name(match["name"])) for match in matches]
        if form is _NUMBER_FIRST:
            return [] if all(_has_more_cells(match[0]) for match in matches) else pairs
        # In "level 1" and "level 2", the numbers are part of the names.
        numbers = sorted((label for label, _ in pairs), key=lambda label: (len(label), label))
        are_distinct = len({name for _, name in pairs}) == len(pairs) and _counts_up(numbers)
        have_delimiters = all(match["gap"].strip(" ") for match in matches)
        if are_distinct or have_delimiters:
            return pairs
    return []


def _has_more_cells(text: str) -> bool:
    """Return whether a line that starts with a number has more cells than that number and a name."""
    return any(re.match(rf"\d+ *[{mark}]", text) and len(split_line(text, mark)) > 2 for mark in DELIMITERS)


def _name(text: str) -> str:
    """Return a class's name without its quotes."""
    quoted = re.fullmatch(r"""\s*(["'])(.+)\1\s*""", text)
    return clean_name(unescape_formula(quoted[2].replace('""', '"') if quoted else text))


def _json_pairs(file: Location, lines: list[str]) -> list[tuple[str, str]] | None:
    """Return the pairs of ["walk"], {"0": "walk"} or {"walk": 0}, or None for other JSON, which may be a table."""
    if sum(line.startswith("{") for line in lines) > 1:
        return None
    value = parse_json(file, "".join(lines))
    if isinstance(value, list):
        return [(clean_name(name),) * 2 for name in value] if all(isinstance(name, str) for name in value) else None
    if not isinstance(value, dict) or not all(isinstance(item, str | int) for item in value.values()):
        return None
    pairs = [
        (clean_name(key), clean_name(item) if isinstance(item, str) else json.dumps(item))
        for key, item in value.items()
    ]
    is_reversed = all(name.isdecimal() and not label.isdecimal() for label, name in pairs)
    return [(name, label) for label, name in pairs] if is_reversed else pairs
