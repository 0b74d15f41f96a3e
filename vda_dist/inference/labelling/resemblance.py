"""Finding which of a model's cameras some footage looks like, from a small sample of its windows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np

from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.evaluation.appearance import Appearance, CameraAppearance
from vda_dist.inference.drift import drift_of
from vda_dist.inference.given_videos import Stored
from vda_dist.inference.labelling.catalogue import Catalogue
from vda_dist.inference.labelling.task import LabellingTask
from vda_dist.inference.predictor import Predictor
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.windows.cutting import Window
from vda_dist.video.windows.window_reader import Windowing

T = TypeVar("T")
_VIDEOS = 16  # The sample is spread over so many videos.
_WINDOWS = 32
_LISTED_ROWS = 8  # In footage that is mostly still, the list's rows are where something is known to move.


def resembled_camera(
    predictor: Predictor,
    cameras: Mapping[str, CameraAppearance],
    footage: DataInput,
    task: LabellingTask,
    window: float | None,
) -> str | None:
    """Return the camera from which `footage` has drifted least, or None if it has drifted from all `cameras`.

    `footage` holds the videos of `task`. `window` says how a target is cut, as for `Predictor.predict`.
    """
    windows = (sampled for sampled in _sample(predictor, footage, task, window) if not sampled.is_still)
    windows_left = islice(windows, _WINDOWS + _LISTED_ROWS)
    appearances: list[Appearance] = []
    paths: list[str] = []
    while batch := list(islice(windows_left, predictor.batch_size)):
        appearances += list(predictor.appearance(batch))
        paths += [sampled.name for sampled in batch]
    if len(paths) < 2:  # That shows no drift, and is too little to adapt a new camera to.
        return next(iter(cameras))
    _, recordings = np.unique(paths, return_inverse=True)
    drifts = {name: drift_of(camera, np.array(appearances), recordings.tolist()) for name, camera in cameras.items()}
    nearest = min(drifts, key=drifts.__getitem__)
    return nearest if drifts[nearest] <= 1 else None


def _sample(predictor: Predictor, footage: DataInput, task: LabellingTask, window: float | None) -> Iterator[Window]:
    """Return windows from all over the footage, and decode no others. A packed dataset is read from its start."""
    listing = footage.content
    if not isinstance(listing, Listing):
        return predictor.prepare(Stored(footage), 0 if window == 0 else None)
    catalogue = Catalogue(footage, task.file.location.parent)
    entries = list(_spread_windows(catalogue, predictor.windowing(window, None)))
    rows = [replace(row, folder=task.catalogue.folder_of(row)) for _, row, _ in task.listed(task.file.read())]
    for row in _spread(rows, _LISTED_ROWS):
        if entry := catalogue.entry(row):
            entries.append(replace(entry, span=row.span and _middle(row.span, window or predictor.window)))
    sample = Listing(listing.root, list(dict.fromkeys(entries)), [], [])
    return predictor.prepare(Stored(replace(footage, content=sample)), window=0)


def _spread_windows(catalogue: Catalogue, windowing: Windowing | None) -> Iterator[Entry]:
    """Yield evenly spaced windows of evenly spaced videos. A video that is too short to cut is taken whole."""
    paths = _spread(catalogue.paths, _VIDEOS)
    for path in paths:
        entry = catalogue.original(path).entry
        cut = None
        with suppress(UnreadableVideo, OSError):  # Decoding will give the reason.
            extent = catalogue.extent(path)
            cut = windowing.cut(extent.end - extent.start) if windowing else None
        if not cut:
            yield entry
            continue
        for number in _spread(range(cut.count), _WINDOWS // len(paths)):
            yield replace(entry, span=replace(cut, start=extent.start).span(number, number))


def _spread(values: Sequence[T], count: int) -> list[T]:
    """Return `count` evenly spaced values, or all if there are no more."""
    count = min(count, len(values))
    return [values[(2 * number + 1) * len(values) // (2 * count)] for number in range(count)]


def _middle(span: Span, seconds: float) -> Span:
    """Return the middle `seconds` of a span, or all of it if it is no longer."""
    margin = max(span.end - span.start - seconds, 0) / 2
    return Span(span.start + margin, span.end - margin)
