"""The referee's arithmetic, on scores whose worth is known."""

from dataclasses import replace

import numpy as np
import pytest

from vda_dist.core.checksums import write_arrays
from vda_dist.core.storage import Location
from vda_dist.evaluation.cues import Cue, class_posteriors, combined_logits
from vda_dist.evaluation.referee import Referee
from vda_dist.evaluation.verdict import verdict_without_labels

TRUTH = np.arange(400) % 4
EVERY_VIDEO = np.ones(400, bool)


def cue_of(classes, seed, noise=0.5, squared_shift=0.0, offset=0.0):
    scores = np.eye(4)[classes] + noise * np.random.default_rng(seed).normal(size=(len(classes), 4)) + offset
    return Cue(scores - scores.mean(1, keepdims=True), 0.75 + 3 * noise**2, precision=2.0, squared_shift=squared_shift)


def wrong_on(count):
    return (TRUTH + (np.arange(400) < count)) % 4


def test_a_sure_cue_that_the_others_contradict_loses_its_say():
    backgrounds = np.random.default_rng(0).permutation(TRUTH)
    sound = [cue_of(TRUTH, 1), cue_of(TRUTH, 2)]
    misled = cue_of(backgrounds, 3, noise=0.05)

    def accuracy(logits):
        return np.mean(logits.argmax(1) == TRUTH)

    assert accuracy(sum(cue.centred_logits for cue in [*sound, misled])) < 0.88
    assert accuracy(combined_logits([*sound, misled])) > accuracy(combined_logits(sound)) - 0.01 > 0.9


def test_a_cue_that_was_useless_on_the_source_does_not_silence_a_good_one():
    good = cue_of(TRUTH, 1)
    useless = replace(cue_of(0 * TRUTH, 2), precision=1e-4)
    np.testing.assert_allclose(combined_logits([good, useless]), combined_logits([good]), atol=0.01)


def test_mean_scores_are_taken_for_class_priors_only_where_the_features_have_not_shifted():
    def share_of_class_0(squared_shift):
        cues = [cue_of(TRUTH, seed, squared_shift=squared_shift, offset=np.eye(4)[0]) for seed in range(3)]
        return np.mean(combined_logits(cues).argmax(1) == 0)

    assert share_of_class_0(0.0) > 0.5
    assert share_of_class_0(20.0) == pytest.approx(0.25, abs=0.03)


def test_a_mean_that_only_the_cues_of_the_scene_share_is_taken_for_a_shift():
    of_scene = [replace(cue_of(TRUTH, seed, offset=np.eye(4)[0]), sees_scene=True) for seed in range(2)]
    cues = [*of_scene, cue_of(TRUTH, 2)]
    assert np.mean(combined_logits(cues).argmax(1) == 0) < 0.35


def test_a_video_with_no_evidence_takes_the_class_of_its_neighbours():
    logits = 4 * np.eye(4)[TRUTH] * (np.arange(400) >= 4)[:, None]
    same_class = (TRUTH[:, None] == TRUTH) & ~np.eye(400, dtype=bool)
    posteriors = class_posteriors(logits, same_class / 99)
    assert posteriors[:4].diagonal().min() > 0.6


@pytest.mark.parametrize(
    ("adapted_errors", "baseline_errors", "kind"),
    [(0, 9, "helped"), (0, 7, "unclear"), (9, 0, "harmed"), (7, 0, "unclear")],
)
def test_a_verdict_needs_two_points(adapted_errors, baseline_errors, kind):
    comparison = Referee(EVERY_VIDEO, np.eye(4)[TRUTH]).compare(wrong_on(adapted_errors), wrong_on(baseline_errors))
    assert comparison.margin == pytest.approx((baseline_errors - adapted_errors) / 400)
    assert verdict_without_labels(comparison).kind == kind


@pytest.mark.parametrize(("margin", "kinds"), [(0.04, ["helped", "harmed"]), (0.025, ["unclear", "unclear"])])
def test_more_disagreements_need_a_wider_margin(margin, kinds):
    """The models disagree on all 400 videos, so a standard error is 5 points."""
    referee = Referee(EVERY_VIDEO, margin * np.eye(4)[TRUTH] + (1 - margin) / 4)
    comparisons = referee.compare(TRUTH, wrong_on(400)), referee.compare(wrong_on(400), TRUTH)
    assert [verdict_without_labels(comparison).kind for comparison in comparisons] == kinds


@pytest.mark.parametrize(("fewer_errors", "is_preferred"), [(4, False), (6, True)])
def test_a_challenger_must_lead_by_half_a_standard_error(fewer_errors, is_preferred):
    """The two are wrong on different videos, about 100 in all, so a standard error is 10 videos."""
    challenger = (TRUTH + (np.arange(400) >= 350 + fewer_errors)) % 4
    assert Referee(EVERY_VIDEO, np.eye(4)[TRUTH]).prefers(challenger, wrong_on(50), challengers=1) == is_preferred


def test_a_referee_is_stored_whole(tmp_path):
    file = Location.parse(tmp_path / "referee.safetensors")
    referee = Referee(np.arange(400) < 300, np.eye(4)[TRUTH[:300]], still_windows=7)
    referee.save(file)
    assert Referee.load(file).compare(TRUTH, wrong_on(30)) == referee.compare(TRUTH, wrong_on(30))


@pytest.mark.parametrize(
    ("errors", "second_hypothesis", "kind", "is_preferred"),
    [
        (10, TRUTH, "unclear", False),  # 2.5 points are too few.
        (16, TRUTH, "helped", False),  # Four standard errors are too few for the best of 1,000 trials.
        (40, TRUTH, "helped", True),
        (200, wrong_on(200), "unclear", False),  # The unlikely hypothesis has a veto.
    ],
)
def test_a_referee_of_an_earlier_release_keeps_its_rules(tmp_path, errors, second_hypothesis, kind, is_preferred):
    file = Location.parse(tmp_path / "referee.safetensors")
    beliefs = np.eye(4)[np.stack([TRUTH, second_hypothesis])]
    write_arrays(file, {"live": EVERY_VIDEO, "beliefs": beliefs, "odds": np.array([0.9, 0.1])})
    referee = Referee.load(file)
    assert referee.score(TRUTH) == pytest.approx(0.9 + 0.1 * np.mean(second_hypothesis == TRUTH))
    assert verdict_without_labels(referee.compare(TRUTH, wrong_on(errors))).kind == kind
    assert referee.prefers(TRUTH, wrong_on(errors), challengers=1000) == is_preferred
