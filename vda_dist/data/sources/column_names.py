"""The names that a column of a list of videos may have. docs/data.md shows the usual ones.

Names are compared in lower case, without spaces and punctuation.
"""

import re
from itertools import product


def plain(name: str) -> str:
    """Return a column's name in the form in which the tables below have it."""
    return re.sub(r"[\W_]", "", name.lower())


def _joined(*parts: tuple[str, ...]) -> tuple[str, ...]:
    """Return every name that has one word of each part, in that order."""
    return tuple("".join(words) for words in product(*parts))


# Of the usual names for one meaning, the first that a header has counts.
USUAL_PATHS = ("path", "videopath", "filepath", "filename", "file", "youtubeid", "videoid", "video")
USUAL_LABELS = ("label", "verbclass", "class", "action", "category")
USUAL_STARTS = ("start", "starttimestamp", "timestart", "starttime")
USUAL_ENDS = ("end", "stoptimestamp", "timeend", "endtime", "stop")

# The other names count where a header has no usual one.
_VIDEO_WORDS = ("video", "clip", "media", "movie", "recording")
OTHER_PATHS = (*_joined(_VIDEO_WORDS, ("", "file"), ("", "name", "path", "id", "url")), "framedir", "relativepath")
# These name the videos only if every other column has a known meaning.
VAGUE_PATHS = ("id", "uid", "name", "folder", "directory", "sample")

_CLASS_WORDS = ("label", "class", "action", "activity", "behavior", "behaviour", "gesture", "category", "verb")
CLASS_NAMES = (*_joined(_CLASS_WORDS, ("", "name", "label", "class", "text")), "labels", "classes", "choice")
CLASS_NUMBERS = _joined(_CLASS_WORDS, ("id", "idx", "index", "number"))

# Each name of a time may be followed by a unit. An offset is the end beside an onset, and else the start.
_SEGMENT_WORDS = ("", "t", "time", "clip", "event", "seg", "segment", "action", "video")
_TIME_WORDS = ("", "time", "timestamp", "timecode", "offset")
STARTS = (
    *_joined(_SEGMENT_WORDS, ("start", "begin", "onset"), _TIME_WORDS),
    *("offset", "from", "fromtime", "timefrom", "in", "intime", "timein", "inpoint", "startedat", "t0"),
)
ENDS = (
    *_joined(_SEGMENT_WORDS, ("end", "stop", "finish"), _TIME_WORDS),
    *("offset", "offsettime", "to", "totime", "timeto", "until", "out", "outtime", "timeout", "outpoint"),
    *("endedat", "t1"),
)
DURATIONS = ("duration", "dur", "length")
# These are times only as pairs.
TIME_PAIRS = (("t1", "t2"), ("time1", "time2"), ("tmin", "tmax"), ("mintime", "maxtime"))
# Each unit, with how many of it make a second
UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "mmss", "hhmmss", "hhmmssms"), 1),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1000),
}

# Other columns of numbers with these words in their names are never read. A pair of them is refused, so that no
# segment becomes a whole video unnoticed.
HINTS_OF_A_START = (
    *("start", "started", "begin", "onset", "offset", "from", "since", "in", "intime", "t0"),
    *("anfang", "beginn", "von", "inicio", "inizio", "debut", "début"),
)
HINTS_OF_AN_END = (
    *("end", "ended", "stop", "stopped", "finish", "finished", "offset", "to", "till", "until", "out", "t1"),
    *("ende", "bis", "fin", "fine"),
    *DURATIONS,
)

_UNREAD = ("template", "placeholders")  # Something-Something's lists have these.


def unit_of(name: str, known: tuple[str, ...]) -> str | None:
    """Return the unit after one of the `known` names in `name`: empty text for none, or None for another name."""
    name = plain(name)
    return next((unit for unit in ("", *UNITS) if name.endswith(unit) and name.removesuffix(unit) in known), None)


def first_of(header: list[str], known: tuple[str, ...]) -> str:
    """Return the header's spelling of the first of the `known` names that it has, or empty text."""
    return next((name for wanted in known for name in header if plain(name) == wanted), "")


def has_another_meaning(name: str) -> bool:
    """Return whether a name is known to be that of a column other than the paths."""
    is_time = unit_of(name, (*STARTS, *ENDS, *DURATIONS)) is not None
    return is_time or plain(name) in (*CLASS_NAMES, *CLASS_NUMBERS, "group", "split", *_UNREAD)
