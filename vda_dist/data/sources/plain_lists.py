"""Lists with no header: a video and its label a line, in the field's own forms. docs/data.md shows each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import read_lines, unescape_formula
from vda_dist.data.sources.entries import VIDEO_SUFFIXES
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tables import clean_name, clean_path

_ENDING = "|".join(map(re.escape, sorted(VIDEO_SUFFIXES)))
_LABEL = r"""(?P<mark>"?)(?P<label>(?<=")[^"]+|[^,;|\t"]+)(?P=mark)"""
_TABBED = re.compile(rf"\d+\t(?P<label>\d+)\t(?P<path>.+(?:{_ENDING}))", re.IGNORECASE)
_FILE = re.compile(rf'(?P<quote>"?)(?P<path>.+(?:{_ENDING}))(?P=quote)(?:(?P<gap>[\s,;|]+){_LABEL})?', re.IGNORECASE)
_OTHER_FILE = re.compile(
    rf'(?P<quote>"?)(?P<path>[^,;|\t]+?\.(?=\d*[a-z])[a-z\d]{{2,5}})(?P=quote)(?:(?P<gap>[\s,;|]+){_LABEL})?', re.I
)
_FRAMES = re.compile(r"(?P<path>\S.*?)\s+\d+\s+(?P<label>\d+)")  # With its number of frames
_PAIRS = [  # As Jester and Something-Something write them. A label may hold the other separators.
    re.compile(
        rf'(?P<quote>"?)(?P<path>(?<=")[^"]+|[^{gap}\t"]+)(?P=quote)(?P<gap> *[{gap}] *)'
        rf'(?P<mark>"?)(?P<label>(?<=")[^"]+|[^{gap}\t"]+)(?P=mark)'
    )
    for gap in ";\t|,"
]
_NUMBERED = re.compile(r"(?P<path>\S.*?)\s+(?P<label>\d+)")
_BARE = re.compile(r"(?P<path>\S.*?)(?:\s+(?P<label>\d+))?")
_ALONE = re.compile(r'"?(?P<path>[^,;|\t"]+)"?(?P<label>)')
# Each form, and what else a line of such a list may be.
_FORMS = (
    (_TABBED, None),
    (_FILE, _OTHER_FILE),
    (_FRAMES, None),
    *((pair, _ALONE) for pair in _PAIRS),
    (_NUMBERED, _BARE),
    (_OTHER_FILE, _FILE),
    (_BARE, None),
)
_MAX_LINE = 5000
_LIKE_A_ROW = re.compile(r"\w\.[a-z]\w{1,3}([\s,;|\"]|$)|^\d*[,;|\t]", re.IGNORECASE)
_RUNS_ON = re.compile(rf"(?:{_ENDING})[\s,;|]|\t", re.IGNORECASE)
_NUMBERS = re.compile(r"(.* )?-?[\d.:]+ -?[\d.:]+( .*)?|.* (-\d+|\d+\.\d+|\d+:[\d:.]+)")
_UCF = re.compile(r"(?:^|/)(v_(\w+)_g\d\d)_c\d\d(?:\.\w+)?$")
HMDB_SPLIT = re.compile(r"(.+)_test_split([123])\.txt")
_HMDB_PARTS = {"train": "1", "test": "2"}


def plain_rows(file: Location, lines: list[str]) -> Iterator[Row]:
    """One form for all lines. Above the first that has it, there may be a title."""
    texts = {number: text for number, line in enumerate(lines, start=1) if (text := line.strip().rstrip(",;| \t"))}
    if too_long := [number for number, text in texts.items() if len(text) > _MAX_LINE]:
        raise _unreadable(file, too_long[0], texts)
    matches = _matches(texts)
    first = next((number for number, match in matches.items() if match), 0)
    for number, match in matches.items():
        if (not match or _is_unclear(match)) and (number >= first or _LIKE_A_ROW.search(texts[number])):
            raise _unreadable(file, number, texts)
    read = {number: match for number, match in matches.items() if match}
    loose = {n: clean_name(each["label"]) for n, each in read.items() if _is_parted_by_spaces(each)}
    if stray := _with_a_stray_number(loose):
        raise _unreadable(file, stray, texts)
    for number, match in read.items():
        path = clean_path(unescape_formula(match["path"].strip()))
        label, ucf = clean_name(unescape_formula(match["label"] or "")) or None, _UCF.search(path)
        if ucf and re.fullmatch(r"(train|test)list\d\d\.txt", file.name):  # Its test lists have no labels.
            label = path.rpartition("/")[0].rpartition("/")[2] or ucf[2]
        yield Row(path, label, ucf[1] if ucf else None, line=number)


def _matches(texts: Mapping[int, str]) -> dict[int, re.Match[str] | None]:
    tried = (({number: form.fullmatch(text) for number, text in texts.items()}, other) for form, other in _FORMS)
    matches, other = next(each for each in tried if 2 * sum(map(bool, each[0].values())) >= len(texts))
    first = next((number for number, match in matches.items() if match), 0)
    for number, text in texts.items():
        may_be_a_title = other is not _BARE and number < first and (" " in text or text.startswith(("sep=", "#")))
        if other and not matches[number] and (not may_be_a_title or _LIKE_A_ROW.search(text.split()[0])):
            matches[number] = other.fullmatch(text)
    return matches


def _is_unclear(match: re.Match[str]) -> bool:
    """Whether a line has more columns than its form, so that some would become part of its path or its label."""
    path, parts = match["path"], match.groupdict()
    if match.re in _PAIRS and (
        re.search(f"(?:{_ENDING})[\\s,;|]", path, re.I) or re.search(r"[,;|] *\d", match["label"])
    ):
        return True
    if match.re in (_FRAMES, _NUMBERED, _BARE):
        has_more = "," in path or path.count(";") > 1 if match.re is not _FRAMES else False
        return has_more or bool(_RUNS_ON.search(path))
    return not parts.get("mark") and bool(_NUMBERS.fullmatch(clean_name(match["label"] or "")) and _has_two(match))


def _has_two(match: re.Match[str]) -> bool:
    """After a comma, one number is part of the label, as in "level 1.5"."""
    return _is_parted_by_spaces(match) or bool(re.search(r"(^|\s)-?[\d.:]+\s+-?[\d.:]+(\s|$)", match["label"]))


def _is_parted_by_spaces(match: re.Match[str]) -> bool:
    parts = match.groupdict()
    return bool(parts["label"] and parts.get("gap") and not parts["gap"].strip(" ") and not parts["mark"])


def _with_a_stray_number(labels: Mapping[int, str]) -> int | None:
    """A line whose label begins or ends with a number that looks like a column of its own, as in "Fall 150".

    Labels such as "class 1" and "class 2", which count up or come again and again, are left alone.
    """
    numbers: dict[str, Counter[int]] = defaultdict(Counter)
    lines: dict[str, int] = {}
    for line, label in labels.items():
        if match := re.fullmatch(r"(\D+) (\d{1,12})|(\d{1,12}) (\D+)", label):
            numbers[name := match[1] or match[4]][int(match[2] or match[3])] += 1
            lines.setdefault(name, line)
    is_everywhere = len(numbers) > 1 and sum(own.total() for own in numbers.values()) == len(labels)
    for name, own in numbers.items():
        counts_up = len(own) > 1 and max(own) <= len(own)
        if not counts_up and (is_everywhere or (len(own) > 1 and 2 * len(own) > own.total())):
            return lines[name]
    return None


def _unreadable(file: Location, number: int, texts: Mapping[int, str]) -> UserError:
    return UserError(
        f"{file}, line {number}: cannot read '{texts[number][:100]}'. Write a path and one label a line, with quotes "
        "around a label that has numbers in it. Or save it as CSV, with a header such as: path,label,start,end"
    )


def hmdb_rows(place: Location, split: str | None) -> Iterator[Row]:
    folder, names = (place, place.names()) if place.is_folder() else (place.parent, [place.name])
    if not (files := [match for name in names if (match := HMDB_SPLIT.fullmatch(name))]):
        raise UserError(f"{place} is a folder, and not that of HMDB51's splits. Give a list's file.")
    if not (wanted := re.fullmatch(r"(train|test)([123]?)", split or "")):
        raise UserError(
            f"{place} has both parts of HMDB51's splits. Choose the split: train or test, or train2 and so on."
        )
    for file in files:
        if file[2] != (wanted[2] or "1") and folder == place:
            continue
        for number, line in enumerate(read_lines(folder / file[0]), start=1):
            if not (match := re.fullmatch(r"(.+?)\s+([012])|", line.strip())):
                raise UserError(f"{folder / file[0]}, line {number}: write a file's name and then 0, 1 or 2.")
            if match[2] == _HMDB_PARTS[wanted[1]]:
                group = match[1].rpartition(f"_{file[1]}_")[0] or None
                yield Row(f"{file[1]}/{match[1]}", file[1], group, line=number)
