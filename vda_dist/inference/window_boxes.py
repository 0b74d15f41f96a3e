"""The person boxes of windows, for a method that needs masks: from the user's file, a detector or motion."""

from collections.abc import Sequence

import numpy as np
import torch

from vda_dist.config.schema import Masks
from vda_dist.core.errors import UserError
from vda_dist.data.boxes.box_index import Boxes
from vda_dist.data.boxes.box_source import BoxSource
from vda_dist.data.boxes.detection import detector_key, find_boxes, key_frame_normalisation
from vda_dist.data.boxes.given_boxes import GivenBoxes, require_any
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.inference.given_videos import Given, Stored
from vda_dist.inference.window_clips import rgb_clips
from vda_dist.video.reading.upright import Pixels


def boxes_beside(given: Given, masks: Masks) -> GivenBoxes | None:
    """Return the user's boxes for these videos, or None if they are to be found. Mistakes are reported now."""
    if masks.boxes is None:
        detector_key(masks)  # This refuses a detector that cannot be used.
        return None
    if not isinstance(given, Stored):
        raise needs_a_path(masks, given.name)
    boxes = BoxSource.find(given.videos, masks).given
    assert boxes is not None
    content = given.videos.content
    paths = content.column("path") if isinstance(content, Dataset) else [entry.path for entry in content.entries]
    require_any(boxes, paths)
    return boxes


def needs_a_path(masks: Masks, name: str) -> UserError:
    """Return the error for a video that is in memory, and so has no file of boxes beside it."""
    return UserError(
        f"This model reads its boxes from the file {masks.boxes} beside the videos, and {name} has no folder. "
        "Give a path, or train without masks.boxes."
    )


def detect_boxes(key_frames: Sequence[Pixels], masks: Masks, device: torch.device) -> Boxes:
    """Return the boxes, [videos, K, MAX_BOXES, 5], on each video's `key_frames`, [K, frames, size, size, 3]."""
    mean, std = key_frame_normalisation(masks, device)
    return np.concatenate([find_boxes(rgb_clips([pixels], mean, std, device), masks) for pixels in key_frames])
