"""Reading from a file's path which camera made it, and when."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime

_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)"
_HOUR = r"(?P<hour>[01]\d|2[0-3])"
_MINUTE = r"(?P<minute>[0-5]\d)"
_SECOND = r"(?P<second>[0-5]\d)"
_DATE_AND_TIME = re.compile(
    rf"{_DATE}(?:[-_. T]{{0,3}}| at ){_HOUR}[-_.:h]?{_MINUTE}(?:[-_.:m]?{_SECOND}\d{{0,6}})?(?!\d)"
)
_UNIX_TIME = re.compile(r"(?<!\d)(?P<unix>1\d{9})(?:\d{3})?(?!\d)")
_TIME = re.compile(rf"(?<!\d){_HOUR}[-_.:h]{_MINUTE}[-_.:m]{_SECOND}(?!\d)")
_SIX_DIGITS = re.compile(rf"(?<!\d){_HOUR}{_MINUTE}{_SECOND}(?=\D*$)")
_MINUTE_AND_SECOND = re.compile(rf"^{_MINUTE}\.{_SECOND}$")  # Frigate writes YYYY-MM-DD/HH/CAMERA/MM.SS.mp4.
_MINUTE_ALONE = re.compile(rf"^{_MINUTE}$")
_DATED_FOLDER = re.compile(rf"{_DATE}(?:[-_/]?{_HOUR}(?=/))?(?!\d)")
_CHANNEL_WORD = r"(?i:(?<![a-z])(?:ch|chn|channel|cam|camera))"
_NUMBER = re.compile(rf"(?P<date>{_DATE}(?!\d))|(?P<channel>{_CHANNEL_WORD}(?P<gap>[-_ ])?)?(?P<digits>\d+)")
_SERIAL_NUMBER = re.compile(rf"(?P<channel>{_CHANNEL_WORD}[-_ ]?\d+)|\d{{3,}}")


@dataclass(frozen=True)
class FileName:
    """What a recorder's name for a file says.

    Attributes:
        camera: The path without its times and its counter. All files of one camera have the same.
        position: The file's place among those: the time at which it starts, in seconds, or else its counter.
        time_unit: The seconds to which that time is rounded, or None if the name has no time.
    """

    camera: tuple[str, ...]
    position: float
    time_unit: float | None


def parse_name(path: str) -> FileName:
    """Read a file's whole path, as its folders may hold the date and the hour."""
    folder, name = os.path.split(path)
    stem, ending = os.path.splitext(name)
    return _timed_name(f"{folder}/", stem, ending) or _counted_name(folder, stem, ending)


def _timed_name(folder: str, stem: str, ending: str) -> FileName | None:
    """Return the reading of a name that has a time, or None.

    Numbers before the time tell cameras apart. So do short ones after it, while long ones there count the files.
    """
    dated_folders = [_fields(match) for match in _DATED_FOLDER.finditer(folder)]
    folder_fields = dated_folders[-1] if dated_folders else {}
    patterns = [_DATE_AND_TIME, _UNIX_TIME, _TIME, _MINUTE_AND_SECOND]
    if folder_fields or not re.search(r"(?<!\d)00\d{4}\D*$", stem):  # Without a date, 000123 is a counter.
        patterns.append(_SIX_DIGITS)
    if "hour" in folder_fields:
        patterns.append(_MINUTE_ALONE)
    match = next(filter(None, (pattern.search(stem) for pattern in patterns)), None)
    if not match:
        return None
    fields = folder_fields | _fields(match)
    try:
        start = _time(fields)
    except ValueError:  # There is no such day.
        return None
    folders = _without_times(folder, start.hour)
    after = match.re.sub("", stem[match.end() :])  # Some recorders add the time at which the file ends.
    after = _SERIAL_NUMBER.sub(r"\g<channel>", after)
    time_unit = 1.0 if {"second", "unix"} & fields.keys() else 60.0
    return FileName(("timed", folders, stem[: match.start()], after, ending), start.timestamp(), time_unit)


def _without_times(folder: str, hour: int) -> str:
    """Return a folder's path without its last date, and without a folder below that which is named by the `hour`.

    Any other number stays, as it may be a camera's.
    """
    dates = list(re.finditer(rf"{_DATE}(?:[-_]?{_HOUR})?(?!\d)", folder))
    if not dates:
        return folder
    below = folder[dates[-1].end() :]
    return folder[: dates[-1].start()] + below.replace(f"/{hour:02}/", "/", 1)


def _fields(match: re.Match[str]) -> dict[str, int]:
    return {name: int(digits) for name, digits in match.groupdict().items() if digits}


def _time(fields: dict[str, int]) -> datetime:
    """Return the time that the fields give. Its zone does not matter, as only differences are used."""
    if "unix" in fields:
        return datetime.fromtimestamp(fields["unix"], UTC)
    return datetime.fromtimestamp(0, UTC).replace(**fields)  # type: ignore[arg-type]


def _counted_name(folder: str, stem: str, ending: str) -> FileName:
    """Return the reading of a name whose last number, other than a date or a channel, counts the files.

    In ch01 the number is a channel. In cam_01 it is one only if the name has another number.
    """
    numbers = [match for match in _NUMBER.finditer(stem) if match["digits"]]
    counters = [match for match in numbers if not match["channel"]] or [match for match in numbers if match["gap"]]
    if not counters:
        return FileName((folder, stem, ending), 0, None)
    start, end = counters[-1].span("digits")
    return FileName(("counted", folder, stem[:start], stem[end:], ending), int(stem[start:end]), None)
