"""The domains that a run's videos come from, and the titles that users see for them.

A stage asks for videos by their purpose, which is to be labelled or unlabelled, whereas statistics are kept by domain.
The two are independent. For example, `target_labels` are labelled videos of a target domain.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from vda_dist.config.schema import Config, each_of
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location


@dataclass(frozen=True)
class Domain:
    """A source or a target of videos. Networks keep statistics for each domain, under its `name`."""

    name: str
    is_target: bool

    @property
    def kind(self) -> str:
        return "target" if self.is_target else "source"


SOURCE = Domain("source", is_target=False)
TARGET = Domain("target", is_target=True)


def numbered(kind: str, count: int) -> list[str]:
    """Return the names of several domains of one kind: target, target_2, target_3 and so on."""
    return [kind if number == 1 else f"{kind}_{number}" for number in range(1, count + 1)]


def kind_of(name: str) -> str:
    """Return the kind of a name that `numbered` made, such as "target" for "target_2"."""
    return name.rstrip("_0123456789")


def domains_of(config: Config) -> list[Domain]:
    """Return the sources and then the targets. There is at least one of each, even if it has no videos."""
    return [
        Domain(name, first.is_target)
        for first in (SOURCE, TARGET)
        for name in numbered(first.name, max(len(each_of(getattr(config, first.name))), 1))
    ]


def titles_of(config: Config) -> dict[str, str]:
    """Return the title of each domain that has videos, by name: the last part of its path that tells it apart."""
    titles: dict[str, str] = {}
    for kind in ("source", "target"):
        paths = each_of(getattr(config, kind))
        lists = each_of(getattr(config.lists, kind))
        distinct = _distinct(paths) or (_distinct(lists) if len(lists) == len(paths) else [])
        if len(distinct) < len(paths):
            raise UserError(f"{kind} names the same videos twice. Keep one.")
        titles |= zip(numbered(kind, len(paths)), distinct, strict=True)
    return titles


def _distinct(paths: Sequence[str]) -> list[str]:
    """Return a different title for each path, or an empty list if two paths are the same."""
    split_paths = [Location.parse(path).path.split("/") for path in paths]
    depths = range(1, max(map(len, split_paths), default=0) + 1)
    last_parts = [parts[-1] for parts in split_paths]
    names = [os.path.splitext(name)[0] if name.lower().endswith(".csv") else name for name in last_parts]
    single_parts = [[parts[-min(depth, len(parts))] for parts in split_paths] for depth in depths]
    endings = [["/".join(parts[-depth:]) for parts in split_paths] for depth in depths]
    candidates = [names, *single_parts, *endings]
    return next((titles for titles in candidates if all(titles) and len(set(titles)) == len(paths)), [])
