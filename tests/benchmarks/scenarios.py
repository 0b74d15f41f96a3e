"""A fixed suite of targets that people really have, drawn from the real data sets.

The fitting half uses only the development pairs. The measuring half has other draws of those, and the benchmarks.
Labels are used here only to build a target and to say what is scored.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

Half = Literal["fitting", "measuring"]
Part = tuple[str, list[str]]  # A data set's name, and paths in it
Classes = dict[str, list[str]]  # The sorted paths of each class
Listing = Callable[[str], Classes]  # From a data set's name

DEVELOPMENT = [
    ("day_train", "night_train"),
    ("night_train", "day_train"),
    ("set2", "set1"),
    ("hockey", "cctv"),
    ("cctv", "hockey"),
    ("film_interactions", "set1_interactions"),
    ("film_falls", "coffee"),
    ("coffee", "ceiling"),
    ("set2", "dark_set1"),
    ("day_train", "dark_night"),
    ("set2_tied", "set1_shuffled"),
]
HELD_BACK = [
    ("set1", "set2"),
    ("film_interactions", "set2_interactions"),
    ("film_falls", "home"),
    ("set1_tied", "set2_shuffled"),
]
UNSHIFTED = ["day_train", "night_train", "set2", "hockey", "cctv"]
IDLE = {name: f"idle_{name}" for name in ("set1", "set2", "cctv", "night_train")}
FOREIGN = {
    "day_train": ["cctv", "hockey"],
    "night_train": ["hockey", "set2"],
    "set1": ["day_train", "hockey"],
    "set2": ["night_train", "cctv"],
    "cctv": ["night_train", "day_train"],
    "hockey": ["day_train", "set2"],
    "set1_interactions": ["hockey"],
    "set2_interactions": ["cctv"],
    "coffee": ["hockey"],
    "home": ["set1"],
    "ceiling": ["cctv"],
    "dark_set1": ["dark_night"],
    "dark_night": ["dark_set1"],
    "set1_shuffled": ["day_train"],
    "set2_shuffled": ["cctv"],
}


@dataclass(frozen=True)
class Scenario:
    name: str
    kind: str
    source: Part
    target: list[Part]  # A path may be listed more than once.
    scored: Part

    @property
    def is_held_back(self) -> bool:
        """Whether no constant was chosen on its pair. Other draws of a development pair repeat most of its videos."""
        return (self.source[0], self.scored[0]) in [*HELD_BACK, ("day_train", "night_test")]


def suite(half: Half, listing: Listing, salt: str = "") -> list[Scenario]:
    """Another `salt` gives other draws."""
    pairs, found = DEVELOPMENT, []
    if half == "measuring":
        pairs = [*pairs, *HELD_BACK]
        source, target, test = (_whole(name, listing) for name in ("day_train", "night_train", "night_test"))
        found.append(Scenario("day_train>night_train/benchmark", "balanced", source, [target], test))
    for source_name, target_name in pairs:
        key = f"{half}{salt}/{source_name}>{target_name}"
        for kind, detail, paths, others in _targets(target_name, listing, key):
            # A whole development pair is the same in any draw, so only the fitting half has it.
            if detail == "whole" and half == "measuring" and (source_name, target_name) in DEVELOPMENT:
                continue
            name, scored = f"{source_name}>{target_name}/{detail}", (target_name, paths)
            found.append(Scenario(name, kind, _whole(source_name, listing), [scored, *others], scored))
    for name in UNSHIFTED:
        found += _unshifted(name, listing(name), half == "measuring", f"{half}{salt}/{name}")
    return found


def _targets(name: str, listing: Listing, key: str) -> Iterator[tuple[str, str, list[str], list[Part]]]:
    """The kind, a name, the videos that are scored, and the clips that are mixed in."""
    classes = listing(name)
    everything, size = _flat(classes), min(map(len, classes.values()))
    yield "balanced", "whole", everything, []
    for percent in (50, 75):
        yield "balanced", f"{percent}%", _each(classes, size * percent // 100, f"{key}/{percent}"), []
    if len(classes) == 2:
        subsets = [[label] for label in classes]
    else:
        counts = (2, 2, 1) if len(classes) == 3 else (2, 2, 3, len(classes) // 2 + 1, 1)
        subsets = [_shuffled(list(classes), f"{key}/subset{n}")[:count] for n, count in enumerate(counts)]
    for number, labels in enumerate(subsets):
        paths = _each({label: classes[label] for label in labels}, size * 9 // 10, f"{key}/subset{number}")
        yield "subset", f"{number}:{'+'.join(labels)}", paths, []
    order = _shuffled(list(classes), f"{key}/order")
    for detail, labels in (("10to1", order), ("1to10", order[::-1])):
        yield "imbalanced", detail, _tapered(classes, labels, f"{key}/{detail}"), []
    if name in IDLE:
        idle = _flat(listing(IDLE[name]))
        for copies in (1, 2, 4):
            paths = _shuffled(everything, f"{key}/idle{copies}")[: copies * len(idle) // 4]
            yield "idle", f"idle{copies}", paths, [(IDLE[name], idle * copies)]
    for other, ratio in zip(FOREIGN[name], (0.5, 1.5), strict=False):
        paths = _each(classes, min(size, max(100 // len(classes), 1)) * 3 // 4, f"{key}/{other}")
        mixed = _shuffled(_flat(listing(other)), f"{key}/{other}")[: int(ratio * len(paths))]
        yield "foreign", f"with_{other}", paths, [(other, mixed)]
    for count in (5, 10, 20):
        yield "small", f"{count}_videos", _shuffled(everything, f"{key}/small{count}")[:count], []


def _unshifted(name: str, classes: Classes, swapped: bool, key: str) -> Iterator[Scenario]:
    """Neighbouring files often come from one film, so each class is cut in the middle and not at random."""
    first = {label: paths[: len(paths) // 2] for label, paths in classes.items()}
    second = {label: paths[len(paths) // 2 :] for label, paths in classes.items()}
    source, target = (second, first) if swapped else (first, second)
    tapered = _tapered(target, _shuffled(list(target), key), key)
    for detail, paths in (("rest", _flat(target)), ("10to1", tapered)):
        yield Scenario(f"{name}>{name}/{detail}", "no shift", (name, _flat(source)), [(name, paths)], (name, paths))


def _tapered(classes: Classes, order: list[str], key: str) -> list[str]:
    """The first class keeps all its videos, the last a tenth, and the others fall geometrically between."""
    shares = {label: 0.1 ** (place / (len(order) - 1)) for place, label in enumerate(order)}
    return [
        path
        for label, paths in classes.items()
        for path in _shuffled(paths, key)[: max(round(shares[label] * len(paths)), 1)]
    ]


def _each(classes: Classes, count: int, key: str) -> list[str]:
    return [path for paths in classes.values() for path in _shuffled(paths, key)[:count]]


def _whole(name: str, listing: Listing) -> Part:
    return name, _flat(listing(name))


def _flat(classes: Classes) -> list[str]:
    return [path for paths in classes.values() for path in paths]


def _shuffled(items: list[str], key: str) -> list[str]:
    """By a hash, so that no library's version changes the suite."""
    return sorted(items, key=lambda item: hashlib.sha256(f"{key}/{item}".encode()).digest())
