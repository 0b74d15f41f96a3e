"""Scores against labels, worked by hand."""

import numpy as np
import pytest

from vda_dist.evaluation.accuracy import Decisions, OpenSetScore, score_decisions


def test_open_set_scores_worked_by_hand():
    labels, guesses = ["a", "a", "b", "b", "new", "new", "rest"], np.array([0, 0, 1, 0, 0, 1, 2])
    decisions = Decisions(guesses, np.array([0.9, 0.8, 0.7, 0.3, 0.6, 0.2, 0.0]), 0.5, np.arange(7) != 5)
    score = score_decisions(decisions, labels, ["a", "b", "rest"], [], open_set=True, background="rest")
    assert (score.videos, score.top1, score.fitting, score.unjudged) == (5, 0.8, 3, 1)
    assert score.open_set == OpenSetScore(3, 0.75, 2 / 3, pytest.approx(12 / 17), pytest.approx(11 / 12))


def test_accuracy_is_worked_by_hand_with_classes_matched_by_name():
    labels = ["left"] * 5 + ["up"] * 5
    decisions = Decisions(np.array([1, 1, 2, 2, 2, 0, 0, 0, 0, 0]), np.ones(10), 0.5, np.ones(10, bool))
    score = score_decisions(decisions, labels, ["up", "other", "left"], [])
    assert (score.videos, score.top1) == (10, 0.8)
    assert {name: entry.top1 for name, entry in score.per_class.items()} == {"left": 0.6, "up": 1.0}
    assert score.per_class["left"].predicted == {"other": 2, "left": 3}
    assert score.top1_interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
