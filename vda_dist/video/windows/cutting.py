"""A video, or a stretch of one, in memory, and cutting frames into such windows as they arrive.

The process that decodes videos imports this, so it does without torch.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vda_dist.config.schema import Sampling
from vda_dist.video.crop import crop_slices
from vda_dist.video.reading.upright import Pixels, UprightFrame
from vda_dist.video.view_plan import plan_views
from vda_dist.video.views import DecoderName
from vda_dist.video.windows import stillness

MAX_OVERLAP = 20  # The most windows that a caller lets share a moment. The pixels of all of them are held.


@dataclass(frozen=True, eq=False)
class Window:
    """What a model needs of one video, or of one stretch of it. `start` and `end` are in seconds."""

    name: str
    start: float
    end: float
    pixels: Mapping[str, Pixels]  # RGB [clips, frames, size, size, 3], by the names of `Predictor.samplings`
    frames: int  # How many frames the pixels were chosen among
    rate: float  # Of those frames, a second
    aspect: float  # The whole picture's width over its height
    label: str | None = None  # Its true class, if the data has one. No model sees it.
    boxes: dict[str, NDArray[np.float16]] = field(default_factory=dict)  # On key frames, if a user's file has them
    is_cut: bool = False  # Whether it is one of the windows into which a video was cut
    camera: str | None = None  # Which of a model's targets it is from, if that is known
    picture_key: int | None = None  # Of a whole packed video: the key under which the cache may hold its features
    decoder: DecoderName = "pyav"  # What made the pixels. The cache keeps each decoder's features apart.

    @property
    def is_still(self) -> bool:
        """Whether nothing moves in it. This needs no network. A model with still classes asks for no thumbnails."""
        return stillness.THUMBNAILS in self.pixels and stillness.is_still(self.pixels[stillness.THUMBNAILS])


class _Resized:
    """One frame, which is converted once and resized once for each sampling, however many windows take it."""

    def __init__(self, frame: UprightFrame) -> None:
        self.frame = frame
        self._image: Image.Image | None = None
        self._done: dict[Sampling, Pixels] = {}

    def to(self, sampling: Sampling) -> Pixels:
        if sampling not in self._done:
            self._image = self._image or Image.fromarray(self.frame.pixels())
            box = plan_views([1], [self.frame.aspect], sampling, None).boxes[0]
            rows, columns = crop_slices(box, self._image.height, self._image.width)
            crop = self._image.crop((columns.start, rows.start, columns.stop, rows.stop))
            self._done[sampling] = np.asarray(crop.resize((sampling.size,) * 2, Image.Resampling.BILINEAR))
        return self._done[sampling]


class _Filling:
    """The pixels of a window whose frames have the numbers from `first` up to `stop`."""

    def __init__(self, first: int, stop: int, samplings: Mapping[str, Sampling]) -> None:
        self.first, self.stop, self._samplings = first, stop, samplings
        planned = {name: plan_views([stop - first], [1.0], each, None).frames[0] for name, each in samplings.items()}
        self.pixels = {
            name: np.empty((*planned[name].shape, each.size, each.size, 3), np.uint8)
            for name, each in samplings.items()
        }
        wanted = (
            (first + int(number), name, place)
            for name, numbers in planned.items()
            for place, number in np.ndenumerate(numbers)
        )
        self._wanted = deque(sorted(wanted))

    def show(self, frame: _Resized, until: int) -> None:
        """`frame` fills each empty place whose number is below `until`."""
        while self._wanted and self._wanted[0][0] < until:
            _, name, place = self._wanted.popleft()
            self.pixels[name][place] = frame.to(self._samplings[name])


def whole_window(
    frames: Iterable[UprightFrame], rate: float, samplings: Mapping[str, Sampling], count: int, name: str
) -> tuple[Window, int]:
    """One window of all `frames`, and how many there were. It is sampled rightly only if that is `count`."""
    filling, seen = _Filling(0, count, samplings), 0
    for seen, frame in enumerate(frames, start=1):
        filling.show(latest := _Resized(frame), seen)
    if not seen:
        raise ValueError("A window needs at least one frame")
    filling.show(latest, count)
    return Window(name, 0.0, count / rate, filling.pixels, count, rate, latest.frame.aspect), seen


def cut_windows(
    frames: Iterable[UprightFrame],
    rate: float,
    samplings: Mapping[str, Sampling],
    length: float,
    hop: float,
    name: str,
    origin: float | None = None,
    skip: int = 0,
) -> Iterator[Window]:
    """Windows of `length` seconds, one every `hop` from `origin`, or else from the first frame's time.

    The first `skip` of them are left out. Each of the others comes with its last frame.

    `frames` come in order of time, at `rate` a second. Where some are missing, the one before stays on show, and a
    window in which there is none is left out. When the frames end, the oldest unfinished window is given too, if at
    least half of it was seen or it is the only one. Only the sampled pixels of unfinished windows are held.
    """
    if not (length > 0 and hop > 0 and rate > 0):
        raise ValueError(f"The length, the hop and the rate must be above 0, and are {length}, {hop} and {rate}")
    unfinished: deque[tuple[int, _Filling]] = deque()
    latest, zero, upcoming, now, given = None, 0.0, skip, 0, skip > 0

    def frame_at(seconds: float) -> int:
        return math.floor(seconds * rate + 0.5 + 1e-6)

    def finished(last: _Resized, ends_by: float = math.inf) -> Window:
        number, filling = unfinished.popleft()
        filling.show(last, filling.stop)
        start, count = zero + number * hop, filling.stop - filling.first
        end = min(start + length, ends_by)
        return Window(name, start, end, filling.pixels, count, rate, last.frame.aspect, is_cut=True)

    for frame in frames:
        if not latest:
            zero = frame.time if origin is None else origin
        now, before, latest = frame_at(frame.time - zero), latest, _Resized(frame)
        while before and unfinished and unfinished[0][1].stop <= now:
            given = True
            yield finished(before)
        while (first := frame_at(upcoming * hop)) <= now:
            if (stop := max(frame_at(upcoming * hop + length), first + 1)) > now:
                unfinished.append((upcoming, _Filling(first, stop, samplings)))
            upcoming += 1
        for _, filling in unfinished:
            filling.show(before or latest, now)
            filling.show(latest, now + 1)
        while unfinished and unfinished[0][1].stop == now + 1:
            given = True
            yield finished(latest)
    if latest and unfinished and (not given or 2 * (now + 1) >= unfinished[0][1].first + unfinished[0][1].stop):
        yield finished(latest, ends_by=zero + (now + 1) / rate)
