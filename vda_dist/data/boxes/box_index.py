"""Person boxes on evenly spaced key frames of each video, and how they follow a view's frames, crop and flip.

A video's boxes are [key frames, MAX_BOXES, 5]: left, top, right and bottom as shares of the frame, and a score that
is 0 for an empty place.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.video.views import Rows, Views

MAX_BOXES = 8
Boxes = NDArray[np.float16]


class DatasetBoxes(Protocol):
    """The boxes of a dataset's videos, as the driver sends them to every rank."""

    @property
    def name(self) -> str:
        """Return a hash that changes whenever the boxes do."""

    def reader(self, videos: VideoIndex) -> Callable[[Rows], Boxes]:
        """Return a function that gives the boxes of some rows of the dataset."""


def top_boxes(boxes: NDArray[np.floating]) -> Boxes:
    """Return the boxes with the highest scores among `boxes` [n, 5], padded to [MAX_BOXES, 5]."""
    kept = boxes[np.argsort(-boxes[:, 4], kind="stable")[:MAX_BOXES]]
    return np.pad(kept, [(0, MAX_BOXES - len(kept)), (0, 0)]).astype(np.float16)


class BoxIndex:
    """Gives the boxes of a dataset's videos as they appear in a view."""

    def __init__(self, boxes: DatasetBoxes, videos: VideoIndex) -> None:
        self._read = boxes.reader(videos)
        self._frame_counts = videos.frame_counts

    @staticmethod
    def open(boxes: DatasetBoxes | None, videos: VideoIndex) -> "BoxIndex | None":
        return BoxIndex(boxes, videos) if boxes else None

    def seen(self, rows: Rows, views: Views) -> NDArray[np.float32]:
        """Return the boxes [B, clips, MAX_BOXES, 5] nearest in time to each clip's centre, as fractions of its crop."""
        return as_seen(self._read(rows), self._frame_counts[rows], views)


def as_seen(stored: Boxes, frame_counts: NDArray[np.integer], views: Views) -> NDArray[np.float32]:
    """Map the boxes on key frames, [B, key frames, MAX_BOXES, 5], to the clips, crops and flips of `views`."""
    centres = views.frames[..., views.frames.shape[-1] // 2]
    nearest = ((centres + 0.5) / frame_counts[:, None] * stored.shape[1]).astype(np.int64)
    boxes = stored[np.arange(len(stored))[:, None], nearest].astype(np.float32)
    corner = views.boxes[:, :2]
    extent = views.boxes[:, 2:] - views.boxes[:, :2]
    shift, scale = (np.tile(values, 2)[:, None, None] for values in (corner, extent))
    boxes[..., :4] = np.clip((boxes[..., :4] - shift) / scale, 0, 1)
    boxes[views.flips, :, :, 0:3:2] = 1 - boxes[views.flips, :, :, 2::-2]
    return boxes
