"""From windows of pixels to what finding events needs of them. Only windows in which something moves are classified."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from PIL import Image

from vda_dist.config.schema import Sampling
from vda_dist.evaluation.event_merging import is_declining
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.stillness import THUMBNAILS

T = TypeVar("T")
_PICTURE_SIDE = 200


@dataclass(frozen=True, slots=True)
class ScoredWindow:
    """A model's answer for one window. No threshold has a part in it. The defaults are those of a still window."""

    path: str
    start: float
    end: float
    action: str = ""  # Its best class other than `background`
    score: float = 0.0  # How likely it is to show that class
    is_judged: bool = True  # False if it is too unlike anything that the model knows
    camera: str | None = None  # The target whose statistics were used
    appearance: bytes = field(default=b"", repr=False)  # In half precision, if the window counts towards the drift
    picture: bytes = field(default=b"", repr=False)  # Its middle frame as a JPEG, if an event can peak in it


@dataclass(frozen=True)
class RecordingEnd:
    """No more windows of `path` follow. `seconds` is where it ends, or 0 if that is not known."""

    path: str
    seconds: float


@dataclass(frozen=True)
class WindowScorer:
    """Scores windows with `classify`, up to `batch_size` at a time. Given their `samplings`, it also takes pictures."""

    classify: Callable[[Sequence[Window]], Iterable[ScoredWindow]]
    batch_size: int
    samplings: Mapping[str, Sampling] | None = None

    def scored(self, items: Iterable[Window | T]) -> Iterator[ScoredWindow | T]:
        """Yield the `items` in order, with each window's answer in its place."""
        batch: list[Window] = []
        previous: ScoredWindow | None = None

        def score_the_batch() -> Iterator[ScoredWindow]:
            nonlocal previous
            for window, scored in zip(batch, self.classify(batch) if batch else (), strict=True):
                can_be_a_peak = not is_declining(scored, previous)
                previous = scored
                yield replace(scored, picture=self._picture(window)) if can_be_a_peak else scored
            batch.clear()

        for item in items:
            if isinstance(item, Window) and not item.is_still:
                batch.append(item)
                if len(batch) == self.batch_size:
                    yield from score_the_batch()
            else:
                yield from score_the_batch()
                previous = None
                yield ScoredWindow(item.name, item.start, item.end) if isinstance(item, Window) else item
        yield from score_the_batch()

    def _picture(self, window: Window) -> bytes:
        """Return the window's middle frame as a JPEG, as the model sees it, from the largest sampling."""
        if not self.samplings:
            return b""
        seen = [(name, sampling) for name, sampling in self.samplings.items() if name != THUMBNAILS]
        name, sampling = max(seen, key=lambda named: named[1].size)
        clips = window.pixels[name]
        frames = clips.reshape(-1, *clips.shape[2:])
        aspect = min(max(window.aspect, 0.25), 4) if sampling.fit == "stretch" else 1.0
        size = round(_PICTURE_SIDE * min(aspect, 1)), round(_PICTURE_SIDE / max(aspect, 1))
        content = io.BytesIO()
        Image.fromarray(frames[len(frames) // 2]).resize(size).save(content, "JPEG")
        return content.getvalue()
