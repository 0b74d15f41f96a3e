"""The closed forms, against scikit-learn and against refitting."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from tests.planted import LAYOUT, World
from vda_dist.methods.class_prompts import are_meaningful, in_words
from vda_dist.methods.vda.source_fit import SourceSums, fit_source


def sums_of(features, labels):
    counts = np.bincount(labels).astype(np.float64)
    sums = np.eye(len(counts))[labels].T @ features
    return SourceSums(counts, sums, features.T @ (features / counts[labels, None]), features, labels)


def test_the_source_model_is_a_ridge_in_which_every_class_weighs_the_same():
    videos = World(0).videos([30, 5, 10, 20, 8, 12], shifted=False)
    labels = videos.labels.astype(int)
    fitted = fit_source(sums_of(videos.features, labels), LAYOUT, None, penalty=2.0, max_names_weight=1.0)
    standard = (videos.features - fitted.mean) * fitted.scale
    weights = len(labels) / 6 / np.bincount(labels)[labels]
    ridge = Ridge(2.0 * fitted.variance.sum()).fit(standard, np.eye(6)[labels] - 1 / 6, weights)
    scores = fitted.ridge.scores(videos.features)
    expected = ridge.predict(standard)
    np.testing.assert_allclose(scores / scores.std(), expected / expected.std(), atol=1e-6)


def test_a_small_source_gives_the_same_model_from_its_videos_as_from_its_sums():
    world = World(0)
    videos = world.videos([30, 5, 10, 20, 8, 12], shifted=False)
    sums = sums_of(videos.features, videos.labels.astype(int))
    from_videos = fit_source(replace(sums, products=None), LAYOUT, world.names, 2.0, 1.0)
    from_sums = fit_source(sums, LAYOUT, world.names, 2.0, 1.0)
    np.testing.assert_allclose(
        from_videos.baseline()(videos.features), from_sums.baseline()(videos.features), atol=1e-6
    )
    np.testing.assert_allclose(from_videos.motion.class_means, from_sums.motion.class_means, atol=1e-6)
    np.testing.assert_allclose(from_videos.variance, from_sums.variance, atol=1e-9)


def test_the_baselines_confidence_matches_its_accuracy_on_unseen_videos():
    world = World(0, signal=0.12)
    source, unseen = world.videos([60] * 6, shifted=False), world.videos([300] * 6, shifted=False)
    fitted = fit_source(sums_of(source.features, source.labels.astype(int)), LAYOUT, world.names, 1.0, 1.0)
    odds = np.exp(fitted.baseline()(unseen.features))
    accuracy = np.mean(odds.argmax(1) == unseen.labels.astype(int))
    assert 0.4 < accuracy < 0.9 and np.mean(odds.max(1) / odds.sum(1)) == pytest.approx(accuracy, abs=0.07)


@pytest.mark.parametrize("name", ["kick_ball", "KickBall", "kick-ball", " Kick  ball "])
def test_a_name_is_read_as_words(name):
    assert in_words(name) == "kick ball"


@pytest.mark.parametrize("names", [["7", "12"], ["cls_a", "cls_b"], ["A001", "A002"], ["class1", "class2"]])
def test_names_that_only_count_say_nothing(names):
    assert not are_meaningful(names) and are_meaningful([*names, "waving"])
