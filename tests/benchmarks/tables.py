"""A multirun on features in memory, which takes a fraction of the time of `vda train --multirun`. It prints Markdown.

VDA_TEST_DATA=DIR python -m tests.benchmarks.tables FOLDER FILE.yaml ... [key=value ...]

It takes the files and the keys of such a multirun, on the default backbone's frozen features. `FOLDER` keeps each run's
figures, so the command can be repeated to resume, also in several processes at once. Empty it when the code changes.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch

from tests.benchmarks.in_memory import MemoryRun
from tests.benchmarks.real_features import FOLDERS
from vda_dist.config.plain import identity
from vda_dist.config.settings import from_arguments, from_files
from vda_dist.config.sweep import parse_sweep, parse_table
from vda_dist.core.hashing import digest
from vda_dist.jobs.paired_gains import compare

NAMES = {folder: name for name, folder in FOLDERS.items()}


def name_of(folder):
    return NAMES.get(folder, folder.removeprefix("made/"))


def measure(config):
    """Return the run's measures on the held-out source videos, and its top-1 with and without any self-training."""
    test = name_of(config.test)
    run = MemoryRun(config, name_of(config.source), name_of(config.target))
    top1 = {stage.name: run.top1(test) for stage in run.stages() if stage.predicts}
    final = run.top1(test)
    top1.pop("self_training", None)
    measures = {name: 100 * value for name, value in run.measures.items()}
    return measures | {"top1": final, "before self-training": [final, *top1.values()][-1]}


def figures_of(config, folder):
    file = folder / f"{digest(json.dumps(identity(config), sort_keys=True), config.test)}.json"
    if not file.exists():
        file.write_text(json.dumps(measure(config)))
    return json.loads(file.read_text())


def print_table(title, by_cell, settings):
    """Print a line for each row, with a column for each pair. A cell has the mean of the seeds, and then each."""
    real_pairs = {dict(cell)["pair"] for cell in by_cell}
    lines = defaultdict(dict)
    for compared in compare(by_cell, settings):
        labels = dict(compared.labels)
        pair = labels.pop("pair")
        values = list(compared.by_seed.values())
        seeds = f" ({', '.join(f'{value:.0f}' for value in values)})" if len(set(values)) > 1 else ""
        is_summary = pair not in real_pairs or len(real_pairs) == 1
        gains = [
            f"{gain.mean:+.1f} ± {(gain.interval or [gain.mean])[-1] - gain.mean:.1f} over {label}"
            for label, gain in compared.gains.items()
            if is_summary
        ]
        lines[", ".join(labels.values())][pair] = "; ".join([f"{mean(values):.1f}{seeds}", *gains])
    pairs = list(next(iter(lines.values())))
    print(f"\n| {title} | {' | '.join(pairs)} |\n{'|---' * (len(pairs) + 1)}|")
    for row, cells in lines.items():
        print(f"| {row} | {' | '.join(cells.get(pair, '') for pair in pairs)} |")


def main(folder, arguments):
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    files = from_files(argument for argument in arguments if "=" not in argument)
    given = from_arguments([argument for argument in arguments if "=" in argument])
    measured = defaultdict(lambda: defaultdict(dict))
    for run in parse_sweep(files, given):
        figures = figures_of(run.config, folder)
        print(run.labels, figures, file=sys.stderr, flush=True)
        cell = tuple(label for label in run.labels.items() if label[0] != "seed")
        for name, value in figures.items():
            measured[name][cell][run.config.seed] = value
    for name in ("top1", "before self-training", "order_accuracy", "attention_accuracy"):
        if name in measured:
            print_table(name, measured[name], parse_table(files, given))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
