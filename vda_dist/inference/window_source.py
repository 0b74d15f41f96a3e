"""Reading all the videos of one call as windows, with their boxes, a progress bar and a report of what was skipped."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from vda_dist.config.schema import Masks
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress
from vda_dist.core.skipped import Skipped
from vda_dist.data.boxes.given_boxes import GivenBoxes, on_key_frames, within
from vda_dist.data.inputs import report_skipped
from vda_dist.inference.decoder_choice import DecoderChoice
from vda_dist.inference.given_videos import Given, Stored, readings
from vda_dist.inference.seen_videos import SeenVideos
from vda_dist.inference.window_boxes import boxes_beside
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.window_reader import Reading, WindowReader

T = TypeVar("T")


@dataclass(frozen=True)
class WindowSource:
    """Reads videos for a predictor."""

    decoder: DecoderChoice
    context: DistributedContext
    seen: SeenVideos
    masks: Mapping[str, Masks]  # The settings of each run that needs boxes, by its key in `Window.boxes`
    listen: Listener

    def windows(
        self, inputs: list[Given], reader: WindowReader, skipped: list[Skipped], every_skip: bool
    ) -> Iterator[Window]:
        """Yield the windows of all `inputs`. What cannot be read is added to `skipped`, and reported at the end.

        If nothing at all can be read, it raises a `UserError`.
        """
        report = ReadingReport(inputs, skipped, self.listen)
        for given in inputs:
            for reading in self.readings(given, reader):
                yield from report.windows(reading.count, reading.results)
            report.end_input(given)
        report.end(every_skip)

    def readings(self, given: Given, reader: WindowReader) -> Iterator[Reading]:
        """Yield a reading of each video, in order of path and time. Its windows have the user's boxes."""
        boxes = self._user_boxes(given)
        prefix = given.prefix if isinstance(given, Stored) else ""

        def with_boxes(reading: Reading) -> Iterator[Window | Skipped]:
            for result in reading.results:
                if isinstance(result, Skipped):
                    yield result
                else:
                    yield self._with_boxes(result, boxes, prefix, reading.is_whole)

        for reading in readings(given, reader, self.decoder, self.context, self.seen):
            yield replace(reading, results=with_boxes(reading))

    def _user_boxes(self, given: Given) -> dict[str, GivenBoxes]:
        """Return the boxes of each run that reads them from a file, by its key in `Window.boxes`."""
        found = {key: boxes_beside(given, masks) for key, masks in self.masks.items()}
        return {key: boxes for key, boxes in found.items() if boxes is not None}

    def _with_boxes(self, window: Window, user_boxes: Mapping[str, GivenBoxes], prefix: str, is_whole: bool) -> Window:
        path = window.name.removeprefix(prefix)
        start = None if is_whole else window.start
        window_boxes = {
            key: on_key_frames(boxes, path, window.frames, window.rate, start, self.masks[key].key_frames)
            for key, boxes in user_boxes.items()
        }
        return replace(window, boxes={key: within(boxes, window.zoom_box) for key, boxes in window_boxes.items()})


class ReadingReport:
    """Shows the progress through the videos of `inputs`, and adds what cannot be read to `skipped`."""

    def __init__(self, inputs: list[Given], skipped: list[Skipped], listen: Listener) -> None:
        self._inputs = inputs
        self._skipped = skipped
        self._listen = listen
        self._total = sum(given.count for given in inputs)
        self._done = 0
        self._unreadable: list[Skipped] = []
        self._windows_of_input = 0

    def windows(self, count: int, results: Iterable[T | Skipped]) -> Iterator[T]:
        """Yield those of one video's `count` windows that could be read."""
        self._total += count - 1  # Until now, this video counted as one window.
        for result in results:
            if isinstance(result, Skipped):
                self._unreadable.append(result)
                self._skipped.append(result)
            else:
                self._windows_of_input += 1
                yield result
            self._done += 1
            self._listen(Progress("Classifying", self._done, self._total))

    def end_input(self, given: Given) -> None:
        """Note the files that were left out when one of the inputs was listed."""
        if isinstance(given, Stored):
            self._skipped += [replace(skip, path=given.prefix + skip.path) for skip in given.videos.content.skipped]
            given.videos.report_unused(self._windows_of_input, self._listen)
        self._windows_of_input = 0

    def end(self, every_skip: bool) -> None:
        """Report what was skipped, or raise a `UserError` if nothing at all could be read."""
        if self._done < self._total:  # Several lost windows in a row are reported as one.
            self._listen(Progress("Classifying", self._total, self._total))
        self._skipped.sort(key=lambda skip: skip.path)
        if self._unreadable and len(self._unreadable) == self._done:
            raise _nothing_readable(self._inputs, self._unreadable[0])
        report_skipped(self._skipped, self._listen, every_skip)


def _nothing_readable(inputs: list[Given], first: Skipped) -> UserError:
    if sum(given.count for given in inputs) == 1:
        return UserError(f"{first.path} cannot be read: {first.reason}.")
    where = f"in {inputs[0].videos.location}" if len(inputs) == 1 and isinstance(inputs[0], Stored) else "of the list"
    return UserError(f"No video {where} can be read. For one, {first.path}: {first.reason}.")
