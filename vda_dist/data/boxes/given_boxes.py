"""Boxes that the user supplies, as a CSV file beside the videos."""

import hashlib
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import MAX_BOXES, Boxes, top_boxes
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.packing.cached_dataset import ENTRY, CachedDataset
from vda_dist.data.sources.numerals import Numerals
from vda_dist.data.sources.tables import clean_path, find_table
from vda_dist.video.entries import Box
from vda_dist.video.views import Rows

COLUMNS = ("path", "time", "left", "top", "right", "bottom", "score")
# A video's boxes at each time that has any row.
GivenBoxes = dict[str, dict[float, list[list[float]]]]


def read_boxes(file: Location) -> GivenBoxes:
    """Read and check a CSV file of boxes."""
    given: GivenBoxes = defaultdict(lambda: defaultdict(list))
    table = find_table(file, COLUMNS)
    numerals = Numerals((cells[name] for _, cells in table.rows(COLUMNS, ()) for name in COLUMNS[1:]), table.delimiter)
    for line, cells in table.rows(COLUMNS, required=COLUMNS[:-1]):
        where = table.where(line)
        time = numerals.seconds(cells["time"], where)
        box = [numerals.number(cells[column] or "1", where) for column in COLUMNS[2:]]
        left, top, right, bottom, score = box
        if not (0 <= left <= right <= 1 and 0 <= top <= bottom <= 1 and 0 <= score <= 1):
            raise UserError(
                f"{where}: give the time in seconds, and the sides and the score from 0 to 1 (not in pixels), "
                "with left before right and top before bottom."
            )
        given[unicodedata.normalize("NFC", clean_path(cells["path"]))][time].append(box)
    return given


def require_any(given: GivenBoxes, paths: Sequence[str]) -> None:
    """Raise `UserError` unless at least one of the videos at `paths` has a row."""
    if not any(given.get(unicodedata.normalize("NFC", path)) for path in paths):
        raise UserError(
            f"masks.boxes: no row names any of these videos, such as {paths[0]}. Paths start from the "
            "videos' folder. A row with score 0 says that nobody is there."
        )


def on_key_frames(given: GivenBoxes, path: str, frames: int, fps: float, start: float | None, key_frames: int) -> Boxes:
    """Return a video's boxes on its key frames, each of which takes those of the nearest given time.

    A video with no row has nobody in it. `start` is that of a segment, and None for a whole video.
    """
    if not (by_time := given.get(unicodedata.normalize("NFC", path))):
        return np.zeros((key_frames, MAX_BOXES, 5), np.float16)
    times = np.array(sorted(by_time))
    if start is None and times[-1] > 1.1 * frames / fps + 1:
        raise UserError(
            f"masks.boxes: {path} lasts {frames / fps:.1f} seconds, but has a box at time {times[-1]:g}. "
            "Give times in seconds, not frame numbers."
        )
    wanted = (start or 0) + np.floor((np.arange(key_frames) + 0.5) * frames / key_frames) / fps
    nearest_times = times[np.abs(wanted[:, None] - times).argmin(1)]
    return np.stack([top_boxes(np.array(by_time[time])) for time in nearest_times])


def within(boxes: Boxes, zoom_box: Box | None) -> Boxes:
    """Return `boxes`, [..., 5], as fractions of the `zoom_box` if there is one. Those outside it are left no area."""
    if not zoom_box:
        return boxes
    corner = np.tile([zoom_box.left, zoom_box.top], 2)
    extent = np.tile([zoom_box.width, zoom_box.height], 2)
    moved = boxes.copy()
    moved[..., :4] = np.clip((boxes[..., :4] - corner) / extent, 0, 1)
    return moved


@dataclass(frozen=True)
class BoxArray:
    """A user's boxes on the key frames of a dataset. They are mostly zeros, so they travel `compressed`."""

    name: str
    key_frames: int
    compressed: bytes

    def reader(self, videos: VideoIndex) -> Callable[[Rows], Boxes]:
        boxes = np.frombuffer(zlib.decompress(self.compressed), np.float16).reshape(-1, self.key_frames, MAX_BOXES, 5)
        return lambda rows: boxes[rows]


def box_array(given: GivenBoxes, dataset: Dataset, key_frames: int) -> BoxArray:
    require_any(given, dataset.column("path"))
    boxes = np.zeros((dataset.videos, key_frames, MAX_BOXES, 5), np.float16)
    columns = (dataset.column(name) for name in ("path", "frames", "fps", "start"))
    for row, (path, frames, fps, start) in enumerate(zip(*columns, strict=True)):
        boxes[row] = on_key_frames(given, path, frames, fps, start, key_frames)
    if isinstance(dataset, CachedDataset):  # Only the cache holds zoomed videos.
        for row, entry in enumerate(dataset.column("entry")):
            boxes[row] = within(boxes[row], ENTRY.validate_json(entry).box)
    name = hashlib.sha256(f"{boxes.shape}".encode() + boxes.tobytes()).hexdigest()[:32]
    return BoxArray(name, key_frames, zlib.compress(boxes.tobytes()))
