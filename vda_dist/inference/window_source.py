"""Reading all the videos of one call as windows, with their boxes, a progress bar and a report of what was skipped."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from vda_dist.config.schema import Masks
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress
from vda_dist.core.skipped import Skipped
from vda_dist.data.boxes.given_boxes import GivenBoxes, on_key_frames
from vda_dist.data.inputs import report_skipped
from vda_dist.inference.decoder_choice import DecoderChoice
from vda_dist.inference.given_videos import Given, Stored, readings
from vda_dist.inference.seen_videos import SeenVideos
from vda_dist.inference.window_boxes import boxes_beside
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.window_reader import WindowReader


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
        total = sum(given.count for given in inputs)
        done = 0
        unreadable: list[Skipped] = []
        for given in inputs:
            boxes = self._user_boxes(given)
            prefix = given.prefix if isinstance(given, Stored) else ""
            windows_read = 0
            for reading in readings(given, reader, self.decoder, self.context, self.seen):
                total += reading.count - 1  # Until now, this video counted as one window.
                for result in reading.results:
                    if isinstance(result, Skipped):
                        unreadable.append(result)
                        skipped.append(result)
                    else:
                        windows_read += 1
                        yield self._with_boxes(result, boxes, prefix, reading.is_whole)
                    done += 1
                    self.listen(Progress("Classifying", done, total))
            if isinstance(given, Stored):
                skipped += [replace(skip, path=prefix + skip.path) for skip in given.videos.content.skipped]
                given.videos.report_unused(windows_read, self.listen)
        if done < total:  # Several lost windows in a row are reported as one.
            self.listen(Progress("Classifying", total, total))
        skipped.sort(key=lambda skip: skip.path)
        if unreadable and len(unreadable) == done:
            raise _nothing_readable(inputs, unreadable[0])
        report_skipped(skipped, self.listen, every_skip)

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
        return replace(window, boxes=window_boxes)


def _nothing_readable(inputs: list[Given], first: Skipped) -> UserError:
    if sum(given.count for given in inputs) == 1:
        return UserError(f"{first.path} cannot be read: {first.reason}.")
    where = f"in {inputs[0].videos.location}" if len(inputs) == 1 and isinstance(inputs[0], Stored) else "of the list"
    return UserError(f"No video {where} can be read. For one, {first.path}: {first.reason}.")
