"""The `table.*` keys of a multirun: what its rows are compared with, averaged over and shown beside."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from vda_dist.config.values import Settings, Typed, bracketed
from vda_dist.core.errors import UserError, suggest

TEST_TOP1 = "test_top1"
MEASURES = (TEST_TOP1, "attention_accuracy")  # All but the first are measured on the held-out source videos.
_KEYS = ("table.compare_with", "table.mean_over", "table.measure", "table.published")
_DEFAULT_MEAN_AXIS = "pair"
_BLOCK_MARK = " / "  # It parts a block of the table from the name of a row in it, as in "I3D / TA3N".

Labels = Mapping[str, Collection[str]]  # The labels of each axis, by the axis's name


@dataclass(frozen=True)
class PublishedFigure:
    """An accuracy in percent from a paper. It belongs to each row that has all the labels of `cell`."""

    cell: dict[str, str]
    percent: float
    note: str = ""


@dataclass(frozen=True)
class TableSettings:
    """The `table.*` keys. `compare_with` maps each label that the other rows are compared with to its axis."""

    compare_with: dict[str, str]
    mean_over: str | None
    measure: str
    published: list[PublishedFigure]


def mean_label(count: int) -> str:
    """Return the label of a row of means. The count keeps a mean over some pairs from passing for one over all."""
    return f"mean of {count}"


def in_block_of(label: str, name: str) -> str:
    """Return the label of the row `name` in the block that `label` is in."""
    return "".join(label.rpartition(_BLOCK_MARK)[:2]) + name


def label_of(value: object) -> str:
    """Return the text by which a table shows a value of an axis."""
    if isinstance(value, list):
        return f"[{','.join(map(label_of, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def parse_table_settings(settings: Settings, axes: Labels) -> TableSettings:
    """Parse the `table.*` keys, and check them against the labels that the sweep's axes have."""
    for key in settings:
        if key not in _KEYS:
            raise UserError(f"Unknown key '{key}'.{suggest(key, _KEYS)} See docs/configuration.md.")
    axes = {name: labels for name, labels in axes.items() if name != "seed"}
    measure = label_of(settings.get("table.measure", TEST_TOP1))
    if measure not in MEASURES:
        raise UserError(f"table.measure cannot be '{measure}'. Choose from: {', '.join(MEASURES)}.")
    default_axis = _DEFAULT_MEAN_AXIS if _DEFAULT_MEAN_AXIS in axes else None
    mean_over = _mean_axis(settings.get("table.mean_over", default_axis), axes)
    compared = {name: labels for name, labels in axes.items() if name != mean_over}
    compare_with = {label: _axis_of(label, compared) for label in _listed_labels(settings.get("table.compare_with"))}
    published = _published_figures(settings.get("table.published"), axes, mean_over)
    return TableSettings(compare_with, mean_over, measure, published)


def _mean_axis(value: object, axes: Labels) -> str | None:
    name = label_of(value)
    if name == "null":
        return None
    if name not in axes:
        raise UserError(f"table.mean_over: '{name}' is not an axis to average. Choose from: {'; '.join(axes)}.")
    return name


def _listed_labels(value: object) -> list[str]:
    if isinstance(value, Typed) and value.startswith("[") and value.endswith("]"):
        return bracketed(value)
    if isinstance(value, list | tuple):
        return [label_of(item) for item in value]
    return [] if label_of(value) == "null" else [label_of(value)]


def _axis_of(label: str, axes: Labels) -> str:
    """Return the one axis that has a row of this name, whether or not that row is in a block."""
    ending = _BLOCK_MARK + label
    found = [name for name, labels in axes.items() if any(f"{_BLOCK_MARK}{row}".endswith(ending) for row in labels)]
    if not found:
        known = "; ".join(row for labels in axes.values() for row in labels)
        raise UserError(f"table.compare_with: no row is named {label!r}. Write several as [a,b], from: {known}.")
    if len(found) > 1:
        raise UserError(f"table.compare_with: '{label}' is a label of {' and of '.join(found)}. Rename one.")
    return found[0]


def _published_figures(entries: object, axes: Labels, mean_over: str | None) -> list[PublishedFigure]:
    if label_of(entries) == "null":
        return []
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, Mapping) for entry in entries):
        raise UserError("table.published needs a list of entries such as `- {row: SAVA, percent: 82.2}`.")
    figures: dict[frozenset[tuple[str, str]], PublishedFigure] = {}
    for entry in entries:
        figure = _published_figure(entry, axes, mean_over)
        if figures.setdefault(frozenset(figure.cell.items()), figure) is not figure:
            raise UserError(f"table.published has two figures for {', '.join(figure.cell.values())}. Keep one.")
    if len({frozenset(figure.cell) for figure in figures.values()}) > 1:
        raise UserError("The entries of table.published name different axes. Give each a label on the same axes.")
    return list(figures.values())


def _published_figure(entry: Mapping[object, object], axes: Labels, mean_over: str | None) -> PublishedFigure:
    cell = {str(name): label_of(label) for name, label in entry.items() if name not in ("percent", "note")}
    percent = entry.get("percent")
    if isinstance(percent, bool) or not isinstance(percent, int | float) or not 0 <= percent <= 100:
        raise UserError(f"table.published: {dict(entry)} needs a number from 0 to 100, as in `percent: 82.2`.")
    for name, label in cell.items():
        if name not in axes:
            hint = " A comma ends a value: write 82.2, and put a note in quotes." if label == "null" else ""
            raise UserError(f"table.published: '{name}' is not an axis. Choose from: {'; '.join(axes)}.{hint}")
        if label not in axes[name] and not (name == mean_over and re.fullmatch(r"mean of \d+", label)):
            raise UserError(f"table.published: {name} has no {label!r}. Choose from: {'; '.join(axes[name])}.")
    return PublishedFigure(cell, float(percent), str(entry.get("note") or ""))
