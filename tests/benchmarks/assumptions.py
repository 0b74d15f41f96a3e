"""What each of the default's constants is worth, and whether a dozen labels settle a doubt. It prints Markdown tables.

VDA_TEST_DATA=DIR python -m tests.benchmarks.assumptions [ablation|doubt]

Both use three draws of the fitting half of the scenarios, and so only the development pairs.
"""

import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add
from unittest.mock import patch

import numpy as np
from scipy.special import softmax

from tests.benchmarks.no_harm import listing, take, task_of
from tests.benchmarks.scenarios import suite
from tests.default_on_features import DEFAULTS, SEARCH, Run
from vda_dist.inference.labelling.choice import choose, weights_of
from vda_dist.methods.vda.adaptation import Adaptation
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.target_labels import TargetLabels
from vda_dist.methods.vda.target_sample import TargetSample
from vda_dist.runs.doubt import LABELS_THAT_SETTLE

# The development counterparts of the pairs in the table of all methods
FOUR_PAIRS = ("day_train>night_train", "set2>set1", "hockey>cctv", "cctv>hockey")
DRAWS = ("", "b", "c")
SELF_TRAINING = SelfTraining(DEFAULTS.method.self_training_weight, DEFAULTS.parts.self_training)
# Each row gives other values to some names in vda_dist.methods.vda.
ABLATIONS = {
    "Nothing": {},
    "The names count as in the baseline": {"adaptation._NAMES_RATIO": 0.25},
    "The motion counts as in the baseline": {"adaptation._MOTION_RATIO": 0.0},
    "The mean is always a shift": {"agreement._CHANCE_AND_CERTAIN": (1e8, 1e9)},
    "The mean is never a shift": {"agreement._CHANCE_AND_CERTAIN": (-1e9, -1e8)},
    "The mean is all one or all the other": {"agreement._CHANCE_AND_CERTAIN": (0.25, 0.25001)},
    "Agreement on single videos is ignored": {"agreement._WITHIN_WEIGHT": 0.0},
    "Two classes need no evidence of a shift": {"adaptation._NO_AND_ENOUGH_EVIDENCE": (-1e9, -1e8)},
    "No self-training": {"self_training.SelfTraining._soft_targets": lambda _, labels: 0 * labels},
    "Its penalty is 1, as on the source": {"self_training._RIDGE_PENALTY": 1.0},
    "Its motion has full weight": {"self_training._MOTION_WEIGHT": 1.0},
    "Its logits have a deviation of 1": {"self_training.LOGIT_DEVIATION": 1.0, "adaptation.LOGIT_DEVIATION": 1.0},
    "The shares are always the usual ones": {"adaptation._UNUSUAL_DIVERGENCE": 1e9},
    "They are never pulled towards those": {"adaptation._UNUSUAL_DIVERGENCE": 1e-9},
    "A small target counts fully": {"adaptation._PRIOR_VIDEOS": 0.0},
    "A target with no shift counts fully": {"adaptation._SAMPLING_NOISE": 0.0},
    "Videos are idle by the source's limit": {
        "target_sample.TargetSample._idle_threshold": property(lambda sample: sample.source.idle_threshold)
    },
}


@dataclass(frozen=True)
class Case:
    """A scenario's target. Its first videos are those that are scored, and have `labels`."""

    groups: dict[str, bool]  # Whether it counts in each column of the table
    target: TargetSample
    labels: np.ndarray

    @property
    def scored(self):
        return self.target.features[: len(self.labels)]

    def top1(self, model, rows=slice(None)):
        return 100 * np.mean((model(self.scored).argmax(1) == self.labels)[rows])

    def gain(self, model, rows=slice(None)):
        return self.top1(model, rows) - self.top1(self.target.source.baseline(), rows)


@cache
def source_of(name, paths):
    task = task_of(name, paths)
    return Run(SEARCH.baseline, task, task.source.features[:2]).trained().target_sample()


def groups_of(scenario):
    is_balanced = scenario.kind == "balanced"
    return {
        "Balanced": is_balanced,
        "Of those, the four pairs": is_balanced and scenario.name.startswith(FOUR_PAIRS),
        "Lopsided": scenario.kind in ("subset", "imbalanced"),
        "No shift": scenario.kind == "no shift",
        "All": True,
    }


def cases():
    for draw in DRAWS:
        for scenario in suite("fitting", listing, draw):
            source = (scenario.source[0], tuple(scenario.source[1]))
            sample = source_of(*source)
            features = reduce(add, (take(*part) for part in scenario.target)).features[:, : sample.layout.width]
            labels = np.searchsorted(task_of(*source).classes, take(*scenario.scored).labels)
            yield Case(groups_of(scenario), replace(sample, features=features), labels)


def print_ablation():
    groups = []
    gains = {title: [] for title in ABLATIONS}
    for case in cases():
        groups.append(case.groups)
        for title, values in ABLATIONS.items():
            # A sample remembers its inliers, so it is made anew if the row changes those.
            target = replace(case.target) if any("target_sample" in name for name in values) else case.target
            with ExitStack() as patches:
                for name, value in values.items():
                    patches.enter_context(patch(f"vda_dist.methods.vda.{name}", value))
                gains[title].append(case.gain(Adaptation(target, SELF_TRAINING).model()))

    columns = {name: [group[name] for group in groups] for name in groups[0]}
    print(f"| What is changed | {' | '.join(columns)} | Lose 10 points, of {len(groups)} |")
    print("|---" * (len(columns) + 2) + "|")
    for title, row in gains.items():
        means = (f"{np.mean(row, where=belongs):+.1f}" for belongs in columns.values())
        print(f"| {title} | {' | '.join(means)} | {count_losses(row)} |")


def count_losses(gains):
    return int((np.round(gains, 6) <= -10).sum())


def with_labels(case, adaptation, model):
    """Return the models that `vda label` and `target_labels` lead to, and the videos that stay without a label."""
    target = case.target
    weights = weights_of(softmax(model(case.scored), 1))
    rows = choose(case.scored, LABELS_THAT_SETTLE, weights=weights)
    labels = TargetLabels(
        case.scored[rows], case.labels[rows], target.inlier_features, target.source_exemplars, target.layout
    )
    others = np.delete(np.arange(len(case.labels)), rows)
    return labels.correct(model), labels.correct(model, adaptation.alternatives()), others


def print_doubt():
    """Only targets with at least twice as many videos as labels count, and only their other videos are scored."""
    gains = {True: [], False: []}
    for case in cases():
        if len(case.labels) < 2 * LABELS_THAT_SETTLE:
            continue
        adaptation = Adaptation(case.target, SELF_TRAINING)
        model = adaptation.model()
        corrected, settled, others = with_labels(case, adaptation, model)
        best = max(case.gain(explanation, others) for explanation in [model, *adaptation.alternatives()])
        row = [case.gain(candidate, others) for candidate in (model, corrected, settled)]
        gains[bool(adaptation.videos_in_doubt())].append([*row, best])

    print("| The run | Scenarios | No labels | Labels only correct | Labels also choose | The best explanation |")
    print("|---" * 6 + "|")
    for in_doubt, rows in gains.items():
        cells = (f"{column.mean():+.1f} ({count_losses(column)})" for column in np.transpose(rows))
        print(f"| {'is in doubt' if in_doubt else 'is not'} | {len(rows)} | {' | '.join(cells)} |")
    print("\nA cell has the mean gain over the baseline and, in brackets, the scenarios that lose 10 points.")


if __name__ == "__main__":
    (part,) = sys.argv[1:] or ["ablation"]
    {"ablation": print_ablation, "doubt": print_doubt}[part]()
