"""Reading lists with no header, which have a video and its label on each line. docs/data.md shows their forms."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import unescape_formula
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tables import clean_name, clean_path
from vda_dist.video.entries import VIDEO_SUFFIXES

_ENDING = "|".join(map(re.escape, sorted(VIDEO_SUFFIXES)))
_LABEL = r"""(?P<mark>"?)(?P<label>(?<=")[^"]+|[^,;|\t"]+)(?P=mark)"""
# 0<tab>3<tab>kick_ball/a.avi
_TABBED = re.compile(rf"\d+\t(?P<label>\d+)\t(?P<path>.+(?:{_ENDING}))", re.IGNORECASE)
# a.mp4 walk
_FILE = re.compile(rf'(?P<quote>"?)(?P<path>.+(?:{_ENDING}))(?P=quote)(?:(?P<gap>[\s,;|]+){_LABEL})?', re.IGNORECASE)
# a.cam walk, with an ending that is not a usual video's
_OTHER_FILE = re.compile(
    rf'(?P<quote>"?)(?P<path>[^,;|\t]+?\.(?=\d*[a-z])[a-z\d]{{2,5}})(?P=quote)(?:(?P<gap>[\s,;|]+){_LABEL})?', re.I
)
# folder/a 150 3, with the number of frames before the label
_FRAMES = re.compile(r"(?P<path>\S.*?)\s+\d+\s+(?P<label>\d+)")
# 101;Wave Left, as Jester and Something-Something write it. A label may hold the other separators.
_PAIRS = [
    re.compile(
        rf'(?P<quote>"?)(?P<path>(?<=")[^"]+|[^{gap}\t"]+)(?P=quote)(?P<gap> *[{gap}] *)'
        rf'(?P<mark>"?)(?P<label>(?<=")[^"]+|[^{gap}\t"]+)(?P=mark)'
    )
    for gap in ";\t|,"
]
# folder/a 3
_NUMBERED = re.compile(r"(?P<path>\S.*?)\s+(?P<label>\d+)")
# folder/a, with or without a number
_BARE = re.compile(r"(?P<path>\S.*?)(?:\s+(?P<label>\d+))?")
# 101, which has no label, in a list of pairs
_ALONE = re.compile(r'"?(?P<path>[^,;|\t"]+)"?(?P<label>)')
# The forms are tried in this order. Each comes with the form that a few lines of such a list may have instead.
_FORMS = (
    (_TABBED, None),
    (_FILE, _OTHER_FILE),
    (_FRAMES, None),
    *((pair, _ALONE) for pair in _PAIRS),
    (_NUMBERED, _BARE),
    (_OTHER_FILE, _FILE),
    (_BARE, None),
)
_MAX_LINE_LENGTH = 5000
_LIKE_A_ROW = re.compile(r"\w\.[a-z]\w{1,3}([\s,;|\"]|$)|^\d*[,;|\t]", re.IGNORECASE)
_GOES_ON_AFTER_A_PATH = re.compile(rf"(?:{_ENDING})[\s,;|]|\t", re.IGNORECASE)
_LABEL_WITH_NUMBERS = re.compile(r"(.* )?-?[\d.:]+ -?[\d.:]+( .*)?|.* (-\d+|\d+\.\d+|\d+:[\d:.]+)")
_UCF_NAME = re.compile(r"(?:^|/)(?P<group>v_(?P<label>\w+)_g\d\d)_c\d\d(?:\.\w+)?$")


def plain_rows(file: Location, lines: list[str]) -> Iterator[Row]:
    """Yield the rows of a list whose lines all have one form. A title may stand above the first of them."""
    stripped = (line.strip().rstrip(",;| \t") for line in lines)
    texts = {number: text for number, text in enumerate(stripped, start=1) if text}
    for number, text in texts.items():
        if len(text) > _MAX_LINE_LENGTH:
            raise _unreadable(file, number, texts)

    matches = _match_lines(texts)
    first_row = _first_matched(matches)
    for number, match in matches.items():
        is_read = match and not _is_unclear(match)
        if not is_read and (number >= first_row or _LIKE_A_ROW.search(texts[number])):
            raise _unreadable(file, number, texts)
    rows = {number: match for number, match in matches.items() if match}
    after_spaces = {number: clean_name(match["label"]) for number, match in rows.items() if _is_parted_by_spaces(match)}
    if stray := _line_with_a_stray_number(after_spaces):
        raise _unreadable(file, stray, texts)

    is_ucf_list = re.fullmatch(r"(train|test)list\d\d\.txt", file.name)
    for number, match in rows.items():
        path = clean_path(unescape_formula(match["path"].strip()))
        label = clean_name(unescape_formula(match["label"] or "")) or None
        ucf_name = _UCF_NAME.search(path)
        if ucf_name and is_ucf_list:  # UCF101's test lists have no labels, so the folder or the name gives them.
            label = path.rpartition("/")[0].rpartition("/")[2] or ucf_name["label"]
        yield Row(path, label, ucf_name["group"] if ucf_name else None, line=number)


def _match_lines(texts: Mapping[int, str]) -> dict[int, re.Match[str] | None]:
    """Match each line against the first form that at least half of them have, or else against its alternative."""
    tried = (({number: form.fullmatch(text) for number, text in texts.items()}, other) for form, other in _FORMS)
    matches, alternative = next(pair for pair in tried if 2 * sum(map(bool, pair[0].values())) >= len(texts))
    first_row = _first_matched(matches)
    for number, text in texts.items():
        if matches[number] or not alternative:
            continue
        is_like_a_title = " " in text or text.startswith(("sep=", "#"))
        may_be_a_title = is_like_a_title and number < first_row and alternative is not _BARE
        if not may_be_a_title or _LIKE_A_ROW.search(text.split()[0]):
            matches[number] = alternative.fullmatch(text)
    return matches


def _first_matched(matches: Mapping[int, re.Match[str] | None]) -> int:
    return next((number for number, match in matches.items() if match), 0)


def _is_unclear(match: re.Match[str]) -> bool:
    """Return whether a line has more columns than its form, so that some would become part of its path or label."""
    path = match["path"]
    label = match["label"] or ""
    if match.re in _PAIRS:
        path_goes_on = re.search(rf"(?:{_ENDING})[\s,;|]", path, re.IGNORECASE)
        if path_goes_on or re.search(r"[,;|] *\d", label):
            return True
    if match.re in (_FRAMES, _NUMBERED, _BARE):
        has_more_cells = match.re is not _FRAMES and ("," in path or path.count(";") > 1)
        return has_more_cells or bool(_GOES_ON_AFTER_A_PATH.search(path))
    is_quoted = match.groupdict().get("mark")
    return not is_quoted and bool(_LABEL_WITH_NUMBERS.fullmatch(clean_name(label))) and _numbers_are_columns(match)


def _numbers_are_columns(match: re.Match[str]) -> bool:
    """Return whether a label's numbers could be columns. After a comma, one is part of the label: "level 1.5"."""
    return _is_parted_by_spaces(match) or bool(re.search(r"(^|\s)-?[\d.:]+\s+-?[\d.:]+(\s|$)", match["label"]))


def _is_parted_by_spaces(match: re.Match[str]) -> bool:
    """Return whether only spaces part a line's path from a label that has no quotes."""
    parts = match.groupdict()
    return bool(parts["label"] and parts.get("gap") and not parts["gap"].strip(" ") and not parts["mark"])


def _line_with_a_stray_number(labels: Mapping[int, str]) -> int | None:
    """Return a line whose label begins or ends with a number that looks like a column of its own, as in "Fall 150".

    Labels such as "class 1" and "class 2", which count up or come again and again, are left alone.
    """
    numbers: dict[str, Counter[int]] = defaultdict(Counter)
    lines: dict[str, int] = {}
    for line, label in labels.items():
        if match := re.fullmatch(r"(\D+) (\d{1,12})|(\d{1,12}) (\D+)", label):
            name = match[1] or match[4]
            numbers[name][int(match[2] or match[3])] += 1
            lines.setdefault(name, line)
    is_everywhere = len(numbers) > 1 and sum(counts.total() for counts in numbers.values()) == len(labels)
    for name, counts in numbers.items():
        counts_up = len(counts) > 1 and max(counts) <= len(counts)
        seldom_repeats = len(counts) > 1 and 2 * len(counts) > counts.total()
        if not counts_up and (is_everywhere or seldom_repeats):
            return lines[name]
    return None


def _unreadable(file: Location, number: int, texts: Mapping[int, str]) -> UserError:
    return UserError(
        f"{file}, line {number}: cannot read '{texts[number][:100]}'. Write a path and one label a line, with quotes "
        "around a label that has numbers in it. Or save it as CSV, with a header such as: path,label,start,end"
    )
