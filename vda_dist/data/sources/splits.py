"""Noticing that a dataset's first folders are its splits, and that its classes lie one level further down.

Splits are recognised because they have the same subfolders.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from vda_dist.data.sources.tables import clean_name

_SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "dev", "test", "testing")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLIT_NAMES)})(?![a-z])", re.IGNORECASE)
# Classes may share subfolders with these names, which tell how the videos were filmed or made.
_FILMING_NAMES = (
    *("day", "daytime", "night", "nighttime", "morning", "noon", "evening", "dusk", "dawn", "sunny", "cloudy", "rainy"),
    *("indoor", "indoors", "inside", "outdoor", "outdoors", "outside"),
    *("rgb", "color", "colour", "ir", "infrared", "thermal", "depth", "flow"),
    *("real", "synthetic", "raw", "original", "augmented"),
)
# They may also share subfolders that have one of these words in their names, such as cam_front.
_FILMING_WORDS = frozenset({"cam", "camera", "view", "site", "subject"})
_SERIAL_NUMBER = re.compile(r"\d+|(?<=[-_ ])[a-z]$", re.IGNORECASE)
_MOST_SPLITS = 5


def named_like_splits(names: Collection[str]) -> bool:
    """Return whether the names differ only in words such as train and test."""
    remainders = {_SPLIT_WORD.sub("", name) for name in names}
    return len(names) > 1 and all(map(_SPLIT_WORD.search, names)) and len(remainders) == 1


def shared_subfolders(videos: Iterable[tuple[str, str | None]]) -> list[str]:
    """Return the subfolders which show that the labels of these (path, label) pairs are splits, if any show that.

    Splits share their classes' folders. Classes may share subfolders too, and those are let through if they are
    numbered, if they are named after splits or after the filming, or if more folders share them than could be splits.
    """
    subfolders: dict[str, set[str]] = defaultdict(set)
    for label, folder in {(label, path.rpartition("/")[0]) for path, label in videos}:
        top, _, below = folder.partition("/")
        if label != clean_name(top):
            return []
        subfolders[label].update([below] if below else [])

    counts = Counter(name for names in subfolders.values() for name in names)
    shared = {name for name, count in counts.items() if count > 1}
    sharing = [top for top, names in subfolders.items() if len(names & shared) >= max(2, len(names) / 2)]
    if len(sharing) < max(2, len(subfolders) / 2) or all(map(_SPLIT_WORD.search, shared)):
        return []
    has_split_names = sum(bool(_SPLIT_WORD.search(top)) for top in sharing) >= 2
    return sorted(shared) if has_split_names or not _could_be_classes(sharing, shared) else []


def _could_be_classes(tops: Collection[str], shared: Collection[str]) -> bool:
    """Return whether the folders `tops` could be classes, although they have the `shared` subfolders in common."""
    too_many_for_splits = len(tops) > max(_MOST_SPLITS, len(shared)) and not _are_numbered(tops)
    names = {name.partition("/")[0] for name in shared}
    return too_many_for_splits or _are_numbered(names) or all(map(_tells_the_filming, names))


def _are_numbered(names: Collection[str]) -> bool:
    """Return whether the names mostly differ only in a number or a last letter, as cam1 and cam2 do."""
    return 2 * len({_SERIAL_NUMBER.sub("", name) for name in names}) <= len(names)


def _tells_the_filming(name: str) -> bool:
    return name.lower() in _FILMING_NAMES or not _FILMING_WORDS.isdisjoint(re.split("[-_ ]", name.lower()))
