"""Checking that the names which a class file gives to numbers are those that the data means.

It is an error if most videos of a number have another class in their folder, their file's name or a column such as
`verb`, or if the labels count from 0 and the names from 1.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from vda_dist.core.errors import UserError
from vda_dist.data.sources.rows import Row
from vda_dist.video.entries import Entry

_SAMPLED_VIDEOS_A_LABEL = 200
_MOST_WORDS_IN_A_NAME = 4


def check_numbering(videos: Iterable[Row | Entry], names: Mapping[str, str], data: object, origin: str) -> None:
    """Refuse `names` for numbers if most videos of some number are called by another of those names.

    A video is called so by another column of its list, by its folder or by its file's name. Messages say that the
    videos are from `data`, and the names from `origin`.
    """
    by_label: dict[str, list[Row | Entry]] = defaultdict(list)
    for video in videos:
        if video.label and video.label.isdecimal():
            by_label[video.label].append(video)
    if not by_label.keys() & names.keys():
        return
    classes = {"".join(_words(name)): name for name in names.values() if not name.isdecimal()}
    called: dict[str, tuple[str, str]] = {}
    for label, labelled in by_label.items():
        sample = labelled[:: 1 + len(labelled) // _SAMPLED_VIDEOS_A_LABEL]
        votes = [_class_and_evidence(video, classes, names.get(label)) for video in sample]
        name, count = Counter(vote[0] if vote else "" for vote in votes).most_common(1)[0]
        if name and 2 * count > len(sample):
            called[label] = next(vote for vote in votes if vote and vote[0] == name)
    confirmed = {name for label, (name, _) in called.items() if names.get(label) == name}
    for label, (name, evidence) in called.items():
        # A name that is right for another number proves nothing, as with no_fight_1.mp4 beside fight_1.mp4.
        if name not in confirmed:
            meaning = f"calls the label {label} '{names[label]}'" if label in names else f"lacks the label {label}"
            raise UserError(
                f"{origin} {meaning}, but in {data} that label is '{name}', to judge by {evidence}. "
                "Give a class file that numbers the classes as this data does."
            )
    if not confirmed:
        check_first_number(by_label, names, data, origin)


def check_first_number(labels: Iterable[str], names: Mapping[str, str], data: object, origin: str) -> None:
    """Refuse labels that count from 0 where their `names` count from 1, and the other way round."""
    used = _whole_numbers(labels)
    named = _whole_numbers(names)
    if len(named) < 2 or not used:
        return
    first = min(named)
    if first > 1 or named != set(range(first, first + len(named))):
        return
    shift = 1 if first == 0 else -1
    if not used <= named and used <= {number + shift for number in named}:
        raise UserError(
            f"The labels of {data} go from {min(used)} to {max(used)}, but {origin} numbers the classes from {first} "
            f"to {max(named)}. Give a class file with lines like '{1 - first} walk' that numbers them as the data does."
        )


def _class_and_evidence(video: Row | Entry, classes: Mapping[str, str], expected: str | None) -> tuple[str, str] | None:
    """Return the class that a video's columns, folders or name call it, and a phrase that says which of them does.

    `classes` has each class by its words, joined. If several are named, the `expected` one is preferred.
    """
    *folders, file = video.path.split("/")
    names = video.names if isinstance(video, Row) else ()
    by_columns = [(name, f"the name '{name}' in its verb or class column") for name in names]
    by_folders = [(folder, f"the folder {folder}") for folder in reversed(folders)]
    for signs in (by_columns, by_folders):
        spellings = [("".join(_words(text)), evidence) for text, evidence in signs]
        found = {classes[spelling]: evidence for spelling, evidence in spellings if spelling in classes}
        if found:
            return (expected, "") if expected in found else next(iter(found.items()))
    words = _words(os.path.splitext(file)[0])
    lengths = range(1, _MOST_WORDS_IN_A_NAME + 1)
    phrases = {"".join(words[at : at + length]) for at in range(len(words)) for length in lengths}
    named = {classes[phrase] for phrase in phrases if len(phrase) > 2 and phrase in classes}
    return (named.pop(), f"the name {file}") if len(named) == 1 else None


def _whole_numbers(texts: Iterable[str]) -> set[int]:
    return {int(text) for text in texts if text.isdecimal() and len(text) < 10}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())
