"""Finding which of a folder's pictures are the frames of its video, and putting them in order.

Frames are ordered by the number in their names, which may be a decimal or a date and time. Pictures outside the series,
masks, depth, optical flow and copies are left out. The frames of several videos in one folder are an error.
"""

import errno
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import pairwise, takewhile

from vda_dist.core.storage import Location
from vda_dist.video.entries import UnreadableVideo, suffix

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
# These words name the pictures that come with a video's frames.
COMPANIONS = (
    "mask|seg|segm|segmentation|label|gt|groundtruth|annotation|annotated|overlay|depth|flow|pose|heatmap"
    "|thumb|thumbnail|preview|poster|cover|screenshot|snapshot|sheet"
)
_COMPANION = re.compile(rf"(?<![a-z])({COMPANIONS})s?(?![a-z])", re.IGNORECASE)
_FLOW = re.compile(r"(flow_)?[xy]_\d")  # MMAction2 and TSN keep optical flow beside the frames.
_NUMBER = re.compile(r"([0-9]+)")
_DECIMAL = re.compile(r"((?<![0-9][.,])(?<![0-9])[0-9]+[.,][0-9]+(?![.,]?[0-9])|[0-9]+)")
_CLOCK = re.compile(r"(19|20)\d\d\D?[01]\d\D?[0-3]\d|(?<!\d)\d\d?[-_.:h]\d\d[-_.:m]\d\d(?!\d)|\d{10}|\d+m\d\d?s")


def is_picture(name: str) -> bool:
    """Return whether a file's ending is that of a picture which can be a frame."""
    return suffix(name) in PICTURE_SUFFIXES


def is_flow(name: str) -> bool:
    """Return whether a picture is named as optical flow is."""
    return bool(_FLOW.match(name))


def frames_of(folder: Location) -> list[str]:
    """Return the frames of a folder that was listed as a video. If they are gone, that is a transient fault."""
    names = folder.names()
    if not any(map(is_picture, names)):
        raise FileNotFoundError(errno.ENOENT, "Its frames are no longer there")
    frames = frames_in_order(names)
    if not frames:
        raise UnreadableVideo("its pictures have no numbers in their names to give their order")
    return frames


def frames_in_order(names: Iterable[str]) -> list[str]:
    """Return the frames among one folder's `names`, in order: 9.jpg before 10.jpg, and 1.15.jpg before 1.2.jpg.

    Pictures with no number, masks and other strays are left out. Raises `UnreadableVideo` if several videos remain.
    """
    by_stem: dict[str, str] = {}
    # Of 1.jpg and 1.png, the second is a mask or a copy.
    for name in sorted(filter(is_picture, names), key=lambda name: (PICTURE_SUFFIXES.index(suffix(name)), name)):
        stem = os.path.splitext(name)[0]
        if _NUMBER.search(stem) and not is_flow(name):
            by_stem.setdefault(stem, name)
    if not by_stem:
        return []
    all_series = _without_strays(by_stem)
    stems = [stem for series in all_series for stem in series]
    ordered = _by_one_number(stems)
    if not ordered and len(all_series) == 1:
        ordered = _by_the_clock(stems)
    if not ordered:
        first, other = (by_stem[stem] for stem in _two_beginnings(all_series))
        raise UnreadableVideo(
            f"it holds the frames of more than one video, such as {first} and {other}; "
            "give each video's frames a folder of their own"
        )
    return [by_stem[stem] for stem in ordered]


def _without_strays(stems: Iterable[str]) -> list[list[str]]:
    """Group names into series that differ only in their digits, and drop the series that merely come with another."""
    by_shape = defaultdict(list)
    for stem in stems:
        by_shape[re.sub(r"[0-9]+([.,][0-9]+)?", "#", stem.lower())].append(stem)
    if len(by_shape) == 1:
        return list(by_shape.values())

    # The frames have the fewest words such as "mask". They may be called snapshot_1 and so on themselves, and then a
    # stray picture or two do not displace them.
    companion_words = {shape: len(_COMPANION.findall(shape)) for shape in by_shape}
    counts = Counter(companion_words[shape] for shape, series in by_shape.items() for _ in series)
    fewest = min(words for words, count in counts.items() if count > 2 or 2 * count >= max(counts.values()))
    by_beginning = defaultdict(list)
    for shape, series in by_shape.items():
        if companion_words[shape] == fewest:
            by_beginning[shape.partition("#")[0]].append(series)

    all_series: list[list[str]] = []
    for alike in by_beginning.values():  # Whatever follows a frame's number may differ, such as a hash.
        near, far = _near_the_longest(alike)
        joined = [stem for series in near for stem in series]
        all_series += [joined, *far] if _by_one_number(joined) else alike

    known = {stem for series in all_series for stem in series}
    all_series = [series for series in all_series if not all(_is_derived(stem, known) for stem in series)]
    longer = [series for series in all_series if len(series) > 1]
    lone_pictures = len(all_series) - len(longer)
    return longer if sum(map(len, longer)) > lone_pictures else all_series


def _near_the_longest(all_series: list[list[str]]) -> tuple[list[list[str]], list[list[str]]]:
    """Return the series whose numbers are near those of the longest one, and the series that are far off.

    Unless the longest has most of the names, all count as near.
    """
    longest = max(all_series, key=len)
    if 2 * len(longest) <= sum(map(len, all_series)):
        return all_series, []
    numbers = [int(_NUMBER.split(stem)[1]) for stem in longest]
    low = min(numbers) - len(numbers)
    high = max(numbers) + len(numbers)
    near = []
    far = []
    for series in all_series:
        if low <= int(_NUMBER.split(series[0])[1]) <= high:
            near.append(series)
        else:
            far.append(series)
    return near, far


def _is_derived(stem: str, known: set[str]) -> bool:
    """Return whether a name is a `known` one with something added, as 001_edges and 001 (2) are made from 001."""
    return any(stem[: end.end()] in known for end in re.finditer(r"[0-9)](?=[^0-9.,]|\.\D)", stem))


def _by_one_number(stems: list[str]) -> list[str] | None:
    """Return the names in order, if the first thing in which they differ is a number that no two of them share."""
    if len(stems) == 1:
        return stems
    for pattern in (_NUMBER, _DECIMAL):
        # Each name is split into text and numbers by turns, so that the numbers have the odd places.
        split_names = [pattern.split(stem.lower()) for stem in stems]
        at = sum(takewhile(bool, (len(set(column)) == 1 for column in zip(*split_names, strict=False))))
        if at % 2 == 0 or any(len(parts) <= at for parts in split_names):
            continue
        if pattern is _NUMBER and _is_fraction(split_names, at):
            continue
        texts = [parts[at].replace(",", ".") for parts in split_names]
        numbers = [Decimal(text) for text in texts]
        if len(set(numbers)) == len(stems) and not _counts_after_a_point(texts):
            return [stem for _, stem in sorted(zip(numbers, stems, strict=True))]
    return None


def _is_fraction(split_names: list[list[str]], at: int) -> bool:
    """Return whether the numbers at this place follow a decimal point. In clip1.9 and clip1.10, they count instead."""
    first = split_names[0]
    follows_a_point = at >= 3 and first[at - 1] in (".", ",")
    follows_two_points = at > 3 and first[at - 3] in (".", ",")
    if not follows_a_point or follows_two_points:
        return False
    digits = [parts[at] for parts in split_names]
    return len(set(map(len, digits))) > 1 and not _is_counter(digits) and not any(map(_CLOCK.match, digits))


def _counts_after_a_point(texts: list[str]) -> bool:
    """Return whether these are like 10.0001, 10.0002, 20.0001 and 20.0002: two shots, each counting its frames."""
    fractions = defaultdict(list)
    for text in texts:
        whole, _, fraction = text.partition(".")
        fractions[whole].append(fraction)
    return len(fractions) > 1 and all(len(shot[0]) > 2 and _is_counter(shot) for shot in fractions.values())


def _is_counter(digits: list[str]) -> bool:
    """Return whether there are several numbers, and they follow each other without a gap."""
    numbers = sorted(int(text or 0) for text in digits)
    return len(numbers) > 1 and all(later - earlier == 1 for earlier, later in pairwise(numbers))


def _by_the_clock(stems: list[str]) -> list[str] | None:
    """Return one series' names in order, if they tell the time in several numbers, as 2024-05-01_12-00-59.5 does."""
    split_names = [_DECIMAL.split(stem) for stem in stems]
    if len(set(map(len, split_names))) > 1 or not all(map(_CLOCK.search, stems)):
        return None
    first = split_names[0]
    varying = [at for at in range(1, len(first), 2) if len({parts[at] for parts in split_names}) > 1]
    if not varying or any(re.search(r"[a-z]{2}$|(?<![a-z])[cgv]$", first[at - 1].lower()) for at in varying[1:]):
        return None  # A camera's or a clip's number follows the time.
    clock = _CLOCK.search(stems[0])
    if clock and len("".join(first[: varying[0] + 1])) <= clock.start():
        return None  # Such a number comes before the time.
    if _count_again_in_each_recording(split_names, varying[-1]):
        return None
    keys = [tuple(Decimal(parts[at].replace(",", ".")) for at in varying) for parts in split_names]
    return [stem for _, stem in sorted(zip(keys, stems, strict=True))] if len(set(keys)) == len(keys) else None


def _count_again_in_each_recording(split_names: list[list[str]], at: int) -> bool:
    """Return whether the names are those of recordings, each named by its start, whose frames are counted at `at`."""
    counters = defaultdict(list)
    for parts in split_names:
        counters[tuple(parts[:at])].append(parts[at])
    first_numbers = {f"{number:0{width}}" for number in (0, 1) for width in range(3, 10)}
    return all(
        min(counter) in first_numbers and all(map(str.isdecimal, counter)) and _is_counter(counter)
        for counter in counters.values()
    )


def _two_beginnings(all_series: list[list[str]]) -> tuple[str, str]:
    """Return two names that show the user which videos are mixed."""
    if len(all_series) > 1:
        return min(all_series[0]), min(all_series[1])
    first, *others = sorted(all_series[0])
    beginning = _NUMBER.split(first)[:-2]
    return first, next((stem for stem in others if _NUMBER.split(stem)[:-2] != beginning), others[0])
