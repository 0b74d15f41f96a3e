"""Whole runs of the default, on generated videos."""

import numpy as np
import pytest
import torch

import vda_dist
from tests.support import assert_same_weights, final_weights, metrics, train_inline, train_on_two_ranks, train_until
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DOWN_AT_DUSK, DUSK, generate


def classifier(run):
    return {name: value for name, value in final_weights(run).items() if name.startswith("classifier")}


def test_a_shift_that_misleads_the_baseline_is_removed_and_the_verdict_is_helped(default, tmp_path):
    """Only the source's class "down" is filmed at dusk, and so is all of the target. The motion gets less weight."""
    generate(Location.parse(tmp_path / "source"), DOWN_AT_DUSK, 6, seed=0)
    generate(Location.parse(tmp_path / "target"), DUSK, 24, seed=1)
    data = [f"source={tmp_path / 'source'}", f"target={tmp_path / 'target'}", f"test={tmp_path / 'target'}"]
    settings = [*default, *data, "parts.motion=0.4"]
    baseline = train_inline([*settings, "method=baseline"], tmp_path / "baseline")
    adapted = train_inline(settings, tmp_path / "adapted")
    assert adapted["verdict"] == "helped"
    assert adapted["test"]["top1"] > baseline["test"]["top1"] + 0.3


def test_a_target_that_needs_no_adapting_is_unclear_and_one_video_is_predicted_alone(default, videos, tmp_path):
    result = train_inline([*default, "report=true"], tmp_path)
    assert result["verdict"] == "unclear"
    assert result["target_use"]["videos"] == 12
    assert f"the same classes to all of the {result['target_use']['kept']} target videos" in result["explanation"]
    assert result["explanation"].partition(".")[0] in (tmp_path / "report.html").read_text()
    model = vda_dist.load(tmp_path)
    (alone,) = model.predict(videos / "test/up/0006.mp4")
    among_all = model.predict(videos / "test")[-2]
    np.testing.assert_allclose(list(alone.probabilities.values()), list(among_all.probabilities.values()), atol=1e-4)


def test_the_shipped_model_has_learned_from_the_held_out_videos_too(default, tmp_path):
    assert train_inline(default, tmp_path / "held out")["videos"]["validation"] == 4
    train_inline([*default, "train.validation_share=0"], tmp_path / "all")
    torch.testing.assert_close(classifier(tmp_path / "held out"), classifier(tmp_path / "all"))


def test_with_no_target_it_is_the_baseline(default, tmp_path):
    result = train_inline([setting for setting in default if not setting.startswith("target")], tmp_path / "no target")
    train_inline([*default, "method=baseline"], tmp_path / "baseline")
    train_inline(default, tmp_path / "adapted")
    assert "verdict" not in result
    assert_same_weights(classifier(tmp_path / "no target"), classifier(tmp_path / "baseline"), tolerance=0)
    assert not classifier(tmp_path / "adapted")["classifier.bias"].equal(
        classifier(tmp_path / "baseline")["classifier.bias"]
    )


@pytest.mark.parametrize("method", ["vda", "dann"])
def test_a_class_that_is_ruled_out_is_never_predicted(default, videos, tmp_path, method):
    train_inline([*default, f"method={method}", "target_classes=[up,left]"], tmp_path)
    for prediction in vda_dist.load(tmp_path).predict(videos / "source"):
        assert prediction.probabilities["up"] + prediction.probabilities["left"] == pytest.approx(1)


def test_a_backbone_that_learns_is_standardised_anew_and_resumes(default, tmp_path):
    learning = [*default, "backbone.frozen=false", "train.steps=12", "train.checkpoint_every=2"]
    train_inline(learning, tmp_path / "unbroken")
    train_until(5, learning, tmp_path / "broken")
    before = final_weights(tmp_path / "broken")["source.mean"]
    train_inline(learning, tmp_path / "broken")
    assert_same_weights(final_weights(tmp_path / "broken"), final_weights(tmp_path / "unbroken"), tolerance=0)
    assert not final_weights(tmp_path / "broken")["source.mean"].allclose(before)
    stages = dict.fromkeys(line["stage"] for line in metrics(tmp_path / "broken"))
    assert list(stages) == ["standardise", "fine_tune", "hold_out", "source", "adapt"]


@pytest.mark.slow
def test_two_workers_give_the_same_model_and_verdict(default, tmp_path):
    one = train_inline(default, tmp_path / "one")
    train_on_two_ranks([([*default, "report=true"], tmp_path / "two", None)], tmp_path)
    torch.testing.assert_close(classifier(tmp_path / "two"), classifier(tmp_path / "one"), atol=1e-3, rtol=1e-3)
    assert one["explanation"] in (tmp_path / "two/result.json").read_text()


def test_it_says_that_it_ignores_the_optimisers_keys(default, tmp_path):
    events = []
    train_inline(default, tmp_path, events.append)
    assert any("ignores train.lr, train.steps" in getattr(event, "text", "") for event in events)
