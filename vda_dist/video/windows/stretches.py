"""Dividing a long recording into stretches, so that separate processes can test its windows for stillness.

Each stretch begins just after a key frame, and ends with the first window of the next. So that window is read twice: by
a decoder that has come through all before it, and by one that has just sought it. If the two agree at every such seam,
the stretches are joined. Otherwise the recording needs one pass. So does one that is damaged or cut short, as the
windows that are lost there depend on what the decoder has read before.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from vda_dist.core.skipped import Skipped
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import Box, UnreadableVideo
from vda_dist.video.originals import Original, seek_landings
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.window_reader import Cut, Lost, WindowReader, with_gaps_named

RECIPE = 3  # Raise it when a stretch's record changes, so that cached ones are made again.
STRETCH_SECONDS = 60.0
_FEWEST_WINDOWS = 10  # In a stretch, so that reading the seams twice costs at most a tenth
_MOST_STRETCHES = 64  # In a recording. Each process has to read all the packets of a file that has no index.


@dataclass(frozen=True)
class Stretch:
    """The windows of a recording's `cut` whose numbers run from `first` up to `stop`."""

    cut: Cut
    first: int
    stop: int


@dataclass(frozen=True)
class WindowStillness:
    """Whether a window is still and where it is zoomed, with a checksum of the pixels that decided both."""

    start: float
    end: float
    is_still: bool
    zoom_box: Box | None
    checksum: int

    @staticmethod
    def of(window: Window) -> "WindowStillness":
        pixels = b"".join(values.tobytes() for values in window.pixels.values())
        return WindowStillness(window.start, window.end, window.is_still, window.zoom_box, zlib.crc32(pixels))


@dataclass(frozen=True)
class WatchedStretch:
    """A stretch with the verdicts on its windows, which are too few if it is damaged.

    `remarks` tell of any frames that follow the recording's last window.
    """

    stretch: Stretch
    verdicts: list[WindowStillness]
    remarks: list[Skipped]

    @property
    def is_complete(self) -> bool:
        return len(self.verdicts) == self.stretch.stop - self.stretch.first


def is_worth_sharing(seconds: float) -> bool:
    """Return whether a recording of this length has room for two stretches."""
    return seconds >= 2 * STRETCH_SECONDS


def divide(reader: WindowReader, original: Original) -> list[Stretch]:
    """Return two or more stretches, or none if the recording cannot be divided, as when it has only one key frame."""
    cut = reader.cut_of(original)
    if not cut:
        return []
    count = min(int(cut.count * cut.hop / STRETCH_SECONDS), cut.count // _FEWEST_WINDOWS, _MOST_STRETCHES)
    times = [cut.start + cut.count * cut.hop * number / count for number in range(1, count)]
    try:
        landings = isolated(seek_landings, original, reader.packing, times)
    except UnreadableVideo:  # One pass will give the reason.
        return []
    firsts = {math.ceil((landing - cut.start) / cut.hop) for landing in landings}
    seams = sorted(first for first in firsts if 0 < first < cut.count - 1)
    if not seams:
        return []
    return [Stretch(cut, first, last + 1) for first, last in pairwise([0, *seams, cut.count - 1])]


def watch(reader: WindowReader, original: Original, stretch: Stretch) -> WatchedStretch:
    """Decode a stretch, and judge its windows up to the first that cannot be read."""
    verdicts = []
    remarks = []
    for attempt in reader.attempts(original, "", stretch.cut, range(stretch.first, stretch.stop)):
        if isinstance(attempt, Lost):
            break
        if isinstance(attempt, Skipped):
            remarks.append(attempt)
        else:
            verdicts.append(WindowStillness.of(attempt))
    return WatchedStretch(stretch, verdicts, remarks)


def joined(parts: Sequence[WatchedStretch]) -> Iterator[WindowStillness | Skipped] | None:
    """Return what one pass would give, or None if a stretch is incomplete or two disagree at their seam.

    The paths of the `Skipped` parts lack the recording's name, as that is no part of what is cached.
    """
    if not parts or not all(part.is_complete for part in parts):
        return None
    if any(before.verdicts[-1] != after.verdicts[0] for before, after in pairwise(parts)):
        return None
    verdicts = [parts[0].verdicts[0], *(verdict for part in parts for verdict in part.verdicts[1:])]
    attempts: list[WindowStillness | Lost | Skipped] = [*verdicts, *parts[-1].remarks]
    return with_gaps_named(attempts, "", parts[0].stretch.cut)
