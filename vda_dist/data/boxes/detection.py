"""Finding the boxes of a dataset with a detector or by motion, one shard a task. Finished shards are kept."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from vda_dist.config.schema import Masks, Sampling
from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.hashing import digest
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import MAX_BOXES, Boxes, top_boxes
from vda_dist.data.cache.filling import Task, fill
from vda_dist.data.cache.layout import store_of
from vda_dist.data.cache.records import Records
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import Store
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.readers import ClipReader
from vda_dist.models.backbone import weights_fingerprint
from vda_dist.models.detector import Detector
from vda_dist.video.views import Rows

VERSION = 1  # Part of the key.
_PAIR_GAP = 3  # Motion is measured between two frames that are this far apart,
_PAIR_SIZE = 112  # and squeezed to this square.
_LOADING = threading.Lock()  # transformers patches torch while it loads a model.


@cache
def _detector(name: str, label: str, device: torch.device, may_round: bool) -> Detector:
    return Detector(name, label, device, may_round)


def loaded_detector(masks: Masks, device: torch.device) -> Detector:
    with _LOADING:
        return _detector(masks.detector_name, masks.label, device, masks.precision == "auto")


def key_frame_sampling(masks: Masks) -> Sampling:
    """Return the sampling of the frames in which boxes are found."""
    if masks.by_motion:
        return Sampling(masks.key_frames, frames=2, stride=_PAIR_GAP, size=_PAIR_SIZE, fit="stretch")
    return Sampling(masks.key_frames, size=masks.size, fit="stretch")


def key_frame_normalisation(masks: Masks, device: torch.device) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the deviation by which the key frames must be normalised for `find_boxes`."""
    if masks.by_motion:
        return (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
    detector = loaded_detector(masks, device)
    return detector.mean, detector.std


def find_boxes(key_frames: Tensor, masks: Masks) -> Boxes:
    """Return the boxes [videos, K, MAX_BOXES, 5] on normalised key frames [videos, K, frames, 3, size, size]."""
    if masks.by_motion:
        from vda_dist.data.boxes.movers import mover_boxes  # OpenCV is slow to import.

        pixels = (255 * key_frames).round().byte().movedim(-3, -1).contiguous().cpu().numpy()
        return np.stack([mover_boxes(pairs) for pairs in pixels])
    found = loaded_detector(masks, key_frames.device)(key_frames.flatten(0, 2), masks.min_score)
    return np.stack([top_boxes(boxes.numpy()) for boxes in found]).reshape(len(key_frames), -1, MAX_BOXES, 5)


@cache
def detector_key(masks: Masks) -> str:
    """Return the detector's cache key. The detector is tried once, which reveals a bad name, class or size."""
    if masks.by_motion:
        return digest(VERSION, "motion", masks.key_frames)
    detector = loaded_detector(masks, CPU)
    try:
        detector(torch.zeros(1, 3, masks.size, masks.size), masks.min_score)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"{masks.detector_name} cannot take masks.size={masks.size} ({error}). Try another size."
        ) from error
    weights = weights_fingerprint(detector.model)
    # The key of boxes that were found in fp32 does not include the precision.
    rounding = [] if masks.precision == "fp32" else [masks.precision]
    return digest(VERSION, weights, masks.label.lower(), masks.key_frames, masks.size, masks.min_score, *rounding)


@dataclass(frozen=True)
class DetectedBoxes:
    """The boxes that `detect` has left in the cache. One that is lost or damaged is found again, on the CPU."""

    name: str
    store: Store
    masks: Masks

    def reader(self, videos: VideoIndex) -> Callable[[Rows], Boxes]:
        keys = videos.picture_keys
        records = Records(self.store, keys, self.store.locate(keys))

        def detect_again(lost: Rows) -> list[Record]:
            return _detect_records(self.masks, videos.part(lost), CPU)

        return lambda rows: unpacked(records.read(rows, detect_again))


def box_store(cache: Location, masks: Masks) -> Store:
    return store_of(cache, "boxes", detector_key(masks))


def unpacked(records: Sequence[bytes]) -> Boxes:
    """Return the boxes in cached `records`, as [videos, key frames, MAX_BOXES, 5]."""
    return np.frombuffer(b"".join(records), np.float16).reshape(len(records), -1, MAX_BOXES, 5)


def detect(
    dataset: Dataset, masks: Masks, cache: Location, run: ParallelMap, gpu: bool, listen: Listener
) -> DetectedBoxes:
    """Find the boxes of the videos for which the cache has none."""
    store = box_store(cache, masks)
    title = "Finding what moves" if masks.by_motion else f"Finding each {masks.label}"
    task = Task(partial(_detect_records, masks), gpu and not masks.by_motion, title)
    fill(store, dataset.index(), task, run, listen)
    return DetectedBoxes(digest(dataset.fingerprint, detector_key(masks)), store, masks)


def _detect_records(masks: Masks, videos: VideoIndex, device: torch.device) -> list[Record]:
    sampling = key_frame_sampling(masks)
    mean, std = key_frame_normalisation(masks, device)
    decoder = build_decoder("pyav", DecodeSettings(sampling.size, mean, std, device, threads=1))
    reader = ClipReader(videos, sampling, decoder)
    boxes = []
    # A CPU takes one video at a time, so that no other video in the batch changes the rounding.
    size = reader.pass_size if device.type == "cuda" else 1
    for rows in np.array_split(np.arange(len(videos)), math.ceil(len(videos) / size)):
        boxes.append(find_boxes(reader.read(rows, None).inputs, masks))
    contents = (video_boxes.tobytes() for video_boxes in np.concatenate(boxes))
    return list(map(Record, videos.picture_keys.tolist(), videos.content_ids.tolist(), contents))
