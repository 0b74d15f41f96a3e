"""Predictions and events as CSV that a spreadsheet opens safely."""

from collections.abc import Sequence

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.core.text import csv_text, escape_formula
from vda_dist.evaluation.event_merging import Event
from vda_dist.inference.predictor import Prediction

_HEADER = "path,label,confidence"
_COLUMNS = [*_HEADER.split(","), "start", "end"]
EVENTS_HEADER = csv_text(_COLUMNS, [])


def check_replaceable(file: Location) -> None:
    """Earlier predictions may be overwritten, but not a list of labels, a video or anything else."""
    file.parent.check_writable("--output")
    if file.is_folder():
        raise UserError(f"--output: {file} is a folder. Give the name of a CSV file.")
    if file.holds_other_than(_HEADER):
        raise UserError(f"--output: {file} exists and holds no predictions. Choose another name.")


def event_row(event: Event) -> str:
    return csv_text(_COLUMNS, [_cells(event, event.label)]).removeprefix(EVENTS_HEADER)


def predictions_csv(predictions: Sequence[Prediction]) -> str:
    """A model with several cameras adds a column for the one that it took each video to be from."""
    camera = ["camera"] if any(each.camera for each in predictions) else []
    rows = (
        (*_cells(each, each.shown_label or ""), "true" if each.fits else "false", *[each.camera or ""] * len(camera))
        for each in predictions
    )
    return csv_text([*_COLUMNS, "fits", *camera], rows)


def _cells(each: Prediction | Event, label: str) -> tuple[str | float, ...]:
    path = escape_formula(each.path, "./")  # That makes a path harmless and leaves it a path.
    return path, label, each.confidence, f"{each.start:.2f}", f"{each.end:.2f}"
