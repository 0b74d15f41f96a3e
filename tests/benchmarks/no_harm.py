"""The default's `train` and `tune`, and their verdicts, on one half of the scenarios. It prints Markdown tables.

VDA_TEST_DATA=DIR python -m tests.benchmarks.no_harm [fitting|measuring|names|two_classes]

Choose constants on the fitting half alone. The first use computes the features of 2,500 videos, and caches them.
"""

import sys
from dataclasses import replace
from functools import cache, reduce
from itertools import combinations
from operator import add
from statistics import mean

import numpy as np

from tests.benchmarks.real_features import extractor
from tests.benchmarks.scenarios import suite
from tests.default_on_features import NAMES_ALONE, NAMES_AND_TARGET, Attempt


@cache
def videos(name):
    return extractor().videos(name)


def listing(name):
    own = videos(name)
    return {str(label): sorted(map(str, own.paths[own.labels == label])) for label in np.unique(own.labels)}


def take(name, paths):
    rows = {path: row for row, path in enumerate(videos(name).paths)}
    return videos(name).where([rows[path] for path in paths])


@cache
def task_of(name, paths):
    return extractor().task(take(name, paths))


def measure(scenario):
    task = task_of(scenario.source[0], tuple(scenario.source[1]))
    attempt = Attempt(task, reduce(add, (take(*part) for part in scenario.target)).features, take(*scenario.scored))
    baseline, outcomes = attempt.baseline, {"train": attempt.train(), "tune": attempt.tune()}
    print(f"{scenario.name}: {baseline:.1f} {outcomes}", file=sys.stderr, flush=True)
    return scenario.kind, baseline, outcomes


def print_scenarios(half):
    results = [measure(scenario) for scenario in suite(half, listing)]
    print("| Kind | Scenarios | Baseline | `train` gains | `tune` gains | Worst, `train` | Worst, `tune` |")
    print("|---" * 7 + "|")
    for kind in [*dict.fromkeys(kind for kind, *_ in results), "all"]:
        own = [(baseline, outcomes) for each, baseline, outcomes in results if kind in (each, "all")]
        gains = [[outcomes[command].top1 - baseline for baseline, outcomes in own] for command in ("train", "tune")]
        cells = [f"{summary(each):+.1f}" for summary in (mean, min) for each in gains]
        print(f"| {kind} | {len(own)} | {mean(baseline for baseline, _ in own):.1f} | {' | '.join(cells)} |")

    print("\n| | `train` | `tune` |\n|---|---|---|")
    counts = {
        "Scenarios that lose over 10 points": (lambda gain, verdict: True, lambda gain, verdict: gain < -10),
        '"Helped" verdicts that lose under 3 points': (
            lambda _, verdict: verdict == "helped",
            lambda gain, _: gain > -3,
        ),
        'Gains of 10 points that get "helped"': (lambda gain, _: gain >= 10, lambda _, verdict: verdict == "helped"),
        'Scenarios that get "harmed"': (lambda gain, verdict: True, lambda _, verdict: verdict == "harmed"),
    }
    for title, (among, counted) in counts.items():
        cells = []
        for command in ("train", "tune"):
            pairs = [
                (outcomes[command].top1 - baseline, outcomes[command].verdict) for _, baseline, outcomes in results
            ]
            chosen = [pair for pair in pairs if among(*pair)]
            cells.append(f"{sum(counted(*pair) for pair in chosen)} of {len(chosen)}")
        print(f"| {title} | {' | '.join(cells)} |")


def print_names():
    """Each set is both the unlabelled target and the test set."""
    print("| Target | Zero-shot | Names and target |\n|---|---|---|")
    for name in ("set2", "night_test", "hockey", "cctv"):
        target = videos(name)
        attempt = Attempt(replace(extractor().task(target), source=None), target.features, target)
        cells = (f"{attempt.run(config).top1(target):.1f}" for config in (NAMES_ALONE, NAMES_AND_TARGET))
        print(f"| {name} | {' | '.join(cells)} |")


def print_two_classes():
    """From set1 to every two classes of set2."""
    task = extractor().task(videos("set1"))
    whole = videos("set2")
    print("| Classes | Baseline | `train` | Verdict | With `target_classes` |\n|---|---|---|---|---|")
    for pair in combinations(task.classes, 2):
        own = whole.where(np.isin(whole.labels, pair))
        attempt, told = (Attempt(task, own.features, own, allowed) for allowed in (None, pair))
        outcome = attempt.train()
        cells = (f"{attempt.baseline:.0f}", f"{outcome.top1:.0f}", outcome.verdict, f"{told.train().top1:.0f}")
        print(f"| {', '.join(pair)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    (part,) = sys.argv[1:] or ["measuring"]
    {"names": print_names, "two_classes": print_two_classes}.get(part, lambda: print_scenarios(part))()
