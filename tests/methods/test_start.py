"""Methods that start as the baseline, and add their own logits to its."""

import numpy as np
import pytest
import torch

import vda_dist
from tests.support import (
    assert_same_weights,
    choosing,
    class_names,
    configure,
    final_weights,
    make_videos,
    probabilities,
    train_inline,
    train_until,
)
from vda_dist.config.presets import choices
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.domains import SOURCE, TARGET, Domain
from vda_dist.inference.loaded_run import LoadedRun
from vda_dist.methods.base import Blueprint
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.methods.recipe import Recipe
from vda_dist.methods.start import Start
from vda_dist.methods.vda.linear_map import LinearMap
from vda_dist.runs.builder import ModelBuilder

STARTED = [name for name in choices("method") if Recipe.of(configure([f"method={name}"])).starts_from_baseline]
YARD = Domain("target_2", is_target=True)


@pytest.fixture
def encoder():
    return VideoEncoder([], [Block("rgb", 2), Block("motion", 648)], motion_by_clip=True)


@pytest.fixture
def start(encoder):
    blueprint = Blueprint(None, 2, 1, 2, 4, 0.0, (SOURCE, TARGET, YARD), starts_from_baseline=True, start_dropout=0.25)
    return Start(blueprint, encoder).requires_grad_(False)


def test_every_method_that_adapts_by_gradient_steps_starts_from_the_baseline():
    assert set(choices("method")) - set(STARTED) == {"vda", "baseline", "unite", "source_only"}


def test_a_target_weighs_each_block_and_shifts_the_sum_and_no_other_domain_does(start):
    weight = np.zeros((650, 2))
    weight[0] = [1, -1]  # Of the appearance
    weight[2] = [2, -2]  # Of the motion
    start.reset(centre=np.full(650, 1.0), deviation=10)
    for domain in (SOURCE, TARGET, YARD):
        start.set_map(LinearMap(weight, np.zeros(2)), domain)
    start.log_gates[1] = torch.tensor([0.5, 3.0]).log()
    start.shifts[1] = torch.tensor([0.1, 0.0])

    features = np.full(650, 2.0)
    np.testing.assert_allclose(start.get_map(SOURCE)(features), [6, -6])
    np.testing.assert_allclose(start.get_map(TARGET)(features), [6, -6])
    # The centre gives 3, the appearance 0.5 x 1, the motion 3 x 2, and the shift is a tenth of the deviation.
    np.testing.assert_allclose(start.get_map(YARD)(features), [10.5, -9.5], rtol=1e-6)


def test_training_leaves_the_start_out_for_some_source_videos_and_for_no_target_video(start):
    inputs = torch.zeros(400, 1, 2)
    logits = torch.zeros(400, 2)
    source = make_videos(inputs, [0] * 400)
    assert start.train().added_to(logits, logits + 1, source).mean() == pytest.approx(0.75, abs=0.06)
    assert start.added_to(logits, logits + 1, make_videos(inputs)).min() == 1
    assert start.eval().added_to(logits, logits + 1, source).min() == 1


def test_a_class_that_a_target_rules_out_is_hidden_from_the_alignment_in_every_domain(start):
    start.set_map(LinearMap.zero(650, 2).restricted_to(np.array([True, False])), YARD)
    logits = torch.tensor([[2.0, 3.0], [4.0, -1e4]])
    assert start.joined(torch.ones(2, 1), logits).tolist() == [[1, 2, 0], [1, 4, 0]]


def test_a_clips_map_has_that_clips_motion(encoder):
    videos = make_videos(torch.zeros(1, 4, 2, 1, 1))
    videos.streams["motion"] = torch.arange(8.0)[None, :, None].expand(1, 8, 216)
    assert encoder.raw_maps(videos)[0, :, -1].flatten().tolist() == [0.5, 2.5, 4.5, 6.5]


@pytest.fixture(scope="module")
def baseline(default, tmp_path_factory):
    run = tmp_path_factory.mktemp("baseline")
    train_inline([*default, "method=baseline", "sampling.clips=3"], run)
    return run


@pytest.mark.parametrize("method", ["dann", "ta3n", "comix", "co2a"])
def test_before_it_has_learned_a_method_answers_as_the_baseline(default, baseline, videos, tmp_path, method):
    standing_still = ["train.lr=1e-12", "train.steps=2", "parts.self_training=0", "sampling.clips=3"]
    result = train_inline([*default, *choosing(method), *standing_still, "parts.standardise=source"], tmp_path)
    assert result["verdict"] == "unclear" and "Both models give the same classes" in result["explanation"]
    np.testing.assert_allclose(*(probabilities(run, videos / "test") for run in (tmp_path, baseline)), atol=1e-3)


def test_a_method_finds_idle_and_foreign_videos_as_the_baseline_does_also_without_its_source(
    default, baseline, videos, tmp_path
):
    train_inline([*default, "method=dann", "sampling.clips=3"], tmp_path / "first")
    result = train_inline([f"init={tmp_path / 'first'}", f"target={videos / 'target'}"], tmp_path / "second")
    assert result["verdict"] in ("helped", "harmed", "unclear")

    runs = (baseline, tmp_path / "first", tmp_path / "second")
    expected, *detectors = (LoadedRun(Location.parse(run)).model.cameras[0].rejection.detector for run in runs)
    for detector in detectors:
        assert detector.limits == pytest.approx(expected.limits, rel=0.01)
        assert detector.idle_threshold == pytest.approx(expected.idle_threshold, rel=0.01) != 0
    assert vda_dist.load(tmp_path / "second").predict(videos / "test")


def test_a_run_that_goes_on_with_a_source_keeps_the_scale_that_its_layers_have_learned_on(
    settings, finished_run, tmp_path
):
    train_inline([*settings, f"init={finished_run}"], tmp_path)
    before = final_weights(finished_run)
    after = final_weights(tmp_path)
    for name in ("encoder.standardiser.source", "encoder.standardiser.scale"):
        assert after[name].equal(before[name])


@pytest.mark.parametrize("zero", [2, 3])
def test_hctransformers_limits_on_the_start_hold_under_zero(default, tmp_path, zero):
    train_inline([*default, *choosing("hctransformer"), "parts.self_training=0", f"engine.zero={zero}"], tmp_path)
    weights = final_weights(tmp_path)
    assert weights["start.log_gates"].any()
    assert weights["start.log_gates"].exp().max() <= 1.5001
    assert not weights["start.shifts"].any()


@pytest.mark.parametrize(("weight", "moves"), [(0, False), (1, True)])
def test_only_the_alignment_moves_a_targets_start(default, tmp_path, weight, moves):
    train_inline([*default, "method=dann", f"method.weight={weight}", "parts.self_training=0"], tmp_path)
    weights = final_weights(tmp_path)
    assert [bool(weights[f"start.{name}"].any()) for name in ("log_gates", "shifts")] == [moves, moves]


def test_self_training_changes_the_target_alone_and_a_break_changes_nothing(default, tmp_path):
    settings = [*default, "method=dann", "train.checkpoint_every=1"]
    train_inline(settings, tmp_path / "unbroken")
    train_until(7, settings, tmp_path / "broken")
    before = final_weights(tmp_path / "broken")
    train_inline(settings, tmp_path / "broken")
    after = final_weights(tmp_path / "broken")
    assert_same_weights(after, final_weights(tmp_path / "unbroken"), tolerance=0)
    changed = {name for name in after if not after[name].equal(before[name])}
    assert changed == {"start.classifiers.target", "start.log_gates", "start.shifts"}


def test_a_network_without_a_start_is_refused(settings, monkeypatch):
    monkeypatch.setattr("vda_dist.methods.source_only.Start", lambda *_: None)
    with pytest.raises(UserError, match=r"Set parts\.start=none"):
        ModelBuilder(configure([*settings, "method=source_only", "parts.start=baseline"]), class_names(4)).network()
