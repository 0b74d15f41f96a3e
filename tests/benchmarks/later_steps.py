"""What follows a first model: a few labels, adapting without the source, drift and unknown classes.

VDA_TEST_DATA=DIR python -m tests.benchmarks.later_steps labels|drift|unknown|without_source OUTPUT

`without_source` runs the commands. The others work on cached features, through the product's own functions.
"""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.model_selection import StratifiedGroupKFold

import vda_dist
from tests.benchmarks.no_harm import videos
from tests.benchmarks.real_features import FOLDERS, extractor
from tests.default_on_features import Attempt
from vda_dist.core.events import ignore
from vda_dist.data.domains import TARGET
from vda_dist.evaluation.accuracy import Decisions, score_decisions
from vda_dist.evaluation.appearance import CameraAppearance
from vda_dist.evaluation.rejection import RejectionRule
from vda_dist.inference.drift import drift_of
from vda_dist.inference.labelling.choice import choose, weights_of
from vda_dist.methods.vda.target_labels import TargetLabels

PAIRS = [
    ("day_train", "night_train", "night_test"),
    ("set1", "set2", "set2"),
    ("hockey", "cctv", "cctv"),
    ("cctv", "hockey", "hockey"),
]
DRAWS = 5


def print_labels():
    """Only day to night has a test set of its own. "The rest" are the target's videos that are not labelled.

    A gain is in points, against the model without labels on the same videos.
    """
    print("| Pair | Labels | Scored on | Chosen, five seeds | Random, five draws |\n" + "|---" * 5 + "|")
    for source_name, target_name, test_name in PAIRS:
        task = extractor().task(videos(source_name))
        pool = videos(target_name)
        run = Attempt(task, pool.features, pool).run()
        target = run.target_sample()
        model = run.network.classifier.get_map(TARGET)
        size = len(pool.labels)
        weights = weights_of(softmax(model(pool.features), 1))
        for count in (10, 30, 60, 120, size) if test_name != target_name else (10, 30):
            picks = {
                "chosen": [np.array(choose(pool.features, count, seed=seed, weights=weights)) for seed in range(DRAWS)],
                "random": [np.random.default_rng(seed).permutation(size)[:count] for seed in range(DRAWS)],
            }
            for scored in ["test"] * (test_name != target_name) + ["the rest"] * (count < size):
                gains = defaultdict(list)
                for kind, rows in ((kind, rows) for kind, draws in picks.items() for rows in draws):
                    labels = np.searchsorted(task.classes, pool.labels[rows])
                    taught = TargetLabels(
                        pool.features[rows], labels, target.inlier_features, target.source_exemplars, target.layout
                    )
                    own = videos(test_name) if scored == "test" else pool.where(~np.isin(np.arange(size), rows))
                    before, after = (
                        100 * np.mean(task.classes[each(own.features).argmax(1)] == own.labels)
                        for each in (model, taught.correct(model))
                    )
                    gains[kind].append(after - before)
                cells = [f"{np.mean(each):+.1f} ({', '.join(f'{v:.1f}' for v in each)})" for each in gains.values()]
                row = (f"{source_name} to {target_name}", count, scored, *cells)
                print(f"| {' | '.join(map(str, row))} |", flush=True)


def recordings_of(name):
    """The film, the sequence or the run of neighbouring clips that each video is from."""
    own = videos(name)
    files = [Path(path).name for path in own.paths]
    if name.startswith("set"):
        return [file.split("_")[1] for file in files]
    if name in ("hockey", "cctv"):
        return [
            f"{label}{int(re.findall(r'[0-9]+', file)[0]) // 20}" for file, label in zip(files, own.labels, strict=True)
        ]
    return [re.sub(f"_{label}_[fuhl]_.*", "", file) for file, label in zip(files, own.labels, strict=True)]


def print_drift():
    """The camera is two thirds of a data set's recordings. Its own batches come from the other third."""
    others = {"day_train": "night_train", "set1": "set2", "hockey": "cctv"}
    random, alarms = np.random.default_rng(1), defaultdict(lambda: defaultdict(list))
    for name, other in (others | {b: a for a, b in others.items()}).items():
        own, groups = videos(name), np.array(recordings_of(name))
        looks, foreign = (each.features[:, extractor().layout.columns("rgb")] for each in (own, videos(other)))
        for seen, new in StratifiedGroupKFold(3, shuffle=True, random_state=1).split(looks, own.labels, groups):
            pools = [("New videos of the same camera", looks[new]), (f"{other} for {name}", foreign)]
            pools += [("One class of them", looks[new][own.labels[new] == each]) for each in np.unique(own.labels)]
            pools += [("One recording of them", looks[new][groups[new] == each]) for each in np.unique(groups[new])]
            for title, pool in pools:
                for size in (size for size in (8, 20, 100) if len(pool) >= min(size, 40)):
                    batches = [pool[random.permutation(len(pool))[:size]] for _ in range(5 if len(pool) > size else 1)]
                    alarms[title][size] += [drift_of(CameraAppearance.of(looks[seen]), batch) > 1 for batch in batches]
    print("| Batch | 8 videos | 20 | 40 to 100 |\n" + "|---" * 4 + "|")
    for title, by_size in sorted(alarms.items()):
        print(f"| {title} | {' | '.join(f'{sum(by_size[n])} of {len(by_size[n])}' for n in (8, 20, 100))} |")


def open_set_score(source, scored, classes, adapts_to_unknown):
    """Learn `classes` from `source`, adapt to `scored` with or without its other classes, and score all of it."""
    task = extractor().task(source.where(np.isin(source.labels, classes)))
    target = scored if adapts_to_unknown else scored.where(np.isin(scored.labels, classes))
    run = Attempt(task, target.features, scored).run()
    sample = run.target_sample()
    rule = RejectionRule.fit(sample.ood_detector, sample.features, run.probabilities(target.features))
    probabilities = run.probabilities(scored.features)
    assessed = rule.assess(scored.features, probabilities)
    decisions = Decisions(probabilities.argmax(1), assessed.certainty * assessed.plausibility, 0.5, assessed.is_judged)
    score = score_decisions(decisions, list(scored.labels), list(task.classes), []).open_set
    return score.auroc, score.unk, score.os_star


def print_unknown():
    """The source has only some of its classes. A row is the mean over five draws of them."""
    print("| Pair | Known classes | Unknown ones in the target | AUROC | UNK | OS* |\n" + "|---" * 6 + "|")
    for source_name, target_name, known in (("set2", "set1", 4), ("set1", "set2", 4), ("day_train", "night_train", 6)):
        source = videos(source_name)
        draws = [np.random.default_rng(seed).permutation(np.unique(source.labels))[:known] for seed in range(DRAWS)]
        for in_target in ("no", "yes"):
            scores = [open_set_score(source, videos(target_name), classes, in_target == "yes") for classes in draws]
            cells = " | ".join(f"{100 * value:.0f}" for value in np.mean(scores, 0))
            print(f"| {source_name} to {target_name} | {known} | {in_target} | {cells} |", flush=True)


def print_without_source(output):
    data = Path(os.environ["VDA_TEST_DATA"])
    print("| Pair | Baseline | Adapted with the source | Adapted without it |\n" + "|---" * 4 + "|")
    for names in PAIRS:
        source, target, test = (data / FOLDERS[name] for name in names)
        folder, shared = Path(output) / names[0], {"test": test, "cluster.launcher": "inline", "report": False}
        results = [
            vda_dist.train(source, None, folder / "baseline", shared, ignore),
            vda_dist.train(source, target, folder / "with", shared, ignore),
            vda_dist.train(None, target, folder / "without", shared | {"init": folder / "baseline"}, ignore),
        ]
        cells = (f"{100 * result['test']['top1']:.1f}" for result in results)
        print(f"| {names[0]} to {names[1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parts = {"labels": print_labels, "drift": print_drift, "unknown": print_unknown}
    (parts | {"without_source": print_without_source})[sys.argv[1]](*sys.argv[2:])
