"""The table of a multirun: one row for each combination, with the mean and the spread over its seeds."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from vda_dist.config.table import TEST_TOP1, TableSettings
from vda_dist.core.storage import Location
from vda_dist.core.text import csv_text
from vda_dist.jobs.paired_gains import BySeed, ComparedRow, compare
from vda_dist.runs.result import RunResult


@dataclass(frozen=True)
class RunOutcome:
    """One run of a sweep, with its value on each axis, and either its result or its error."""

    labels: dict[str, str]
    result: RunResult | None
    error: str | None


@dataclass(frozen=True)
class Accuracies:
    """One top-1 accuracy for each seed that has one."""

    values: list[float]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        """The sample standard deviation, or None with fewer than two seeds."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class TableRow:
    """The runs that differ only in their seed. `seeds` are those of the runs that finished."""

    labels: dict[str, str]
    seeds: list[int]
    test: Accuracies
    held_out: Accuracies
    errors: list[str]

    def columns(self) -> dict[str, object]:
        return self.labels | {
            "seeds": " ".join(map(str, self.seeds)),
            "test_top1_mean": self.test.mean,
            "test_top1_std": self.test.std,
            "test_top1_each": " ".join(f"{top1:.4f}" for top1 in self.test.values),
            "held_out_top1_mean": self.held_out.mean,
            "held_out_top1_std": self.held_out.std,
            "errors": " ".join(self.errors),
        }


@dataclass(frozen=True)
class ResultTable:
    """The rows, and the CSV file in which they are kept.

    `compared` has each row's `measure` with its gains and its published figure, and then the means over pairs.
    """

    rows: list[TableRow]
    file: Location
    compared: list[ComparedRow]
    measure: str

    @property
    def gains_file(self) -> Location:
        return self.file.parent / "gains.csv"

    @property
    def references(self) -> list[str]:
        """The labels of the rows that others have a gain over."""
        return sorted({label for row in self.compared for label in row.gains})

    def to_csv(self) -> str:
        return csv_text(list(self.rows[0].columns()), (list(row.columns().values()) for row in self.rows))

    def gains_csv(self) -> str:
        """Return the text of `gains_file`. Accuracies and gains are fractions, as in `file`."""
        references = self.references
        header = [*self.rows[0].labels, "seeds", f"{self.measure}_mean", f"{self.measure}_std"]
        header += ["published", "published_note"]
        header += [f"gain_over_{label}_{part}" for label in references for part in ("mean", "low", "high", "seeds")]
        return csv_text(header, (_compared_cells(row, references) for row in self.compared))


def tabulate(outcomes: Sequence[RunOutcome], settings: TableSettings, file: Location) -> ResultTable:
    """Return the table of a sweep's runs, with one row for those that differ only in their seed."""
    groups = defaultdict(list)
    for outcome in outcomes:
        cell = tuple((axis, label) for axis, label in outcome.labels.items() if axis != "seed")
        groups[cell].append(outcome)
    rows = [_row(dict(cell), group) for cell, group in groups.items()]
    measured = {cell: _by_seed(group, settings.measure) for cell, group in groups.items()}
    return ResultTable(rows, file, compare(measured, settings), settings.measure)


def _by_seed(outcomes: list[RunOutcome], measure: str) -> BySeed:
    results = [outcome.result for outcome in outcomes if outcome.result]
    if measure == TEST_TOP1:
        return {result.seed: result.test.top1 for result in results if result.test}
    return {result.seed: result.validation[measure] for result in results if measure in result.validation}


def _compared_cells(row: ComparedRow, references: list[str]) -> list[object]:
    accuracies = Accuracies(list(row.by_seed.values()))
    cells: list[object] = [*row.labels.values(), " ".join(map(str, row.by_seed)), accuracies.mean, accuracies.std]
    cells += [row.published.percent / 100, row.published.note] if row.published else [None, None]
    for gain in map(row.gains.get, references):
        if gain:
            low, high = gain.interval or (None, None)
            cells += [gain.mean, low, high, len(gain.values)]
        else:
            cells += [None] * 4
    return cells


def _row(labels: dict[str, str], outcomes: list[RunOutcome]) -> TableRow:
    results = [outcome.result for outcome in outcomes if outcome.result]
    return TableRow(
        labels,
        [result.seed for result in results],
        Accuracies([result.test.top1 for result in results if result.test]),
        Accuracies([result.validation["accuracy"] for result in results if "accuracy" in result.validation]),
        [
            f"Seed {outcome.labels['seed']}: {outcome.error}" if "seed" in outcome.labels else outcome.error
            for outcome in outcomes
            if outcome.error
        ],
    )
