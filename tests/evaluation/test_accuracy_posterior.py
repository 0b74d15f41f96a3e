"""The posterior of models' accuracies, on models whose mistakes are planted."""

import numpy as np
import pytest

from vda_dist.evaluation.accuracy_posterior import AccuracyPosterior

TRUTH = np.arange(120) % 4


def posterior(*models, counted=None, features=None):
    probabilities = np.float32([0.8 * np.eye(4)[classes] + 0.05 for classes in models])
    if features is None:
        features = np.random.default_rng(0).normal(size=(120, 200))
    counted = np.ones(120, bool) if counted is None else counted
    return AccuracyPosterior(probabilities, features, counted, np.zeros(len(models)))


def wrong_on(videos):
    return np.where(np.isin(np.arange(120), videos), (TRUTH + 1) % 4, TRUTH)


def ask(belief, count):
    available = np.ones(120, bool)
    for _ in range(count):
        video = belief.most_telling(available)
        available[video] = False
        belief.observe(video, TRUTH[video])
    return set(np.flatnonzero(~available))


def test_a_few_disputed_videos_overrule_a_majority_that_is_wrong_together():
    belief = posterior(*(wrong_on([*range(20), 20 + model]) for model in range(5)), TRUTH)
    assert belief.means.argmin() == 5
    _, deviation_before = belief.difference(5, 0)
    assert ask(belief, 6) < set(range(20))
    margin, deviation = belief.difference(5, 0)
    assert belief.means.argmax() == 5 and deviation < deviation_before and margin == pytest.approx(21 / 120, abs=0.1)


def test_every_dispute_is_asked_about_but_none_over_videos_that_do_not_count():
    models = (wrong_on(range(0, 80, 4)), wrong_on(range(2, 80, 4)), wrong_on(range(80, 120)), TRUTH)
    asked = ask(posterior(*models, counted=np.arange(120) < 80), 4)
    assert max(asked) < 80 and {video % 4 for video in asked} == {0, 2}


def test_a_label_counts_more_for_the_videos_that_look_like_it():
    features = np.eye(6)[np.arange(120) // 20]
    features[40] = features[0]
    models = (wrong_on(range(0, 20, 4)), wrong_on(range(20, 40, 4)), wrong_on([40]), TRUTH)
    belief = posterior(*models, features=features)
    before, _ = belief.difference(0, 1)
    belief.observe(40, TRUTH[40])
    assert belief.difference(0, 1)[0] < before - 1e-4


def test_the_order_of_the_labels_does_not_matter():
    beliefs = [posterior(wrong_on(range(30)), wrong_on(range(20, 60)), TRUTH) for _ in range(2)]
    for belief, videos in zip(beliefs, ([3, 25, 50], [50, 3, 25]), strict=True):
        for video in videos:
            belief.observe(video, TRUTH[video])
    assert beliefs[0].difference(0, 1) == pytest.approx(beliefs[1].difference(0, 1), abs=1e-5)
