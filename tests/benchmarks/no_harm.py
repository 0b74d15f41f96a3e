"""The default's gain over the baseline on one half of the scenarios. It prints Markdown tables.

VDA_TEST_DATA=DIR python -m tests.benchmarks.no_harm [fitting|measuring|names|two_classes]

Choose constants on the fitting half alone. The first use computes the features of 2,500 videos, and caches them.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache, reduce
from itertools import combinations
from operator import add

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
    """Return the baseline's accuracy and the default's gain over it, in points."""
    task = task_of(scenario.source[0], tuple(scenario.source[1]))
    scored = take(*scenario.scored)
    attempt = Attempt(task, reduce(add, (take(*part) for part in scenario.target)).features, scored)
    gain = attempt.run().top1(scored) - attempt.baseline
    print(f"{scenario.name}: {attempt.baseline:.1f} {gain:+.1f}", file=sys.stderr, flush=True)
    return attempt.baseline, gain


def print_scenarios(half):
    by_kind = defaultdict(list)
    held_back = []
    for scenario in suite(half, listing):
        result = measure(scenario)
        by_kind[scenario.kind].append(result)
        if scenario.is_held_back:
            held_back.append(result)
    by_kind["all"] = reduce(add, by_kind.values())
    if held_back:
        by_kind["all, of the held-back pairs"] = held_back
    print("| Kind | Scenarios | Baseline | Gain | Worst | Lose 10 points |\n" + "|---" * 6 + "|")
    for kind, results in by_kind.items():
        baselines, gains = np.transpose(results)
        cells = f"{baselines.mean():.1f} | {gains.mean():+.1f} | {gains.min():+.1f} | {(gains.round(6) <= -10).sum()}"
        print(f"| {kind} | {len(results)} | {cells} |")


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
