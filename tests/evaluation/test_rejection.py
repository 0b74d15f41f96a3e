"""Which videos are in distribution and which are rejected, in features with a known shift."""

import numpy as np
import pytest

from vda_dist.evaluation.ood import APPEARANCE_ASPECT, KnnOodDetector
from vda_dist.evaluation.rejection import RejectionRule

ASPECTS = {APPEARANCE_ASPECT: (0, 32)}


def around(degrees, count, seed):
    """Videos whose direction is about that many degrees from the source's."""
    centre = np.r_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.zeros(30)]
    return centre + 0.05 * np.random.default_rng(seed).normal(size=(count, 32))


@pytest.mark.parametrize("shift", [0, 30, 60])
def test_the_limit_follows_the_shift_even_if_most_of_the_target_is_foreign(shift):
    target = np.concatenate([around(shift, 20, 1), around(-120, 80, 2)])
    detector = KnnOodDetector.fit(around(0, 60, 0), target, ASPECTS)
    assert (detector.ood_score(around(shift, 100, 3)) <= 1).mean() > 0.95
    assert (detector.ood_score(around(-120, 100, 4)) > 1).all()


def test_with_no_target_only_a_modest_shift_is_familiar():
    detector = KnnOodDetector.fit(around(0, 60, 0), None, ASPECTS)
    assert (detector.ood_score(around(10, 100, 1)) <= 1).mean() > 0.95
    assert (detector.ood_score(around(60, 100, 1)) > 1).all()


@pytest.mark.parametrize("source", [np.ones((1, 32)), np.ones((5, 32)), np.zeros((5, 32))])
def test_a_source_without_variety_gives_finite_answers(source):
    assert (KnnOodDetector.fit(source, source, ASPECTS).ood_score(source) <= 1).all()


def test_a_familiar_video_fits_unless_the_model_is_unusually_unsure_of_it():
    target, sure = around(0, 20, 1), np.tile([0.8, 0.1, 0.1], (20, 1))
    gate = RejectionRule.fit(KnnOodDetector.fit(around(0, 60, 0), target, ASPECTS), target, sure)
    scores = gate.rejection_score(target[:2], np.array([[0.55, 0.4, 0.05], [0.4, 0.3, 0.3]]))
    np.testing.assert_allclose(scores, [0.45 / 0.5, 0.6 / 0.5])
