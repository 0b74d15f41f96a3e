"""Predictions and events as CSV that a spreadsheet opens safely."""

from collections.abc import Sequence

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import csv_text, escape_formula
from vda_dist.evaluation.event_merging import Event
from vda_dist.inference.prediction import Prediction

_HEADER = "path,label,confidence"
_COLUMNS = [*_HEADER.split(","), "start", "end"]


def check_replaceable(file: Location) -> None:
    """Refuse to overwrite anything but earlier predictions, such as a list of labels or a video."""
    file.parent.check_writable("--output")
    if file.is_folder():
        raise UserError(f"--output: {file} is a folder. Give the name of a CSV file.")
    if file.holds_other_than(_HEADER):
        raise UserError(f"--output: {file} exists and holds no predictions. Choose another name.")


def events_header(with_clips: bool) -> str:
    """Return the first line of a CSV file of events."""
    return csv_text([*_COLUMNS, "clip"] if with_clips else _COLUMNS, [])


def event_row(event: Event, with_clips: bool) -> str:
    """Return one line of CSV, to follow `events_header`. The cell of a clip that could not be cut is empty."""
    cells = _cells(event, event.label)
    if with_clips:
        cells.append(_path_cell(event.clip or ""))
    return csv_text(_COLUMNS, [cells]).removeprefix(events_header(with_clips=False))


def predictions_csv(predictions: Sequence[Prediction]) -> str:
    """Return the predictions as CSV. A model with several cameras adds a column for each video's camera."""
    has_cameras = any(prediction.camera for prediction in predictions)
    columns = [*_COLUMNS, "fits", "camera"] if has_cameras else [*_COLUMNS, "fits"]
    return csv_text(columns, (_prediction_cells(prediction, has_cameras) for prediction in predictions))


def _prediction_cells(prediction: Prediction, with_camera: bool) -> list[str | float]:
    cells = _cells(prediction, prediction.shown_label or "")
    cells.append("true" if prediction.fits else "false")
    if with_camera:
        cells.append(prediction.camera or "")
    return cells


def _cells(answer: Prediction | Event, label: str) -> list[str | float]:
    return [_path_cell(answer.path), label, answer.confidence, f"{answer.start:.2f}", f"{answer.end:.2f}"]


def _path_cell(path: str) -> str:
    return escape_formula(path, "./")  # This prefix stops a spreadsheet running it, and it is still a path.
