"""Adapting a model of rare events, on planted features whose first channel is the event score."""

import numpy as np
import pytest
import torch

from vda_dist.methods.encoder import Block
from vda_dist.methods.vda.changes import clip_trend
from vda_dist.methods.vda.events import EventScorer, adapt_to_camera
from vda_dist.methods.vda.layout import Layout
from vda_dist.methods.vda.linear_map import LinearMap
from vda_dist.methods.vda.self_training import SelfTraining

WIDTH = 20
SCORER = EventScorer(LinearMap(np.eye(WIDTH, 2, 1), np.zeros(2)), background=0)


def camera(events, level, seed=0, noise=0.12):
    """400 windows, of which the first are events. Ten more channels tell them apart, which the source did not know."""
    is_event = np.arange(400) < events
    features = np.random.default_rng(seed).normal(0, noise, (400, WIDTH))
    features[:, 0] += level + 0.8 * is_event
    features[:, 1:11] += 0.4 * is_event[:, None]
    return features, is_event


def adapted(features):
    return adapt_to_camera(SCORER, features, Layout((Block("rgb", WIDTH),)), np.ones(2, bool), SelfTraining(3.0, 3))


def errors(model, features, is_event):
    return int((model(features).argmax(1) != is_event).sum())


@pytest.mark.parametrize("level", [-0.4, 0.35])
@pytest.mark.parametrize("events", [12, 120])
def test_a_camera_whose_background_lies_elsewhere_is_corrected(level, events):
    model = adapted(camera(events, level)[0])
    later = camera(events, level, seed=1)
    assert errors(model, *later) <= 1 and errors(SCORER.unadapted(), *later) >= 6


def test_a_camera_that_sees_no_event_gets_no_alarm():
    assert errors(adapted(camera(0, 0.3)[0]), *camera(0, 0.3, seed=1)) == 0


def test_a_few_windows_that_are_all_events_do_not_become_the_background():
    features, is_event = camera(400, 0.2)
    assert errors(adapted(features[:20]), features, is_event) <= 20


def test_an_action_that_hardly_stands_out_is_not_magnified():
    class_means = np.array([[0.5, -0.25, -0.25], [-0.5, 1.0, -0.5], [0.49, -0.25, -0.24]])
    scorer = EventScorer.of(LinearMap(np.eye(3), np.zeros(3)), class_means, background=0)
    noisy = class_means[:2] + np.array([0, 0, 0.1])
    assert scorer.unadapted()(noisy).argmax(1).tolist() == [0, 1]


def test_event_scores_are_0_for_the_background_and_1_for_each_action():
    class_means = np.array([[0.6, -0.2, -0.4], [-0.3, 0.6, -0.3], [-0.4, -0.2, 0.6]])
    scores = EventScorer.of(LinearMap(np.eye(3), np.zeros(3)), class_means, background=1).scores(class_means)
    assert scores[1] == pytest.approx(0) and scores.diagonal() == pytest.approx([1, 0, 1])


def test_the_trend_changes_its_sign_with_the_order_and_is_zero_in_a_still_video():
    maps = torch.randn(2, 8, 6, 1, 1, generator=torch.Generator().manual_seed(0))
    assert clip_trend(maps).abs().min() > 0
    torch.testing.assert_close(clip_trend(maps.flip(1)), -clip_trend(maps))
    assert clip_trend(maps[:, :1].expand_as(maps)).abs().max() < 1e-6
