"""Reading a file of classes: names, numbered names, or a table that maps labels to classes."""

import json
import re
from dataclasses import dataclass, field

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import unescape_formula
from vda_dist.data.sources.tables import DELIMITERS, Table, clean_name, is_json, parse_json, split_line

_KIND = "(class|label|category|action|activity|verb)"
_NAME_TITLE = re.compile(rf"{_KIND}?[-_ ]?(names?|key)|{_KIND}|classes|labels|categories|actions|activities", re.I)
_ID_TITLE = re.compile(rf"{_KIND}?[-_ ]?(id|idx|index|number|num|no\.?|nr\.?|code)|#", re.IGNORECASE)
_DESCRIBED = ("class", "label", "name")
_NUMBER_FIRST = re.compile(r"""["']?(?P<id>\d+)["']?(?:\s*[,;|:=]\s*|[.)]?\s+)(?P<name>.+)""")
_NUMBER_LAST = re.compile(r"""(?P<name>.+?)(?P<gap>\s*[,;|:=\t]\s*|\s+)["']?(?P<id>\d+)["']?""")


@dataclass(frozen=True)
class ClassFile:
    """`pairs` are a label and its class, which are the same if the file has only names."""

    pairs: list[tuple[str, str]]
    descriptions: dict[str, str] = field(default_factory=dict)


def read_class_file(file: Location, lines: list[str]) -> ClassFile:
    if is_json(file, lines) and (pairs := _json_pairs(file, lines)) is not None:
        return ClassFile(pairs)
    if table := Table.find(file, lines, lambda names: names >= {"from", "to"}):
        return _from_table(table, "from", "to")
    if (table := Table.choose(file, lines, _columns)) and (columns := _columns(table)):
        return _from_table(table, *columns)
    if is_json(file, lines):
        raise UserError(f'{file} is JSON that names no classes. Write it as ["walk", "run"], or one name a line.')
    return ClassFile(_plain_pairs(file, lines))


def _columns(table: Table) -> tuple[str, str] | None:
    """The columns of the labels and of their classes, if this is the header of a class file."""
    header, rows = table.header, table.head()
    if not header or len(set(header) - {""}) + (header[0] == "") < 2 or any(name.isdecimal() for name in header):
        return None
    values = {name: [cells[at] for cells in rows if at < len(cells)] for at, name in enumerate(header)}
    numeric = [name for name, own in values.items() if own and all(map(str.isdecimal, own))]
    ids = [name for name in header if _ID_TITLE.fullmatch(name)]
    ids += [name for name in numeric if _NAME_TITLE.fullmatch(name) or _counts_up(values[name])]
    others = [name for name in header if name and name not in ids]
    names = sorted(filter(_NAME_TITLE.fullmatch, others), key=lambda name: not name.endswith(("name", "key")))
    if "description" in header and not (ids and names):
        return next(((name, name) for name in _DESCRIBED if name in header), None)
    if ids and (names or len(others) == 1):
        return ids[0], (names or others)[0]
    return (names[0], names[0]) if names and numeric else None


def _counts_up(numbers: list[str]) -> bool:
    return len(numbers) > 1 and any(numbers == [str(first + at) for at in range(len(numbers))] for first in (0, 1))


def _from_table(table: Table, label_column: str, class_column: str) -> ClassFile:
    read, required = ClassFile([]), (label_column, class_column)
    label_of, class_of = map(table.name_reader, required)
    for line, cells in table.rows((*required, "description"), required):
        label, name, text = (clean_name(cells[column]) for column in (*required, "description"))
        read.pairs.append((label_of(label), name := class_of(name)))
        if text and read.descriptions.setdefault(name, text) != text:
            raise UserError(f"{table.where(line)}: '{name}' has two descriptions. Keep one.")
    return read


def _plain_pairs(file: Location, lines: list[str]) -> list[tuple[str, str]]:
    texts = [text for line in lines if (text := line.strip().rstrip(",;\t ")) and not re.match(r"#\s|sep=.?$", text)]
    if texts and _is_header(texts[0]):
        texts = texts[1:]
    if pairs := _numbered(texts):
        return pairs
    for at in range(1, min(4, len(texts) - 1)):
        if (pairs := _numbered(texts[at:])) and _counts_up([label for label, _ in pairs]):
            is_set_apart = any(not line.strip(",;\t \n") for line in lines[: len(lines) - len(texts) + at])
            if is_set_apart or pairs[0][0] == "0" or len(pairs) > 3:  # What stands above them is a title.
                return pairs
    if 2 * sum(bool(re.match(r"\d+\s*[,;|\t]", text)) for text in texts) > len(texts):
        raise UserError(f"{file} has a number on most of its lines. Write a number and one name on each, and no more.")
    return [(name, name) for name in map(_name, texts)]


def _is_header(text: str) -> bool:
    """A genre may be called "action", but no class is called "class"."""
    titles = [_name(each) for each in re.split(rf"[{DELIMITERS}]", text.lstrip("# "))]
    if len(titles) == 1 and (_NAME_TITLE.fullmatch(titles[0].rstrip(":"))):
        return not re.fullmatch("action|activity|verb|key", titles[0], re.IGNORECASE)
    titles = titles if len(titles) > 1 else text.lstrip("# ").split()
    return len(titles) > 1 and all(_NAME_TITLE.fullmatch(each) or _ID_TITLE.fullmatch(each) for each in titles)


def _numbered(texts: list[str]) -> list[tuple[str, str]]:
    """The names by number, if every line is like `3 kick_ball`, `3,kick_ball` or `kick_ball,3`."""
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for text in texts if (match := form.fullmatch(text))]
        pairs = [(match["id"], _name(match["name"])) for match in matches]
        if len(matches) < len(texts):
            continue
        if form is _NUMBER_FIRST:
            return [] if all(_has_more_cells(match[0]) for match in matches) else pairs
        # In "level 1" and "level 2", the numbers are part of the names.
        are_distinct = len({name for _, name in pairs}) == len(pairs) and _counts_up(
            sorted((label for label, _ in pairs), key=lambda label: (len(label), label))
        )
        if are_distinct or all(match["gap"].strip(" ") for match in matches):
            return pairs
    return []


def _has_more_cells(text: str) -> bool:
    return any(re.match(rf"\d+ *[{each}]", text) and len(split_line(text, each)) > 2 for each in DELIMITERS)


def _name(text: str) -> str:
    quoted = re.fullmatch(r"""\s*(["'])(.+)\1\s*""", text)
    return clean_name(unescape_formula(quoted[2].replace('""', '"') if quoted else text))


def _json_pairs(file: Location, lines: list[str]) -> list[tuple[str, str]] | None:
    """The pairs of ["walk"], {"0": "walk"} or {"walk": 0}. None means a series of objects, which is a table."""
    if sum(line.startswith("{") for line in lines) > 1:
        return None
    value = parse_json(file, "".join(lines))
    if isinstance(value, list):
        return [(clean_name(name),) * 2 for name in value] if all(isinstance(name, str) for name in value) else None
    if not isinstance(value, dict) or not all(isinstance(each, str | int) for each in value.values()):
        return None
    pairs = [
        (clean_name(key), clean_name(each) if isinstance(each, str) else json.dumps(each))
        for key, each in value.items()
    ]
    is_reversed = all(name.isdecimal() and not label.isdecimal() for label, name in pairs)
    return [(name, label) for label, name in pairs] if is_reversed else pairs
