"""Classifying videos with a finished run, or with the mean of several runs' probabilities."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress, log, warning
from vda_dist.core.gpus import choose_device
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location, PathLike
from vda_dist.data.boxes.given_boxes import GivenBoxes, on_key_frames
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.decoding.decoder import WantedDecoder
from vda_dist.data.footage import Footage
from vda_dist.data.inputs import DataInput, report_skipped
from vda_dist.data.labelled import find_labelled, without_taught
from vda_dist.data.loading.readers import pass_size
from vda_dist.data.packing.upright import Pixels
from vda_dist.data.sources.listing import Selection
from vda_dist.evaluation.accuracy import Answers, Score, score_answers
from vda_dist.evaluation.rejection import reject_background, rejection_threshold
from vda_dist.inference import stillness
from vda_dist.inference.decoder_choice import DecoderChoice
from vda_dist.inference.drift import LATEST, Drift
from vda_dist.inference.events.connection import Patience, Watch
from vda_dist.inference.events.finding import EventFinder, checked_hop, whole_recordings
from vda_dist.inference.events.live import Follower
from vda_dist.inference.events.stream_source import StreamSource
from vda_dist.inference.given_videos import Data, Given, Stored, checked, readings
from vda_dist.inference.loaded_run import BOXES, LoadedRun, RunAnswers, check_camera
from vda_dist.inference.seen_videos import SeenVideos
from vda_dist.inference.window_boxes import boxes_beside
from vda_dist.inference.window_reader import Windowing, WindowReader
from vda_dist.inference.windows import Window

_SHORTEST_WINDOW = 0.2
_SHORTEST_HOP = 0.05
_STREAM_CHECKS = 20  # Windows between two looks at a stream's drift


@dataclass(frozen=True)
class Prediction:
    """`start` and `end` are in seconds. `probabilities` has every class."""

    path: str
    label: str
    confidence: float
    start: float
    end: float
    probabilities: dict[str, float]
    fits: bool  # Whether it shows any of the classes. If not, `label` is only the least unlikely one.
    is_window: bool = False  # Whether it is of one of the windows into which a video was cut
    camera: str | None = None  # The target whose statistics were used, if the model has several

    @property
    def shown_label(self) -> str | None:
        """A whole clip always gets its best class. A window of a recording gets none unless it fits."""
        return self.label if self.fits or not self.is_window else None


class Predictor:
    """The model of a finished run, or the mean of several runs' probabilities. Threads may share one.

    `samplings` are the pixels that it needs of a video, by name, and `packing` is the form of its training videos.
    `window` is the seconds into which long videos are cut unasked, and `batch_size` suits `classify` on its device.
    `cameras` name the targets that it was adapted to. A video is from `camera`, or else from the nearest of them.
    It computes on `device`, and reads packed videos with `decoder`, as `vda_dist.load` describes. If either
    gives way, `listen_to_hardware` is told in place of `listen`: a server logs that, but nothing about its videos.
    """

    def __init__(
        self,
        *runs: PathLike,
        listen: Listener = log,
        sensitivity: float | None = None,
        camera: str | None = None,
        device: str = "auto",
        decoder: WantedDecoder = "auto",
        listen_to_hardware: Listener | None = None,
    ) -> None:
        if not runs:
            raise UserError("No run is named. Give the output of `vda train` or `vda tune`.")
        if sensitivity is not None and not 0 < sensitivity < 1:
            raise UserError(f"A sensitivity of {sensitivity} cannot be used. Give one above 0 and below 1.")
        self.device = choose_device(str(device), listen_to_hardware or listen)
        self._runs, self._listen = [LoadedRun(Location.parse(run), self.device) for run in runs], listen
        self._first = first = self._runs[0]
        self._warned, self.camera = False, camera
        self.cameras = list(dict.fromkeys(name for run in self._runs for name in run.camera_names))
        self.check_camera(camera)
        self._watching = max(self._runs, key=lambda run: len(run.camera_names))  # The run that says what has drifted
        self.classes, self.class_map = first.classes, first.class_map
        self.sensitivity = sensitivity or first.config.sensitivity
        self.background = next((run.config.background for run in self._runs if run.config.background), None)
        for run in self._runs:
            if odd := set(run.classes) ^ set(first.classes):
                raise UserError(
                    f"{first.location} and {run.location} cannot be fused: only one has the class '{min(odd)}'."
                )
        self.packing = replace(first.packing, short_side=max(run.packing.short_side for run in self._runs))
        self.window = Windowing.of(first.seconds).length
        self.samplings = stillness.samplings_for(first.still_classes, self.background)
        self._names = [self._name_inputs(run, number) for number, run in enumerate(self._runs)]
        as_trained = decoder == "auto" and first.config.loader.decoder == "pyav"
        self._decoder = DecoderChoice("pyav" if as_trained else decoder, self.device, listen_to_hardware or listen)
        self._context = DistributedContext(device=self.device, threads=cpu_count())
        self.batch_size = min(pass_size(sampling, self.device) for sampling in self.samplings.values())
        self._latest, self._seen = threading.local(), SeenVideos.by_all([run.seen for run in self._runs])
        if sensitivity is not None:
            self.warn_without_gate()

    def warn_without_gate(self) -> None:
        """Say, once, if it can reject nothing but still pictures."""
        if not self._warned and not any(run.has_gate for run in self._runs):
            self._warned = True
            lack = "so all that moves fits a class, whatever the sensitivity. Train it again for one that has"
            self._listen(warning(f"{self._first.location} has stored no limits, {lack}."))

    @property
    def skipped(self) -> list[Skipped]:
        """What this thread's latest call could not read."""
        return getattr(self._latest, "skipped", [])

    @property
    def drift(self) -> dict[str, float]:
        """By camera, how far the last videos of this thread's latest call had drifted. Above 1, they had."""
        return watch.scores if (watch := getattr(self._latest, "drift", None)) else {}

    def check_camera(self, camera: str | None) -> None:
        check_camera(camera, self.cameras)

    def watch_drift(self, every: int = LATEST) -> Drift:
        """A new watch, for `classify`. It warns through this predictor's listener."""
        self._latest.drift = drift = Drift(self._watching.cameras, self._listen, every)
        return drift

    def evaluate(
        self, data: PathLike, video_list: str | None = None, split: str | None = None, *, open_set: bool = False
    ) -> Score:
        """Scores the answers of `predict` with `window=0`. The run's class map applies to `data` too.

        With `open_set`, `data` may hold classes that the model lacks, and their right answer is to fit nothing.
        """
        skipped = self._new_call()
        selection = Selection(video_list, split, self._first.class_map)
        videos = find_labelled("DATA", os.fspath(data), self.packing, selection, self.classes, open_set, "--open-set")
        if taught := [run.taught for run in self._runs if run.taught is not None]:
            videos = without_taught(videos, Footage.joined(taught), self._listen)
        guesses, misfits, labels = [], [], []
        for batch in self._batches(self._windows([Stored(videos)], None, skipped, every_skip=False)):
            probabilities, misfit, _ = self._answers(batch)
            guesses.append(probabilities.argmax(1))
            misfits.append(misfit)
            labels += [window.label or "" for window in batch]
        answers = Answers(np.concatenate(guesses), np.concatenate(misfits), self.sensitivity)
        return score_answers(answers, labels, self.classes, skipped, open_set, self.background)

    def predict(
        self,
        data: Data,
        window: float | None = None,
        video_list: str | None = None,
        split: str | None = None,
        *,
        rate: float | None = None,
        hop: float | None = None,
        camera: str | None = None,
    ) -> list[Prediction]:
        """Predict each video: a list's in its order, and those at one path in order of path and time.

        `data` is a path, the bytes of a video file, RGB frames (uint8 [T, H, W, 3], at `rate` a second), or a list of
        these. A `window` of 0 seconds cuts no video, and None only long ones. Windows start about `hop` seconds apart,
        and adjoin without it.
        """
        self.check_camera(camera)
        windows, drift = self.prepare(data, window, video_list, split, rate=rate, hop=hop), self.watch_drift()
        predictions = [each for batch in self._batches(windows) for each in self.classify(batch, drift, camera)]
        drift.check()
        return predictions

    def events(
        self,
        data: Data,
        window: float | None = None,
        video_list: str | None = None,
        split: str | None = None,
        *,
        rate: float | None = None,
        hop: float | None = None,
        live: bool | None = None,
        camera: str | None = None,
    ) -> EventFinder:
        """An iterator of the `Event`s in uncut videos, each as it ends. `data` is as for `predict`, or a stream.

        A stream is an RTSP or HTTP address, a named pipe, or "-". `live` says whether it may be dropped from and
        connected to again. By default, that is found out.
        """
        self.warn_without_gate()
        self.check_camera(camera)
        window = self.window if window is None else window
        self.windowing(window, hop := checked_hop(window, hop))
        source = StreamSource.of(data)
        drift = self.watch_drift(_STREAM_CHECKS if source else LATEST)
        classify = partial(self.classify, drift=drift, camera=camera)
        if source:
            if video_list or split:
                raise UserError("A list of videos and a split apply to a folder, and not to a stream.")
            watch = Watch(source, self.samplings, self.packing.short_side, window, hop, live, Patience())
            return EventFinder(
                Follower(watch, self._listen), classify, 1, self.samplings, {source.name: ""}, drift.check
            )
        if isinstance(data, str | os.PathLike):
            videos = DataInput.find("VIDEOS", os.fspath(data), self.packing, Selection(video_list, split))
            videos, places = whole_recordings(videos)
            windows = self.prepare(Stored(videos), window, hop=hop)
        else:
            windows, places = self.prepare(data, window, video_list, split, rate=rate, hop=hop), {}
        return EventFinder(windows, classify, self.batch_size, self.samplings, places, drift.check)

    def prepare(
        self,
        data: Data | Stored,
        window: float | None = None,
        video_list: str | None = None,
        split: str | None = None,
        *,
        rate: float | None = None,
        hop: float | None = None,
    ) -> Iterator[Window]:
        """The first half of `predict`: it decodes windows as they are asked for, and runs no network.

        What cannot be read goes to `skipped`. If nothing can be, the iterator raises a `UserError` with the reason.
        """
        skipped = self._new_call()
        windowing = self.windowing(window, hop)
        given = checked(data, self.packing, Selection(video_list, split), rate)
        for videos in (each.videos for each in given if isinstance(each, Stored)):
            if (window or hop) and isinstance(videos.content, Dataset):
                raise UserError(f"{videos.location} is packed, and windows are cut from original videos. Give those.")
        return self._windows(given, windowing, skipped, every_skip=True)

    def classify(
        self, windows: Sequence[Window], drift: Drift | None = None, camera: str | None = None
    ) -> list[Prediction]:
        """The second half of `predict`: one pass of each run's network over all `windows`, which `drift` is shown."""
        if not windows:
            return []
        probabilities, misfits, seen = self._answers(windows, camera)
        for window, name, looks, lively in zip(windows, seen.cameras, seen.looks, seen.lively, strict=True):
            if drift and lively and not window.is_still:
                drift.add(name, looks)
        return [
            Prediction(
                path=window.name,
                label=self.classes[chances.argmax()],
                confidence=float(chances.max()),
                start=window.start,
                end=window.end,
                probabilities=dict(zip(self.classes, chances.tolist(), strict=True)),
                fits=bool(misfit <= rejection_threshold(self.sensitivity)),
                is_window=window.is_cut,
                camera=name if len(self.cameras) > 1 else None,
            )
            for window, chances, misfit, name in zip(windows, probabilities, misfits, seen.cameras, strict=True)
        ]

    def describe(self, windows: Sequence[Window]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Each window's class probabilities, and its features, [windows, D]."""
        probabilities, _, seen = self._answers(windows)
        return probabilities, seen.features

    def activation(self, window: Window, camera: str | None) -> tuple[Pixels, NDArray[np.float32]]:
        """The middle frame of each clip that the first run sees, and its class activation map there."""
        return self._first.activation(window, self._names[0], self.device, camera)

    def _answers(
        self, windows: Sequence[Window], camera: str | None = None
    ) -> tuple[NDArray[np.float32], NDArray[np.float64], RunAnswers]:
        """The runs' mean probabilities and mean misfit, and what the run with the most cameras has seen.

        A still window's misfit is infinite.
        """
        told = [window.camera or camera or self.camera for window in windows]
        each = [
            run.answers(windows, names, self._context.device, told)
            for run, names in zip(self._runs, self._names, strict=True)
        ]
        aligned = [
            own.probabilities[:, list(map(run.classes.index, self.classes))]
            for run, own in zip(self._runs, each, strict=True)
        ]
        misfits = [own.misfits for own in each if own.misfits is not None]
        probabilities, still = np.mean(aligned, 0), [window.is_still for window in windows]
        misfit = np.where(still, np.inf, np.mean(misfits, 0) if misfits else 0.0)
        misfit = reject_background(misfit, probabilities, self.classes, self.background)
        return probabilities, misfit, each[self._runs.index(self._watching)]

    def _new_call(self) -> list[Skipped]:
        self._latest.skipped = []
        return self.skipped

    def _name_inputs(self, run: LoadedRun, number: int) -> dict[str, str]:
        """What windows call each input of a run. Fused runs share the pixels that they sample alike."""
        names = {BOXES: f"{BOXES}/{number}"}
        for name, sampling in run.samplings.items():
            names[name] = name if self.samplings.get(name, sampling) == sampling else f"{name}/{number}"
            self.samplings[names[name]] = sampling
        return names

    def windowing(self, window: float | None, hop: float | None) -> Windowing | None:
        """How `predict` cuts videos with these arguments, or None if it cuts none."""
        if window and not window >= _SHORTEST_WINDOW:
            raise UserError(
                f"A window of {window} seconds is too short. Give {_SHORTEST_WINDOW} or more, or 0 for none."
            )
        if hop is not None and (window == 0 or not _SHORTEST_HOP <= hop < math.inf):
            raise UserError(f"A hop of {hop} seconds cannot be used. It needs windows, and is {_SHORTEST_HOP} or more.")
        if window == 0:
            return None
        return Windowing.of(self._first.seconds, window, hop)

    def _batches(self, windows: Iterator[Window]) -> Iterator[list[Window]]:
        while batch := list(islice(windows, self.batch_size)):
            yield batch

    def _windows(
        self, given: list[Given], windowing: Windowing | None, skipped: list[Skipped], every_skip: bool
    ) -> Iterator[Window]:
        """Adds what cannot be read to `skipped`, and reports it at the end."""
        reader, context = WindowReader(self.samplings, self.packing, windowing, skips_unopened=True), self._context
        done, total = 0, sum(each.count for each in given)
        unreadable: list[Skipped] = []
        for each in given:
            boxes, before = self._given_boxes(each), done - len(unreadable)
            prefix = each.prefix if isinstance(each, Stored) else ""
            for reading in readings(each, reader, self._decoder, context, self._seen):
                total += reading.count - 1
                for result in reading.results:
                    if isinstance(result, Skipped):
                        unreadable.append(result)
                        skipped.append(result)
                    else:
                        yield _with_boxes(result, boxes, prefix, reading.is_whole)
                    self._listen(Progress("Classifying", done := done + 1, total))
            if isinstance(each, Stored):
                skipped += [replace(skip, path=prefix + skip.path) for skip in each.videos.content.skipped]
                each.videos.report_unused(done - len(unreadable) - before, self._listen)
        if done < total:  # Adjoining losses come as one.
            self._listen(Progress("Classifying", total, total))
        skipped.sort(key=lambda skip: skip.path)
        if unreadable and len(unreadable) == done:
            raise _nothing_readable(given, unreadable[0])
        report_skipped(skipped, self._listen, every_skip)

    def _given_boxes(self, given: Given) -> dict[str, tuple[GivenBoxes, int]]:
        """For each run that reads its boxes from a file: those boxes, and its number of key frames."""
        return {
            names[BOXES]: (boxes, run.masks.key_frames)
            for run, names in zip(self._runs, self._names, strict=True)
            if run.masks and (boxes := boxes_beside(given, run.masks)) is not None
        }


def _with_boxes(window: Window, given: dict[str, tuple[GivenBoxes, int]], prefix: str, is_whole: bool) -> Window:
    facts = window.name.removeprefix(prefix), window.frames, window.rate, None if is_whole else window.start
    return replace(window, boxes={name: on_key_frames(boxes, *facts, count) for name, (boxes, count) in given.items()})


def _nothing_readable(given: list[Given], first: Skipped) -> UserError:
    if sum(each.count for each in given) == 1:
        return UserError(f"{first.path} cannot be read: {first.reason}.")
    where = f"in {given[0].videos.location}" if len(given) == 1 and isinstance(given[0], Stored) else "of the list"
    return UserError(f"No video {where} can be read. For one, {first.path}: {first.reason}.")
