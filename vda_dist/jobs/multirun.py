"""`vda train --multirun`: each run of a sweep in turn, on one launcher, and the table of their results."""

import re
import traceback
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from vda_dist.config.choices import Choices
from vda_dist.config.plain import identity
from vda_dist.config.schema import Config
from vda_dist.config.sweep import Combination, describe
from vda_dist.config.table import TEST_TOP1, TableSettings
from vda_dist.core.checksums import is_intact, read_record, write_record
from vda_dist.core.errors import Stopped, UserError, VdaError
from vda_dist.core.events import Listener, Note, warning
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight
from vda_dist.jobs.result_table import ResultTable, RunOutcome, tabulate
from vda_dist.jobs.train import train
from vda_dist.launchers.base import Launcher
from vda_dist.runs.folder import RunFolder

_MANIFEST, _TABLE = "multirun.json", "table.csv"
_MAX_NAME = 100


def multirun(sweep: list[Combination], shown: TableSettings, launcher: Launcher, listen: Listener) -> ResultTable:
    """Finished runs are looked up, and unfinished ones resumed. A run that fails is listed, and the others go on."""
    folder = Location.parse(with_absolute_paths(sweep[0].config).output)
    runs = _placed(sweep, folder)
    _check(runs, launcher)
    if launcher.is_main:
        _record(folder / _MANIFEST, runs, listen)
    outcomes = []
    for number, run in enumerate(runs, start=1):
        listen(Note(f"Run {number} of {len(runs)}: {describe(run.labels)}"))
        try:
            outcomes.append(RunOutcome(run.labels, train(run.config, launcher, listen), None))
        except Exception as error:
            if isinstance(error, Stopped) or launcher.processes > 1:  # Other ranks may not have met the same error.
                raise
            cause = str(error) if isinstance(error, VdaError | OSError) else traceback.format_exc()
            listen(warning(f"the run {describe(run.labels)} failed. {cause}"))
            outcomes.append(RunOutcome(run.labels, None, cause.strip().splitlines()[-1]))
    table = tabulate(outcomes, shown, folder / _TABLE)
    _review_measure(table, shown, listen)
    if launcher.is_main:
        table.file.write(table.to_csv().encode())
        table.gains_file.write(table.gains_csv().encode())
    return table


def _review_measure(table: ResultTable, shown: TableSettings, listen: Listener) -> None:
    """Say why the column that was asked for is empty, although runs have finished."""
    of_test = shown.measure == TEST_TOP1
    asked = shown.compare_with or not of_test
    if asked and any(row.seeds for row in table.rows) and not any(row.by_seed for row in table.compared):
        needs = "test=, with labelled videos" if of_test else "method=sava with attention, and held-out source videos"
        listen(warning(f"no run has {shown.measure}, so the table compares nothing. That needs {needs}."))


def _record(manifest: Location, runs: list[Combination], listen: Listener) -> None:
    """Add each run's labels to those of earlier sweeps. Nothing depends on them, so damaged ones are dropped."""
    read = partial(read_record, build=lambda values: dict(values["runs"]))
    earlier = read(manifest) if is_intact(manifest, read, listen) else {}
    write_record(manifest, {"runs": earlier | {Location.parse(each.config.output).name: each.labels for each in runs}})


def _placed(sweep: list[Combination], folder: Location) -> list[Combination]:
    """Each run gets the folder that already holds its settings, whatever sweep made it, or else a new one.

    A run is also found if its inputs were moved or copied together with the folder.
    """
    folder.check_writable("output")
    if folder.names() and not (folder / _MANIFEST).is_file():
        raise UserError(f"output: {folder} holds files that are not a multirun's. Choose a new folder.")
    stored = [RunFolder(folder / name) for name in folder.names() if (folder / name / "config.yaml").is_file()]
    places = {_key(run.config(copied)): run.location for copied in (True, False) for run in stored}
    stored_choices = dict.fromkeys(Choices.of(run.config()) for run in stored)
    runs = []
    for each in sweep:
        try:
            config = with_absolute_paths(each.config)
            name = _run_name(each.labels)
        except UserError as error:
            raise UserError(f"{describe(each.labels)}: {error}") from error
        keys = (_key(choices.applied_to(config)) for choices in stored_choices)
        key = next((key for key in keys if key in places), _key(config))
        if key not in places:
            places[key] = folder / (f"{name}-{key[:8]}" if folder / name in places.values() else name)
        runs.append(replace(each, config=replace(each.config, output=str(places[key]))))
    return runs


def _key(config: Config) -> str:
    return digest(identity(config))


def _check(runs: list[Combination], launcher: Launcher) -> None:
    """Find a mistake in any of the runs before the first one starts."""
    checked: list[Config] = []
    for run in runs:
        try:
            config = with_absolute_paths(run.config)
            RunFolder(Location.parse(config.output)).check_settings(config)
            if (any_seed := replace(config, seed=0, output="")) not in checked:
                Preflight([any_seed], launcher)
                checked.append(any_seed)
        except UserError as error:
            raise UserError(f"{describe(run.labels)}: {error}") from error


def _run_name(labels: Mapping[str, str]) -> str:
    """Like `method=sava,seed=0`, in any order of the axes. Where that is no plain file name, a hash is added."""
    whole = ",".join(f"{name}={label}" for name, label in sorted(labels.items())) or "run"
    plain = ",".join(re.sub(r"[^a-z0-9._=+-]+", "_", f"{n}={label}".lower()) for n, label in sorted(labels.items()))
    fits = whole == (plain or "run") and len(whole) <= _MAX_NAME
    return whole if fits else f"{plain[:_MAX_NAME].lstrip('.')}-{digest(whole)[:8]}"
