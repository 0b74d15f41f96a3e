"""How often the verdict is right, for the default and for ways of adapting that do harm. It prints Markdown tables.

VDA_TEST_DATA=DIR python -m tests.benchmarks.verdicts [fitting|measuring]

Choose constants on the fitting half alone. The scenarios are those of no_harm.py, with two more kinds: targets that
have actions which the source lacks, and targets of one or two classes that have not shifted.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import scipy

from tests.benchmarks.in_memory import MemoryRun
from tests.benchmarks.no_harm import listing, take, task_of
from tests.benchmarks.scenarios import Scenario, suite
from tests.default_on_features import SEARCH, Attempt
from tests.support import configure
from vda_dist.evaluation.verdict import verdict_without_labels

LARGE = 10  # In points of accuracy
FEW_VIDEOS = 20
ADVERSARY = ["method=dann", "parts.self_training=0"]
ADVERSARY_EVERY = 5  # Only every fifth scenario gets an adversary, which is slow.
EVEN_SHARES = configure(["source=any", "target=any", "target_shares=even"])


@dataclass(frozen=True)
class Case:
    """One candidate's result in one scenario."""

    candidate: str
    videos: int
    is_held_back: bool
    gain: float  # Over the baseline, in points
    verdict: str | None


def scenarios(half: str, salt: str = "") -> list[Scenario]:
    # A verdict is about the target's own videos, so a scenario that is scored on others is left out.
    found = [scenario for scenario in suite(half, listing, salt) if scenario.scored == scenario.target[0]]
    return [*found, *_with_unknown_actions(found, half + salt), *_unshifted_subsets(found, half + salt)]


def _with_unknown_actions(found: list[Scenario], key: str) -> Iterator[Scenario]:
    """The source loses half of its classes. The target keeps them, and they are not scored."""
    for scenario in found:
        classes = _drawn_classes(scenario, key)
        if scenario.name.endswith("/75%") and len(classes) > 2:
            known = classes[: max(len(classes) // 2, 2)]
            source = _of_classes(scenario.source, known)
            name = f"{scenario.name}/unknown"
            yield replace(
                scenario, name=name, kind="unknown", source=source, scored=_of_classes(scenario.scored, known)
            )


def _unshifted_subsets(found: list[Scenario], key: str) -> Iterator[Scenario]:
    for scenario in found:
        if scenario.name.endswith("/rest"):
            classes = _drawn_classes(scenario, key)
            for count in range(1, min(len(classes), 3)):
                target = _of_classes(scenario.scored, classes[:count])
                yield replace(scenario, name=f"{scenario.name}/{count}", kind="subset", target=[target], scored=target)


def _drawn_classes(scenario: Scenario, key: str) -> list[str]:
    random = np.random.default_rng(list(f"{key}/{scenario.name}".encode()))
    return list(random.permutation(list(listing(scenario.source[0]))))


def _of_classes(part, classes):
    name, paths = part
    wanted = {path for label in classes for path in listing(name)[label]}
    return name, [path for path in paths if path in wanted]


def centred_and_self_trained(source, features, rounds):
    """Centre the baseline's scores on the target, and refit to the surest 60% of each class, whatever the target is."""
    scores = source.baseline()(features - features.mean(0) + source.mean) - np.log(source.class_priors)
    start = scores / scores.std()
    rows = (features - features.mean(0)) * source.scale
    kernel = rows @ rows.T
    scores = start
    for _ in range(rounds):
        classes = scores.argmax(1)
        confidences = scipy.special.softmax(scores, 1).max(1)
        limits = {label: np.quantile(confidences[classes == label], 0.4) for label in np.unique(classes)}
        kept = confidences >= [limits[label] for label in classes]
        targets = np.eye(scores.shape[1])[classes[kept]]
        gram = kernel[np.ix_(kept, kept)] + np.eye(kept.sum())
        refitted = kernel[:, kept] @ np.linalg.solve(gram, targets - targets.mean(0))
        scores = start + refitted / (refitted.std() + 1e-9)
    return scores.argmax(1)


def attempt_of(scenario: Scenario) -> Attempt:
    task = task_of(scenario.source[0], tuple(scenario.source[1]))
    return Attempt(task, reduce(add, (take(*part) for part in scenario.target)).features, take(*scenario.scored))


def measure(scenario: Scenario, with_adversary: bool) -> list[Case]:
    attempt = attempt_of(scenario)
    features = attempt.target[:, : attempt.task.layout.width]
    baseline_run = attempt.run(SEARCH.baseline)
    source = baseline_run.network.source.load()
    baseline = baseline_run.probabilities(attempt.target).argmax(1)
    candidates = {
        "The default": attempt.run().probabilities(attempt.target).argmax(1),
        "`target_shares=even`, right or wrong": attempt.run(EVEN_SHARES).probabilities(attempt.target).argmax(1),
        "Centring": centred_and_self_trained(source, features, rounds=0),
        "Centring and self-training": centred_and_self_trained(source, features, rounds=3),
    }
    if with_adversary:
        run = MemoryRun(ADVERSARY, [scenario.source], scenario.target).trained()
        candidates["An adversary"] = run.probabilities(scenario.target).argmax(1)

    _, paths = scenario.target[0]
    scored_rows = [paths.index(path) for path in scenario.scored[1]]
    referee = attempt.referee()

    def top1(classes):
        return 100 * np.mean(attempt.task.classes[classes[scored_rows]] == attempt.scored.labels)

    cases = []
    for name, classes in candidates.items():
        verdict = verdict_without_labels(referee.compare(classes, baseline)).kind
        gain = round(top1(classes) - top1(baseline), 6)
        cases.append(Case(name, len(features), scenario.is_held_back, gain, verdict))
    print(scenario.name, *(f"{case.gain:+.0f} {case.verdict}" for case in cases), sep="\t", file=sys.stderr, flush=True)
    return cases


def print_table(cases: list[Case]) -> None:
    columns = {
        'Losses of 10 that get "harmed"': (lambda case: case.gain <= -LARGE, lambda case: case.verdict == "harmed"),
        '"Harmed" that lose': (lambda case: case.verdict == "harmed", lambda case: case.gain < 0),
        '"Helped" that do not lose': (lambda case: case.verdict == "helped", lambda case: case.gain >= 0),
        'Gains of 10 that get "helped"': (lambda case: case.gain >= LARGE, lambda case: case.verdict == "helped"),
    }
    rows = {case.candidate: [other for other in cases if other.candidate == case.candidate] for case in cases}
    rows["All"] = cases
    rows[f"All, on over {FEW_VIDEOS} videos"] = [case for case in cases if case.videos > FEW_VIDEOS]
    rows["All, on the held-back pairs"] = [case for case in cases if case.is_held_back]
    print(f"| Candidate | Cases | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for title, of_row in rows.items():
        cells = []
        for is_among, is_counted in columns.values():
            among = list(filter(is_among, of_row))
            cells.append(f"{sum(map(is_counted, among))} of {len(among)}")
        print(f"| {title} | {len(of_row)} | {' | '.join(cells)} |")


def main(half: str) -> None:
    numbered = enumerate(scenarios(half))
    print_table([case for number, scenario in numbered for case in measure(scenario, number % ADVERSARY_EVERY == 0)])


if __name__ == "__main__":
    (half,) = sys.argv[1:] or ["measuring"]
    main(half)
