"""Choosing one steady square round a small mover, so that a model sees it about as large as its source's movers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from vda_dist.config.schema import Sampling
from vda_dist.video.entries import Box
from vda_dist.video.windows.movers import Mover

SMALL_MOVER = 0.25  # A mover is small up to this height, as a share of the picture's shorter side.
MIN_MAGNIFICATION = 2.0  # A box that would magnify less is not worth losing the rest of the picture.
MIN_SWEEP = 0.1  # What sweeps less of its box is taken for a stirring part of something larger, such as a head.
MIN_SWEEP_IF_COARSE = 0.55  # In a coarse picture a box adds no detail, so only what clearly travels is worth the risk.
_COARSE_LINES = 256  # A model sees all the detail of a picture that has no more.
_WIDE = 1.5  # A narrower picture has no room for a large mover beside its central square.
_MIN_SHARE = 0.25  # If no group has this share of all the motion, it is a crowd or a camera that shakes.
_MIN_PIXELS = 24  # A box's side in the original
_MAX_MOVERS = 32  # Only so many of the strongest are grouped.
_REACH = 1.0  # Movers belong together if the gap between them is at most this many times the taller one's height.
_DIGITS = 4  # Of a box's edges


@dataclass(frozen=True)
class Zoom:
    """How a model looks at small movers."""

    mover_size: float  # What `size_of` gives for a usual video of its source, and at most 1
    crops: bool  # Whether it sees only the central square of a picture

    @staticmethod
    def of(mover_size: float | None, sampling: Sampling) -> "Zoom | None":
        """Return the zoom of a model whose backbone has this `sampling`, or None if it has no `mover_size`."""
        return Zoom(mover_size, sampling.fit == "crop") if mover_size else None

    def box(self, movers: Sequence[Mover], aspect: float, lines: int) -> Box | None:
        """Return the square to look at in a picture whose shorter side has `lines` pixels, or None for all of it.

        Of groups that are far apart, it holds the one that moves most.
        """
        if not movers:
            return None
        groups = _grouped(movers, aspect)
        chosen = groups[0]
        is_unseen = self.crops and not any(_is_central(group.box, aspect) for group in groups)
        full_square = _square(chosen.box, 1.0, aspect) if is_unseen else None
        if any(_sides(group.box, aspect)[1] > SMALL_MOVER for group in groups):
            return full_square if max(aspect, 1 / aspect) > _WIDE else None
        if chosen.amount < _MIN_SHARE * sum(mover.amount for mover in movers) or not _is_whole(chosen, lines):
            return None
        side = max(max(_sides(chosen.box, aspect)) / self.mover_size, _MIN_PIXELS / lines)
        return _square(chosen.box, side, aspect) if side * MIN_MAGNIFICATION <= 1 else full_square


def size_of(movers: Sequence[Mover], aspect: float) -> float:
    """Return the longer side of the path of the group that moves most, over the picture's shorter side, or else 0."""
    return max(_sides(_grouped(movers, aspect)[0].box, aspect)) if movers else 0.0


def _sides(box: Box, aspect: float) -> tuple[float, float]:
    """Return a box's width and height, as shares of the picture's shorter side."""
    return box.width * max(aspect, 1), box.height * max(1 / aspect, 1)


def _grouped(movers: Sequence[Mover], aspect: float) -> list[Mover]:
    """Join the movers that are near enough to interact, or to be parts of one. The group that moves most is first."""
    groups: list[Mover] = []
    for mover in _strongest_first(movers)[:_MAX_MOVERS]:
        group = mover
        while near := [other for other in groups if _are_near(group.box, other.box, aspect)]:
            groups = [other for other in groups if other not in near]
            group = reduce(_joined, near, group)
        groups.append(group)
    return _strongest_first(groups)


def _strongest_first(movers: Sequence[Mover]) -> list[Mover]:
    return sorted(movers, key=lambda mover: mover.amount, reverse=True)


def _are_near(first: Box, second: Box, aspect: float) -> bool:
    across = max(first.left - second.right, second.left - first.right) * aspect
    down = max(first.top - second.bottom, second.top - first.bottom)
    return max(across, down) <= _REACH * max(first.height, second.height)


def _joined(first: Mover, second: Mover) -> Mover:
    box = Box(
        min(first.box.left, second.box.left),
        min(first.box.top, second.box.top),
        max(first.box.right, second.box.right),
        max(first.box.bottom, second.box.bottom),
    )
    return Mover(box, first.amount + second.amount, first.sweep + second.sweep)


def _is_whole(mover: Mover, lines: int) -> bool:
    """Return whether a mover seems to be all of something: neither cut off by the picture's edge, nor a part."""
    box = mover.box
    is_inside = min(box.left, box.top) > 0 and max(box.right, box.bottom) < 1
    min_sweep = MIN_SWEEP if lines > _COARSE_LINES else MIN_SWEEP_IF_COARSE
    return is_inside and mover.sweep >= min_sweep * box.width * box.height


def _is_central(box: Box, aspect: float) -> bool:
    """Return whether the middle of a box lies in the picture's central square."""
    offset = Box(0.5, 0.5, (box.left + box.right) / 2, (box.top + box.bottom) / 2)
    return max(map(abs, _sides(offset, aspect))) <= 0.5


def _square(around: Box, side: float, aspect: float) -> Box:
    """Return the square inside the picture that is nearest to the middle of `around`, with this `side`."""
    width = side / max(aspect, 1)
    height = side / max(1 / aspect, 1)
    left = min(max((around.left + around.right - width) / 2, 0.0), 1 - width)
    top = min(max((around.top + around.bottom - height) / 2, 0.0), 1 - height)
    return Box(*(round(edge, _DIGITS) for edge in (left, top, left + width, top + height)))
