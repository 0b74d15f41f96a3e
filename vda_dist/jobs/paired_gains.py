"""A multirun's rows side by side: means over pairs, gains that are paired by seed, and published figures."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.stats import t as student

from vda_dist.config.table import PublishedFigure, TableSettings, in_block_of, mean_label

BySeed = dict[int, float]
Cell = tuple[tuple[str, str], ...]  # A row's label on each axis


@dataclass(frozen=True)
class Gain:
    """A row's accuracy minus another's. `values` has that difference for each seed that both rows have."""

    values: list[float]

    @property
    def mean(self) -> float:
        return statistics.mean(self.values)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean over seeds, for these test videos. It is None with only one seed."""
        count = len(self.values)
        if count < 2:
            return None
        half_width = float(student.ppf(0.975, count - 1)) * statistics.stdev(self.values) / math.sqrt(count)
        return self.mean - half_width, self.mean + half_width


@dataclass(frozen=True)
class ComparedRow:
    """A row of the table, or a mean of rows. `gains` is keyed by the label of the row that it is compared with."""

    labels: dict[str, str]
    by_seed: BySeed
    gains: dict[str, Gain]
    published: PublishedFigure | None


def compare(accuracies: Mapping[Cell, BySeed], settings: TableSettings) -> list[ComparedRow]:
    """Return the given rows and then their means, each with its gains and its published figure."""
    cells = {**accuracies, **_means(accuracies, settings.mean_over)}
    figures = {frozenset(figure.cell.items()): figure for figure in settings.published}
    published_axes = settings.published[0].cell.keys() if settings.published else ()
    rows = []
    for cell, by_seed in cells.items():
        gains = {}
        for label, axis in settings.compare_with.items():
            in_same_block = _relabelled(cell, axis, in_block_of(dict(cell)[axis], label))
            reference = in_same_block if in_same_block in cells else _relabelled(cell, axis, label)
            shared_seeds = [seed for seed in by_seed if seed in cells.get(reference, {})]
            if reference != cell and shared_seeds:
                gains[label] = Gain([by_seed[seed] - cells[reference][seed] for seed in shared_seeds])
        figure_key = frozenset((axis, label) for axis, label in cell if axis in published_axes)
        rows.append(ComparedRow(dict(cell), by_seed, gains, figures.get(figure_key)))
    return rows


def _means(accuracies: Mapping[Cell, BySeed], axis: str | None) -> dict[Cell, BySeed]:
    """Return the means of the rows that differ only on `axis`, or none if that axis has fewer than two labels."""
    count = len({dict(cell).get(axis or "") for cell in accuracies})
    if axis is None or count < 2:
        return {}
    groups = defaultdict(list)
    for cell, by_seed in accuracies.items():
        groups[_relabelled(cell, axis, mean_label(count))].append(by_seed)
    return {cell: _mean_of_each_seed(group) for cell, group in groups.items() if cell not in accuracies}


def _mean_of_each_seed(rows: Sequence[BySeed]) -> BySeed:
    """Return each seed's mean over `rows`. A seed that failed on one is left out, as its mean would not compare."""
    return {seed: statistics.mean(row[seed] for row in rows) for seed in rows[0] if all(seed in row for row in rows)}


def _relabelled(cell: Cell, axis: str, label: str) -> Cell:
    """Return `cell` with `label` in place of its label on `axis`."""
    return tuple((name, label if name == axis else current) for name, current in cell)
