"""Where the boxes of one input come from: the user's file, a detector or motion."""

import os
from dataclasses import dataclass

import numpy as np
import torch

from vda_dist.config.schema import Masks, Sampling
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import BoxIndex, DatasetBoxes
from vda_dist.data.boxes.detection import detect, detector_key
from vda_dist.data.boxes.given_boxes import GivenBoxes, box_array, read_boxes
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.inputs import DataInput
from vda_dist.models.layers.masks import person_mask
from vda_dist.video.view_plan import plan_views

_VIDEOS_CHECKED = 5000


@dataclass(frozen=True)
class BoxSource:
    """The boxes that the user has `given` for one input. Without them, they are found as `masks` says."""

    masks: Masks
    given: GivenBoxes | None

    @staticmethod
    def find(videos: DataInput, masks: Masks) -> "BoxSource":
        """Read the file or load the detector, so that a mistake is reported before any work."""
        if masks.boxes is None:
            detector_key(masks)
            return BoxSource(masks, None)
        if os.path.isabs(masks.boxes) or "://" in masks.boxes:
            raise UserError(
                f"masks.boxes={masks.boxes} must be a name, such as boxes.csv, that each folder of videos has."
            )
        folder = videos.location if isinstance(videos.content, Dataset) else videos.content.root
        try:
            return BoxSource(masks, read_boxes(folder / masks.boxes))
        except UserError as error:
            raise UserError(f"masks.boxes: {error}") from error

    def prepare(self, dataset: Dataset, cache: Location, run: ParallelMap, gpu: bool, listen: Listener) -> DatasetBoxes:
        """Return the boxes of the dataset's videos, and find those that the cache lacks."""
        if self.given is None:
            return detect(dataset, self.masks, cache, run, gpu, listen)
        return box_array(self.given, dataset, self.masks.key_frames)


def share_with_a_person(
    dataset: Dataset, stored: DatasetBoxes, sampling: Sampling, map_size: tuple[int, int], threshold: float
) -> float:
    """Return the fraction of central clips in which a person covers a cell of the network's feature map."""
    index = dataset.first(_VIDEOS_CHECKED).index()
    box_index = BoxIndex(stored, index)
    found = 0
    for rows in np.array_split(np.arange(len(index)), 1 + len(index) // 1000):
        boxes = box_index.seen(rows, plan_views(index.frame_counts[rows], index.aspects[rows], sampling, None))
        found += int((person_mask(torch.from_numpy(boxes), *map_size).amax((-2, -1)) >= threshold).sum())
    return found / (len(index) * sampling.clips)
