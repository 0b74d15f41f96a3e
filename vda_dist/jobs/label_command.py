"""The command that `vda label` suggests for using its list."""

import os
import shlex
from collections.abc import Sequence

from vda_dist.config.schema import Config, each_of
from vda_dist.core.storage import Location
from vda_dist.data.sources.listing import Selection
from vda_dist.runs.folder import RunFolder


def training_command(run: str, videos: str, labels: str, selection: Selection, window: float | None) -> str:
    """Return the `vda train` command that continues `run` with the list `labels`.

    If `videos` are one of the run's targets, the command keeps its other cameras, its labels and its `target_*` keys.
    """
    location = Location.parse(run)
    folder = RunFolder(location)
    config = folder.config()
    settings: dict[str, object] = {"init": run}
    if folder.version == 1:  # Such a model has kept nothing of its source.
        lists = config.lists
        settings |= {"source": config.source, "lists.source": lists.source, "lists.source_split": lists.source_split}
    settings |= {"target": videos, "lists.target": selection.video_list, "lists.target_split": selection.split}
    settings |= {"target_window": window, "target_labels": labels}
    if str(Location.parse(videos)) in each_of(config.target):
        settings |= _settings_to_keep(config, labels)
    settings["output"] = str(_unused_output(location))
    return _command("train", settings)


def choosing_command(search: str, labels: str) -> str:
    """Return the `vda tune` command with which the finished `search` chooses again, by the list `labels`."""
    config = RunFolder(Location.parse(search)).config()
    # The search has stored all other settings that matter.
    settings: dict[str, object] = {"output": search, "validation": labels, "cache": config.cache, "test": config.test}
    return _command("tune", settings | {"lists.test": config.lists.test, "lists.test_split": config.lists.test_split})


def _command(name: str, settings: dict[str, object]) -> str:
    arguments = (f"{key}={_format_value(value)}" for key, value in settings.items() if value is not None)
    return shlex.join(["vda", name, *arguments])


def _unused_output(run: Location) -> Location:
    """Return the first of RUN-labelled, RUN-labelled-2 and so on that is not a folder yet."""
    output = run.parent / f"{run.name}-labelled"
    number = 1
    while output.is_folder():
        number += 1
        output = run.parent / f"{run.name}-labelled-{number}"
    return output


def _settings_to_keep(config: Config, labels: str) -> dict[str, object]:
    kept: dict[str, object] = {"target_classes": config.target_classes}
    kept["target_shares"] = None if config.target_shares == "auto" else config.target_shares
    earlier_labels = [path for path in each_of(config.target_labels) if path != str(Location.parse(labels))]
    if earlier_labels:
        kept["target_labels"] = [*earlier_labels, labels]
    if len(each_of(config.target)) > 1:
        lists = config.lists
        kept |= {"target": config.target, "lists.target": lists.target, "lists.target_split": lists.target_split}
        kept["lists.select_target"] = "true" if lists.select_target else None
    return kept


def _format_value(value: object) -> str:
    """Return a setting's value as a user would type it. A path below the working directory becomes relative."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        parts = (f'"{part}"' if "," in part else part for part in map(_format_value, value))
        return f"[{','.join(parts)}]"
    working_directory = os.getcwd()
    if working_directory == os.sep:
        return str(value)
    return str(value).removeprefix(working_directory + os.sep)
