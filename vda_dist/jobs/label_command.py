"""The command that `vda label` suggests for using its list. Its paths are absolute, so it works from any folder."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from vda_dist.config.schema import NO_LIST, WHOLE_PATH
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.domains import kind_of, titles_of
from vda_dist.data.inputs import DataInput
from vda_dist.data.labelled import find_labelled
from vda_dist.data.named_inputs import NamedInput, named_inputs
from vda_dist.data.sources.listing import EVERYTHING, Selection
from vda_dist.inference.labelling.cameras import shares_recordings, whole_footage
from vda_dist.inference.labelling.label_file import real
from vda_dist.inference.labelling.next_step import NextStep
from vda_dist.inference.labelling.task import LabellingTask
from vda_dist.inference.loaded_run import check_camera
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import SavedModel


def training_command(
    run: str, task: LabellingTask, split: str | None = None, window: float | None = None, camera: str | None = None
) -> NextStep:
    """Return the `vda train` command that continues `run` with the labels of `task`, and keeps what it was adapted to.

    `split` and `window` are those of `vda label`. `camera` is the run's camera that the task's videos are from, if the
    user has said so.
    """
    continuation = _Continuation(run, task, split, window, camera)
    return NextStep(continuation.command, continuation.notes)


class _Continuation:
    """The inputs of the next run. A run that starts from `init` forgets the earlier ones, so they are named again.

    `notes` say what the new model will gain or lose.
    """

    def __init__(
        self, run: str, task: LabellingTask, split: str | None, window: float | None, camera: str | None
    ) -> None:
        self.notes: list[str] = []
        self._task = task
        self._folder = RunFolder(Location.parse(run))
        self._config = self._folder.config()
        self._titles = titles_of(self._config)

        kept = self._kept_targets()
        self._targets = [named for named, _ in kept]
        self._window = self._config.target_window if self._config.target or window is None else window
        videos = task.catalogue.videos
        if not any(self._titles[named.role] == camera or shares_recordings(found, videos) for named, found in kept):
            self._add_camera(whole_footage(videos, split))
        self._earlier_labels = self._kept_labels()

        cameras = SavedModel.load_run(self._folder.model_file, self._config).extras.cameras
        if any(stored.threshold is not None for stored in cameras):
            self.notes.append("The new model will not have the calibrated threshold, so run `vda calibrate` on it.")

    def command(self) -> str:
        """Return the command for the list as it is now."""
        config = self._config
        settings: dict[str, object] = {"init": self._folder.location}
        if self._folder.version == 1 or config.fuses_scores:  # Such a model has kept nothing of its source.
            settings |= _input_settings("source", named_inputs("source", config))
        settings |= _input_settings("target", self._targets)
        settings["target_window"] = self._window
        settings |= _input_settings("target_labels", [*self._earlier_labels, self._new_labels()])
        settings["seed"] = config.seed or None  # It decides which labels `lists.labels_per_class` draws.
        settings["target_classes"] = self._target_classes()
        settings["target_shares"] = None if config.target_shares == "auto" else config.target_shares
        settings["cache"] = config.cache
        settings["output"] = _unused_output(self._folder.location)
        return _command("train", settings)

    def _kept_targets(self) -> list[tuple[NamedInput, DataInput]]:
        """Return the run's targets that are still there, with their videos. One whose list is gone is taken whole."""
        kept = []
        for named in named_inputs("target", self._config):
            title = self._titles[named.role]
            video_list = named.selection.video_list
            is_list_gone = video_list is not None and not _exists(Location.parse(video_list))
            usable = replace(named, selection=EVERYTHING) if is_list_gone else named
            try:
                kept.append((usable, DataInput.find("target", usable.path, self._config.pack, usable.selection)))
            except UserError as error:
                self.notes.append(f"The new model will lose the camera '{title}', unless this is mended first. {error}")
                continue
            if is_list_gone:
                self.notes.append(f"{video_list} is gone, so the camera '{title}' gets all the videos of {named.path}.")
        return kept

    def _add_camera(self, footage: Location) -> None:
        if self._targets:
            known = " or ".join(f"--camera {shlex.quote(self._titles[named.role])}" for named in self._targets[:3])
            self.notes.append(
                f"{footage} becomes a new camera, and the labels count only for it. If these videos are from a camera "
                f"that the model has, repeat `vda label` with {known}, so that it learns from them."
            )
        self._targets.append(NamedInput("target", str(footage), EVERYTHING))

    def _kept_labels(self) -> list[NamedInput]:
        """Return the run's `target_labels` that can still be read, apart from the task's own list."""
        kept = []
        for named in named_inputs("target_labels", self._config):
            if real(Location.parse(named.selection.video_list or named.path)) == self._task.file.location:
                continue
            try:
                find_labelled("target_labels", named.path, self._config.pack, named.selection, self._task.classes)
            except UserError as error:
                self.notes.append(f"The new model will forget earlier labels, unless this is mended first. {error}")
            else:
                kept.append(named)
        return kept

    def _new_labels(self) -> NamedInput:
        """Return the task's list. While no row of it says where its videos are, the command has to say so."""
        file = self._task.file
        names_a_folder = any(row.folder for row in file.read().rows)
        if names_a_folder or any(_is_narrowed("target_labels", named) for named in self._earlier_labels):
            return NamedInput("target_labels", str(file.location), EVERYTHING)
        return NamedInput("target_labels", str(self._task.catalogue.root), Selection(str(file.location)))

    def _target_classes(self) -> list[str] | None:
        """Return the run's `target_classes` with any class that the answers give, as training would refuse others."""
        if not self._config.target_classes:
            return None
        answers = {row.label for row in self._task.file.read().rows} | {self._task.wrong_label}
        return sorted({*self._config.target_classes, *answers.intersection(self._task.classes)})


def check_known_camera(run: str, camera: str | None) -> None:
    """Refuse a `camera` that is not one of the run's."""
    if camera is not None:
        titles = titles_of(RunFolder(Location.parse(run)).config())
        check_camera(camera, [title for role, title in titles.items() if kind_of(role) == "target"])


def choosing_command(search: str, labels: Location) -> NextStep:
    """Return the `vda tune` command with which the finished `search` chooses again, by the list `labels`."""
    folder = RunFolder(Location.parse(search))
    config = folder.config()
    # The search has stored all other settings that matter.
    settings: dict[str, object] = {"output": folder.location, "validation": labels, "cache": config.cache}
    settings |= {"test": config.test, "lists.test": config.lists.test, "lists.test_split": config.lists.test_split}
    return NextStep(lambda: _command("tune", settings))


def _input_settings(kind: str, inputs: Sequence[NamedInput]) -> dict[str, object]:
    """Return the settings that `named_inputs` reads as these `inputs` of the key `kind`."""
    narrowed = next((named for named in inputs if _is_narrowed(kind, named)), None)
    video_lists = [
        named.selection.video_list or (WHOLE_PATH if narrowed and not _is_narrowed(kind, named) else NO_LIST)
        for named in inputs
    ]
    settings: dict[str, object] = {kind: _one_or_several([named.path for named in inputs])}
    if set(video_lists) != {NO_LIST}:
        settings[f"lists.{kind}"] = _one_or_several(video_lists)
    if narrowed:
        settings[f"lists.{kind}_split"] = narrowed.selection.split
        if narrowed.per_class:
            settings["lists.labels_per_class"] = narrowed.per_class
        if kind == "target" and narrowed.selection.classes:
            settings["lists.select_target"] = "true"
    return settings


def _is_narrowed(kind: str, named: NamedInput) -> bool:
    """Return whether a key that holds for all paths of its `kind`, such as the split, chooses among these videos."""
    return bool(named.selection.split or named.per_class or (kind == "target" and named.selection.classes))


def _one_or_several(values: list[str]) -> str | list[str]:
    return values[0] if len(values) == 1 else values


def _command(name: str, settings: dict[str, object]) -> str:
    arguments = (f"{key}={_format_value(value)}" for key, value in settings.items() if value is not None)
    return shlex.join(["vda", name, *arguments])


def _format_value(value: object) -> str:
    """Return a setting's value as a user would type it. In a list, a part that has a comma is put in quotes."""
    if not isinstance(value, list):
        return str(value)
    return f"[{','.join(_quoted(part) if ',' in part else part for part in value)}]"


def _quoted(text: str) -> str:
    return f"'{text}'" if '"' in text else f'"{text}"'


def _unused_output(run: Location) -> Location:
    """Return the first of RUN-labelled, RUN-labelled-2 and so on that does not exist. A later round counts on."""
    stem = re.sub(r"-labelled(-\d+)?$", "", run.name) + "-labelled"
    outputs = (run.parent / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(output for output in outputs if not _exists(output))


def _exists(location: Location) -> bool:
    return location.is_folder() or location.is_file()
