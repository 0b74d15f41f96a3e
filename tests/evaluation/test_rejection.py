"""Which videos are in distribution and what they score, in features with a known shift."""

import numpy as np
import pytest

from vda_dist.evaluation.negatives import NegativeScorer
from vda_dist.evaluation.ood import APPEARANCE_ASPECT, FootageProfile, OodDetector
from vda_dist.evaluation.rejection import RejectionRule, certainty_against_background

ASPECTS = {APPEARANCE_ASPECT: (0, 32)}


def around(degrees, count, seed, action=None):
    """Videos whose direction is about that many degrees from the source's. An `action` adds a direction of its own."""
    centre = np.r_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.zeros(30)]
    if action is not None:
        centre[2 + action] = 0.3
    return centre + 0.05 * np.random.default_rng(seed).normal(size=(count, 32))


SOURCE = FootageProfile.of(around(0, 60, 0), ASPECTS)


def scores_of(rule, features, probabilities=(0.9, 0.1), has_background=False):
    assessment = rule.assess(features, np.broadcast_to(probabilities, (len(features), 2)), has_background)
    return assessment.certainty * assessment.plausibility


@pytest.mark.parametrize("shift", [0, 30, 60])
def test_the_limit_follows_the_shift_even_if_most_of_the_target_is_foreign(shift):
    detector = OodDetector.fit(SOURCE, np.concatenate([around(shift, 20, 1), around(-120, 80, 2)]))
    assert detector.inliers(around(shift, 100, 3)).mean() > 0.95
    assert not detector.inliers(around(-120, 100, 4)).any()


def test_a_new_scene_is_judged_only_with_a_background_class_and_unrelated_footage_never():
    rule = RejectionRule(OodDetector.fit(SOURCE, None))
    for degrees, expected in ((10, [True, True]), (55, [False, True]), (90, [False, False])):
        for has_background, is_judged in zip((False, True), expected, strict=True):
            assessment = rule.assess(around(degrees, 20, 1), np.tile([1.0, 0], (20, 1)), has_background)
            assert (assessment.is_judged == is_judged).all()
            assert (assessment.plausibility == 1).all() if is_judged else (assessment.plausibility < 0.5).all()


def test_unrelated_footage_is_foreign_even_if_the_camera_is_as_far_from_the_source():
    target = around(80, 40, 1)
    rule = RejectionRule.fit(OodDetector.fit(SOURCE, target), target, np.tile([0.9, 0.1], (40, 1)))
    assert (scores_of(rule, around(80, 20, 2)) > 0.5).all()
    assert (scores_of(rule, around(-80, 20, 2)) < 0.5).all()


@pytest.mark.parametrize("source", [np.ones((1, 32)), np.ones((5, 32)), np.zeros((5, 32))])
def test_a_source_without_variety_gives_finite_answers(source):
    detector = OodDetector.fit(FootageProfile.of(source, ASPECTS), source)
    rule = RejectionRule.fit(detector, source, np.tile([0.9, 0.1], (len(source), 1)))
    assert (scores_of(rule, source) > 0.5).all()


def test_most_videos_fit_however_low_a_models_top_probabilities_are():
    target = around(0, 100, 1)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(50), 100)
    assessment = RejectionRule.fit(OodDetector.fit(SOURCE, target), target, probabilities).assess(target, probabilities)
    assert probabilities.max() < 0.25 and (assessment.certainty >= 0.5).sum() == 90
    assert (np.argsort(assessment.certainty) == np.argsort(probabilities.max(1))).all()


def test_an_unknown_action_in_a_familiar_scene_does_not_fit_although_the_classifier_is_sure():
    labels = np.repeat([0, 1], 30)
    source = FootageProfile.of(np.concatenate([around(0, 30, 0, 0), around(0, 30, 1, 1)]), ASPECTS, labels)
    target = np.concatenate([around(20, 30, 2, 0), around(20, 30, 3, 1)])
    rule = RejectionRule.fit(OodDetector.fit(source, target), target, 0.05 + 0.9 * np.eye(2)[labels])
    unknown = around(20, 50, 5, 2)
    assert rule.detector.inliers(unknown).mean() > 0.8 and (scores_of(rule, unknown) < 0.5).mean() > 0.9
    assert (scores_of(rule, around(20, 50, 4, 0)) > 0.5).mean() > 0.85


def test_videos_like_those_labelled_none_of_these_do_not_fit():
    target = np.concatenate([around(20, 30, 1, 0), around(20, 30, 2, 1)])
    scorer = NegativeScorer.fit(SOURCE, target[:10], target[:0], target)
    rule = RejectionRule(OodDetector.fit(SOURCE, target), negatives=scorer)
    assert (scores_of(rule, target[:10]) < 0.1).all()
    assert (scores_of(rule, around(20, 50, 3, 0)) < 0.5).mean() > 0.7
    assert (scores_of(rule, around(20, 50, 4, 1)) > 0.5).mean() > 0.9


def test_with_a_background_class_the_certainty_is_worked_by_hand():
    np.testing.assert_allclose(certainty_against_background(np.array([[0.3, 0.7], [1, 0]]), 0), [0.7, 0], atol=1e-9)
    several = np.array([[0.2, 0.4, 0.4], [0.6, 0.3, 0.1], [0, 0.5, 0.5]])
    np.testing.assert_allclose(certainty_against_background(several, 0), [2 / 3, 1 / 3, 0.75])
