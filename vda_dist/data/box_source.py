"""Where the boxes of one input come from: the user's file, or a detector."""

from dataclasses import dataclass

import numpy as np

from vda_dist.config import Config, Masks
from vda_dist.data.boxes import BoxIndex
from vda_dist.data.dataset import Dataset
from vda_dist.data.detection import detect, detector_key
from vda_dist.data.given_boxes import GivenBoxes, read_boxes, store_boxes
from vda_dist.data.inputs import DataInput
from vda_dist.data.packing import ParallelMap
from vda_dist.data.plan import plan_views
from vda_dist.errors import UserError
from vda_dist.events import Listener, Note
from vda_dist.storage import Location

_FEWEST_WITH_A_PERSON = 0.05


@dataclass(frozen=True)
class BoxSource:
    masks: Masks
    given: GivenBoxes | None

    @staticmethod
    def find(videos: DataInput, masks: Masks) -> "BoxSource":
        """Reads the file or loads the detector, so that a mistake is reported before any work."""
        if masks.boxes is None:
            detector_key(masks)
            return BoxSource(masks, None)
        folder = videos.location if videos.location.is_folder() else videos.location.parent
        try:
            return BoxSource(masks, read_boxes(folder / masks.boxes))
        except UserError as error:
            raise UserError(f"masks.boxes: {error}") from error

    def prepare(self, dataset: Dataset, cache: Location, run: ParallelMap, gpu: bool, listen: Listener) -> Location:
        if self.given is None:
            return detect(dataset, self.masks, cache / "boxes", run, gpu, listen)
        return store_boxes(self.given, dataset, self.masks.key_frames, cache / "boxes")


def check_coverage(role: str, dataset: Dataset, folder: Location, config: Config, listen: Listener) -> None:
    """Report the share of a domain's central clips with a person, and refuse a domain with almost none."""
    index = dataset.index()
    box_index, found = BoxIndex(folder, index.frame_counts), []
    for rows in np.array_split(np.arange(len(index)), 1 + len(index) // 10_000):
        boxes = box_index.seen(rows, plan_views(index.frame_counts[rows], index.aspects[rows], config.sampling, None))
        found.append(((boxes[..., 4] > 0) & (boxes[..., 2:4] > boxes[..., :2]).all(-1)).any(-1))
    share, masks = float(np.concatenate(found).mean()), config.masks
    if share < _FEWEST_WITH_A_PERSON:
        remedy = (
            f"Check that the paths in {masks.boxes} start from the videos' folder."
            if masks.boxes
            else "Raise masks.size or lower masks.min_score for small or dim people, choose another masks.detector "
            "or masks.label, or give boxes with masks.boxes."
        )
        raise UserError(
            f"{role}: only {share:.1%} of its clips show a {masks.label}, and method={config.method.name} "
            f"learns from those parts of the picture. {remedy}"
        )
    listen(Note(f"{share:.0%} of the {role}'s clips show a {masks.label}."))
