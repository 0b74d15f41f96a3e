"""The default's `train` and `tune` on the targets that people really have, in planted features."""

from dataclasses import replace
from statistics import mean

import numpy as np
import pytest

from tests.default_on_features import NAMES_ALONE, NAMES_AND_TARGET, Attempt, Task
from tests.planted import LAYOUT, World

SEEDS = range(5)
EVEN = [20] * 6
DEFAULTS_TRIAL = 1


def attempts(counts, idle=0, **world):
    return [World(seed, **world).attempt(counts, idle) for seed in SEEDS]


def gain(attempts, command="train"):
    run = Attempt.train if command == "train" else lambda attempt: attempt.tune(8)
    return mean(run(attempt).top1 - attempt.baseline for attempt in attempts)


def test_a_shift_that_misleads_the_baseline_is_removed_and_the_verdict_says_so():
    for attempt in attempts(EVEN, bias=2.0):
        outcome = attempt.train()
        assert outcome.top1 > attempt.baseline + 10 and outcome.verdict == "helped"


@pytest.mark.parametrize("command", ["train", "tune"])
@pytest.mark.parametrize(
    "counts",
    [[0, 0, 0, 10, 10, 0], [10, 10, 0, 0, 0, 0], [50, 30, 20, 12, 8, 5], [1, 0, 2, 1, 0, 1]],
    ids=["two classes", "two that are alike", "10 to 1", "five videos"],
)
def test_a_lopsided_target_is_not_harmed(counts, command):
    assert gain(attempts(counts), command) >= -1


def test_a_target_of_one_class_gains_on_average_and_never_loses_much():
    gains = [attempt.train().top1 - attempt.baseline for attempt in attempts([0, 0, 40, 0, 0, 0])]
    assert mean(gains) > 0 and min(gains) > -10


@pytest.mark.parametrize(
    ("counts", "least_loss"), [([10, 10, 0, 0, 0, 0], 10), ([0, 0, 40, 0, 0, 0], 50)], ids=["two alike", "one class"]
)
def test_centring_each_domain_would_harm_those_targets(counts, least_loss):
    """This shows that the planted targets can fail the two tests above."""
    losses = []
    for attempt in attempts(counts):
        source = attempt.run().network.source.load()
        centred = source.baseline()(attempt.target - attempt.target.mean(0) + source.mean).argmax(1)
        losses.append(attempt.baseline - 100 * np.mean(attempt.task.classes[centred] == attempt.scored.labels))
    assert mean(losses) > least_loss


def test_idle_windows_change_no_statistic_and_get_no_verdict():
    for attempt in attempts([1] * 6, idle=24, bias=1.0):
        np.testing.assert_allclose(attempt.run().target_sample().inlier_features, attempt.scored.features, atol=1e-5)
        for outcome in (attempt.train(), attempt.tune(8)):
            assert outcome.verdict == "unclear" and outcome.top1 >= attempt.baseline


def test_a_search_on_unclear_evidence_ships_the_defaults():
    outcomes = [attempt.tune(8) for attempt in attempts([10] * 6, shift=0.1)]
    assert {(outcome.verdict, outcome.trial) for outcome in outcomes} == {("unclear", DEFAULTS_TRIAL)}


def test_with_no_finished_baseline_there_is_no_verdict():
    attempt = World(0, bias=2.0).attempt(EVEN)
    assert attempt.tune(8).verdict == "helped"
    assert attempt.tune(8, failed={0}).verdict is None


def test_classes_that_are_ruled_out_help_under_a_large_shift():
    free, told = (
        [World(seed, bias=2.0).attempt([0, 0, 15, 15, 0, 0], allowed=allowed).train().top1 for seed in SEEDS]
        for allowed in (None, ("002", "003"))
    )
    assert mean(told) > max(mean(free), 90)


@pytest.mark.parametrize("videos", [0, 1])
def test_a_target_with_nothing_to_learn_from_gets_the_baseline(videos):
    world = World(0)
    target = np.concatenate([world.videos([videos]).features, world.idle(3)])
    attempt = Attempt(world.task(), target, world.videos(EVEN))
    assert (attempt.train().top1, attempt.train().verdict) == (attempt.baseline, "unclear")


def test_names_get_the_weight_that_they_earn_on_the_source():
    for seed in SEEDS:
        world = World(seed)
        nonsense = np.random.default_rng(100 + seed).normal(size=world.names.shape)
        named = world.attempt(EVEN)
        misnamed = replace(named, task=replace(named.task, class_vectors=nonsense))
        assert named.run().network.source.load().names_weight > 0.5
        assert misnamed.run().network.source.load().names_weight < 0.1


def test_names_and_a_target_beat_names_alone():
    gains = []
    for world in map(World, SEEDS):
        target = world.videos(EVEN)
        attempt = Attempt(Task(LAYOUT, world.classes, world.names), target.features, target)
        gains.append(attempt.run(NAMES_AND_TARGET).top1(target) - attempt.run(NAMES_ALONE).top1(target))
    assert min(gains) > 0 and mean(gains) > 3
