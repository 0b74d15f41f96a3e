"""Which stretches of videos overlap."""

import math
from collections import defaultdict
from collections.abc import Iterable

from vda_dist.data.sources.named_folders import ROUNDING
from vda_dist.video.entries import Span

_WHOLE = Span(0.0, math.inf)


class Occupied:
    """The spans of videos that are taken already, by the videos' paths. A span of None is the whole video."""

    def __init__(self, stretches: Iterable[tuple[str, Span | None]]) -> None:
        self._spans = defaultdict[str, list[Span | None]](list)
        for path, span in stretches:
            self.add(path, span)

    def add(self, path: str, span: Span | None) -> None:
        self._spans[path].append(span)

    def overlaps(self, path: str, span: Span | None) -> bool:
        return any(overlap(span, other) for other in self._spans.get(path, []))


def overlap(one: Span | None, other: Span | None) -> bool:
    """Return whether two spans of one video share more than a rounding error. None is the whole video."""
    one = one or _WHOLE
    other = other or _WHOLE
    return min(one.end, other.end) - max(one.start, other.start) > ROUNDING
