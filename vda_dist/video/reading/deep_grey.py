"""Reducing grey pictures of over 10 bits, as from thermal and depth cameras, to 8 bits with their contrast kept.

A video's scaling comes from 32 of its pictures, and a stream's from its first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

SAMPLES = 32  # Pictures, spread over a whole video, from which its levels are taken
_DEEP = ("gray12", "gray14", "gray16", "grayf32", "ya16")
_OUTLIERS = 0.1  # Percent of a picture's pixels at each end, such as dead ones, that may be clipped
_MARGIN = 0.05  # Of the range, left free at each end for what no sampled picture shows


@dataclass(frozen=True)
class Levels:
    """`ends` are the values that become black and white. If it is None, the format's full range is used."""

    ends: tuple[float, float] | None
    is_flat: bool = False  # Whether the pictures showed nothing


def levels_of(samples: Iterable[av.VideoFrame]) -> Levels:
    """Choose levels that span the `samples`. Pictures that use over half of their format's range stay as they are."""
    ranges = []
    is_float = False
    for frame in filter(is_deep, samples):
        values = _values(frame)
        is_float = frame.format.name.startswith("grayf")
        finite = values[np.isfinite(values)]
        if len(finite):
            low, high = np.percentile(finite, [_OUTLIERS, 100 - _OUTLIERS])
            ranges.append((low, high) if low < high else (finite.min(), finite.max()))
    if not ranges:
        return Levels(None)
    # A flat picture, as behind a closed shutter, counts only if there are no others.
    with_detail = [(low, high) for low, high in ranges if low < high]
    lows, highs = zip(*(with_detail or ranges), strict=True)
    low, high = float(min(lows)), float(max(highs))
    if not is_float and high - low > 1 << 15:
        return Levels(None)
    margin = _MARGIN * (high - low) or 1.0
    return Levels((low - margin, high + margin), is_flat=low == high)


def with_contrast(frames: Iterable[av.VideoFrame], levels: Callable[[], Levels]) -> Iterator[av.VideoFrame]:
    """Scale all deep frames alike, so that nothing flickers. `levels` is called only if there is such a frame."""
    levels = cache(levels)
    return (scaled(frame, levels()) if is_deep(frame) else frame for frame in frames)


def scaled(frame: av.VideoFrame, levels: Levels) -> av.VideoFrame:
    """Return a deep frame as an upright 8-bit one, or unchanged if the `levels` have no ends."""
    if not levels.ends:
        return frame
    black, white = levels.ends
    grey = (np.nan_to_num(_values(frame), nan=black).clip(black, white) - black) * (255 / (white - black))
    upright = np.rot90(np.rint(grey).astype(np.uint8), round(frame.rotation / 90))
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(upright), format="gray")


def is_deep(frame: av.VideoFrame) -> bool:
    """Return whether a frame is grey with more than 10 bits a pixel."""
    return frame.format.name.startswith(_DEEP)


def _values(frame: av.VideoFrame) -> NDArray[np.float32]:
    stored = frame if frame.format.name.startswith(("gray16", "grayf32")) else frame.reformat(format="gray16le")
    return np.asarray(stored.to_ndarray(), np.float32)
