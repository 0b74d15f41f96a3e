"""The referee that is made from a source and a target, in planted features."""

from dataclasses import replace

import numpy as np
import torch

from tests.default_on_features import SEARCH, Attempt, Run, split_of
from tests.planted import LAYOUT, World
from vda_dist.evaluation.verdict import verdict_without_labels
from vda_dist.methods.vda.changes import clip_changes
from vda_dist.methods.vda.layout import MOTION


def test_changes_ignore_what_all_clips_share():
    clips = torch.tensor([[3.0, -3, 1, -1], [3, -3, -1, 1]])[None, :, :, None, None]
    expected = torch.tensor([[0, 0, 1, -1, 0, 0, -1, 1]]) / 2
    torch.testing.assert_close(clip_changes(clips), expected)
    assert not clip_changes(clips[:, [0, 0]]).any()
    assert clip_changes(clips[:, :1]).shape == (1, 0)
    assert clip_changes(clips.repeat(1, 10, 1, 1, 1)).shape == (1, 8 * 4)


def test_spreading_a_target_of_one_class_over_all_is_found_harmful():
    for seed in range(3):
        attempt = World(seed).attempt([0, 0, 40, 0, 0, 0])
        source = attempt.run().network.source.load()
        centred = source.baseline()(attempt.target - attempt.target.mean(0) + source.mean).argmax(1)
        comparison = attempt.referee().compare(centred, source.baseline()(attempt.target).argmax(1))
        assert verdict_without_labels(comparison).kind == "harmed"


def test_changes_side_with_the_motion_when_the_background_misleads():
    """Each target video has the appearance of a random other one. Two cues alone cannot tell which has been misled."""
    world = World(0)
    random = np.random.default_rng(0)
    class_changes = 0.4 * random.normal(size=(6, 50))

    def with_changes(videos):
        changes = class_changes[videos.labels.astype(int)] + random.normal(size=(len(videos.labels), 50))
        return replace(videos, features=np.hstack([videos.features, changes]))

    task = replace(world.task(), class_vectors=None)
    target = world.videos([20] * 6)
    actions = target.labels.astype(int)
    order = random.permutation(120)
    is_appearance = ~LAYOUT.columns(MOTION)
    target.features[:, is_appearance] = target.features[order][:, is_appearance]

    def margin_of_actions(task, target):
        return Attempt(task, target.features, target).referee().compare(actions, actions[order]).margin

    without_changes = margin_of_actions(task, target)
    margin = margin_of_actions(replace(task, source=with_changes(task.source)), with_changes(target))
    assert margin > max(without_changes, 0) + 0.1


def test_with_many_classes_the_referee_is_still_right_more_often_than_the_baseline():
    """The cues' correlations are small then, though no cue has been misled."""
    attempt = World(0, classes=60, signal=0.15).attempt([5] * 60)
    baseline = attempt.run(SEARCH.baseline).probabilities(attempt.target).argmax(1)
    truth = attempt.scored.labels.astype(int)
    assert np.mean(attempt.referee().posteriors.argmax(1) == truth) > np.mean(baseline == truth)


def test_changes_that_are_all_zero_have_no_say():
    attempt = World(0).attempt([10] * 6)
    source = attempt.task.source
    still_source = replace(source, features=np.pad(source.features, ((0, 0), (0, 8))))
    still = Attempt(replace(attempt.task, source=still_source), np.pad(attempt.target, ((0, 0), (0, 8))), None)
    np.testing.assert_allclose(still.referee().posteriors, attempt.referee().posteriors, atol=0.05)


def test_labelled_target_videos_move_the_referee():
    """Two classes have swapped their names in the target, which nothing but labels can show."""
    world = World(0)
    target = world.videos([20] * 6)
    labelled = world.videos([10] * 6)
    renamed = np.array([0, 1, 2, 3, 5, 4])
    actions = target.labels.astype(int)
    run = Run(SEARCH.baseline, world.task(), target.features)
    without_labels = run.referee().compare(renamed[actions], actions).margin
    labels = split_of(labelled.features, labels=renamed[labelled.labels.astype(int)])
    run._data = replace(run._data, target_labels=[labels])
    assert run.referee().compare(renamed[actions], actions).margin > without_labels + 0.05


def test_a_class_that_is_ruled_out_gets_no_probability():
    referee = World(0).attempt([10, 10, 10, 0, 0, 0], allowed=("000", "001", "002")).referee()
    assert not referee.posteriors[:, 3:].any()
    np.testing.assert_allclose(referee.posteriors.sum(1), 1)
