"""The runs of `vda train --multirun`: every combination of the values that are swept."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from vda_dist.config.inheritance import with_inherited
from vda_dist.config.parsing import experiments_of, parse_config
from vda_dist.config.schema import Config
from vda_dist.config.settings import MULTIRUN, TABLE, dotted, layered, named_presets, split_section, without_repeats
from vda_dist.config.table import TableSettings, label_of, parse_table_settings
from vda_dist.config.values import VERBATIM_KEYS, Settings, Typed, literal, read_override
from vda_dist.core.errors import UserError

MAX_RUNS = 10_000
Axis = dict[str, Settings]  # An axis has the settings of each of its values, by the value's label.


@dataclass(frozen=True)
class Combination:
    """One run of a sweep.

    `labels` has its value on each axis. `config` is what its `settings` mean for a new run, and `config.output` is the
    folder of the whole sweep.
    """

    labels: dict[str, str]
    settings: Settings
    config: Config


def parse_sweep(files: Settings, given: Settings) -> list[Combination]:
    """Return every combination of the axes: the entries of a `multirun` section, and `given` keys with several values.

    `files` are the settings of the `--config` files, and `given` those of the command line.
    """
    axes, fixed = _axes_and_fixed(files, given)
    parse_table(files, given)  # A mistake in the `table.*` keys is refused before anything is trained.
    count = math.prod(map(len, axes.values()))
    if count > MAX_RUNS:
        raise UserError(f"The sweep has {count} runs, and the limit is {MAX_RUNS}. Give fewer values.")

    combinations = []
    for chosen in product(*(axis.items() for axis in axes.values())):
        labels = {name: label for name, (label, _) in zip(axes, chosen, strict=True)}
        try:
            swept = _joined([*(values for _, values in chosen), fixed])
            settings = with_inherited(layered(_without_sweep_keys(files), swept))
            combinations.append(Combination(labels, settings, parse_config(settings)))
        except UserError as error:
            raise UserError(f"{describe(labels)}: {error}" if labels else str(error)) from error
    if len({(run.config.output, run.config.cluster.launcher) for run in combinations}) > 1:
        raise UserError(
            "All the runs share one output and one cluster.launcher. Give each a single value, such as output=DIR, "
            "with no interpolation of a key that is swept."
        )
    return combinations


def parse_table(files: Settings, given: Settings) -> TableSettings:
    """Parse the `table.*` keys. Those of a file may name labels that the command line has left out of the sweep."""
    declared = _declared_axes(files, given)
    axes, _ = _axes_and_fixed(files, given)
    labels = {name: declared.get(name, {}) | axis for name, axis in axes.items()}
    return parse_table_settings(split_section({**files, **given}, TABLE)[0], labels)


def describe(labels: Mapping[str, str]) -> str:
    """Return a run's labels as a line such as `method=dann seed=0`."""
    return " ".join(f"{name}={label}" for name, label in labels.items())


def _without_sweep_keys(settings: Settings) -> dict[str, object]:
    return {key: value for key, value in settings.items() if key != MULTIRUN and not key.startswith(f"{TABLE}.")}


def _joined(parts: Sequence[Settings]) -> dict[str, object]:
    """Join the settings that one run has on each axis. Their experiments add up, and no other key may come twice."""
    pairs = [pair for part in parts for pair in part.items()]
    if sum("experiment" in part for part in parts) > 1:
        names = dict.fromkeys(name for part in parts for name in experiments_of(part))
        pairs = [*(pair for pair in pairs if pair[0] != "experiment"), ("experiment", list(names))]
    return without_repeats(pairs)


def _declared_axes(files: Settings, given: Settings) -> dict[str, Axis]:
    """Return the axes of the `multirun` sections, by name."""
    axes: dict[str, Axis] = {}
    for section in (files.get(MULTIRUN, {}), given.get(MULTIRUN, {})):
        if not isinstance(section, Mapping):
            raise UserError("multirun needs entries such as `seed: [0, 1, 2]`. See docs/configuration.md.")
        axes |= dict(_axes(section))
    return axes


def _axes_and_fixed(files: Settings, given: Settings) -> tuple[dict[str, Axis], dict[str, object]]:
    """Return the axes as the command line leaves them, and those of its settings that have one value."""
    axes = _declared_axes(files, given)
    fixed = {}
    for key, value in _without_sweep_keys(given).items():
        is_title = key in axes and not all(key in settings for settings in axes[key].values())
        if is_title:  # The value has the labels to keep.
            axes[key] = _narrowed(key, axes[key], str(value))
            continue
        values = _swept_values(key, value) if isinstance(value, Typed) else [value]
        if len(values) > 1 or key in axes:  # The command line replaces a file's axis.
            axes[key] = _axis(key, values)
        else:
            fixed[key] = values[0]
    return axes, fixed


def _axes(section: Mapping[object, object], prefix: str = "") -> Iterator[tuple[str, Axis]]:
    """Yield each axis of a `multirun` section with its name. Keys may be nested, as in `train: {lr: [1, 2]}`."""
    for name, entry in section.items():
        if isinstance(entry, Mapping) and any(isinstance(value, list | tuple | range) for value in entry.values()):
            yield from _axes(entry, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _axis(f"{prefix}{name}", entry)


def _narrowed(title: str, axis: Axis, text: str) -> Axis:
    """Return the part of an axis whose labels `text` lists."""
    labels = [text] if text in axis else _split_at_commas(title, text)
    for label in labels:
        if label not in axis:
            raise UserError(f"multirun.{title} has no '{label}'. Choose from: {'; '.join(axis)}.")
    return {label: axis[label] for label in labels}


def _axis(name: str, entry: object) -> Axis:
    """Return the axis of an entry: a key with a list of values, or a title with settings under each label."""
    if name == "tracking.uri":
        raise UserError("tracking.uri cannot be swept. Give one address.")
    if isinstance(entry, list | tuple | range) and entry:
        entry = [literal(os.fspath(item)) if isinstance(item, os.PathLike) else item for item in entry[: MAX_RUNS + 1]]
        axis: Axis = {label_of(value): {name: value} for value in entry}
        if len(axis) < len(entry):
            raise UserError(f"{name} is swept over the same value twice. Keep one.")
        return axis
    if isinstance(entry, Mapping) and entry and all(isinstance(value, Mapping | None) for value in entry.values()):
        return {str(label): named_presets(without_repeats(dotted(values or {}))) for label, values in entry.items()}
    raise UserError(f"multirun.{name} must be a list of values, or labels that each have settings below them.")


def _split_at_commas(key: str, text: str) -> list[str]:
    """Split text at each comma that is outside brackets and has no backslash in front."""
    parts = re.split(r"(?<!\\),(?![^\[]*\])", text)
    if not all(parts):
        raise UserError(f"{key} has an empty value beside a comma. Remove the comma, or write it as \\,")
    return [part.replace("\\,", ",") for part in parts]


def _swept_values(key: str, text: Typed) -> list[object]:
    """Return the values that the command line gives a key: one, or several such as `0,1` and `range(5)`."""
    if key == "tracking.uri":  # A password in it may have commas, and a run's labels are shown.
        return [text]
    if key in VERBATIM_KEYS:
        return [Typed(part) for part in _split_at_commas(key, text)]
    override = read_override(key, text)
    if not override.is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise UserError(f"{key}={text} is not a list of values. Write them out, or search a range with `vda tune`.")
    return [Typed(value) for value in islice(override.sweep_string_iterator(), MAX_RUNS + 1)]
