"""HCTransformer and the methods that it is compared with, in the real loop."""

import pytest
import torch
from safetensors.torch import load_file

from tests.support import assert_same_weights, final_weights, metrics, train_inline, train_on_two_ranks, train_until
from vda_dist.inference.predictor import Predictor

SMALL_HCT = ["method=hctransformer", "method.prototypes=3", "method.heads=3", "method.mask_threshold=0.1"]
METHODS = {
    "hctransformer": [*SMALL_HCT, "method.context_layers=2", "sampling.size=32", "train.steps=9"],
    "ta3n": ["method=ta3n", "method.relation_hidden=7", "method.entropy_weight=0.3"],
    # JAN's kernels amplify rounding. With more steps, that switches one of the backbone's many ReLUs.
    "jan": ["method=jan", "method.pooling=relations", "backbone.frozen=block2", "train.steps=2"],
    "mmsada": ["method=mmsada", "flow.size=32", "method.head_hidden=7", "backbone.frozen=block2"],
    "comix": ["method=comix", "method.confidence=0", "method.affinity_width=3", "backbone.frozen=block2"],
    "co2a": ["method=co2a", "backbone.frozen=block2"],
    "scores": ["method=dann", "streams=[rgb,flow]", "flow.fusion=scores", "flow.size=32", "backbone.frozen=block2"],
}


@pytest.fixture(scope="module")
def exact(settings):
    shared = ["sampling.clips=3", "model.dropout=0", "train.optimizer=nesterov", "train.lr=0.02", "pack.copy=false"]
    # The start's usual rate, and closed forms on a backbone that has learned, would amplify rounding.
    shared += ["train.start_lr_scale=1", "parts.self_training=0"]
    return {name: [*settings, *shared, *own] for name, own in METHODS.items()}


@pytest.fixture(scope="module")
def two_ranks(exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    runs = [
        ([*exact[name], f"engine.zero={zero}"], folder / f"{name}-{zero}", None) for name in exact for zero in (2, 3)
    ]
    train_on_two_ranks(runs, folder)
    return folder


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_one_and_two_workers_agree_under_zero_2_and_3(exact, two_ranks, videos, tmp_path, method):
    result = train_inline([*exact[method], f"test={videos / 'test'}"], tmp_path)
    # Where rounding switches one of the backbone's ReLUs, a domain's centre moves 100 times as far as the weights.
    tolerance = 2e-4 if method in ("jan", "hctransformer", "ta3n") else 1e-5
    for run in (two_ranks / f"{method}-{zero}" for zero in (2, 3)):
        assert_same_weights(final_weights(run), final_weights(tmp_path), tolerance)

    assert Predictor(str(tmp_path)).evaluate(str(videos / "test")).top1 == result["test"]["top1"]


def test_prototypes_follow_a_backbone_that_learns_and_are_saved(exact, tmp_path):
    settings = [*exact["hctransformer"], "model.dropout=0.5", "train.checkpoint_every=1"]
    train_inline(settings, tmp_path / "unbroken")
    train_until(4, settings, tmp_path / "broken")
    first_round = final_weights(tmp_path / "broken")["prototypes.target"]
    train_inline(settings, tmp_path / "broken")

    weights = final_weights(tmp_path / "unbroken")
    assert_same_weights(final_weights(tmp_path / "broken"), weights, tolerance=0)
    assert first_round.abs().sum() > 0 and not torch.equal(first_round, weights["prototypes.target"])
    assert not torch.equal(weights["prototypes.source"], weights["prototypes.target"])
    saved = load_file(tmp_path / "unbroken/model.safetensors")
    assert torch.equal(saved["network.prototypes.target"], weights["prototypes.target"])
    rates = [line["lr"] for line in metrics(tmp_path / "unbroken") if line["stage"] == "adapt" and "lr" in line]
    assert rates == sorted(rates, reverse=True)  # The rounds share one schedule.


@pytest.mark.parametrize(
    "backbone",
    [
        "backbone=deit_tiny_patch16_224 sampling.size=32 backbone.frozen=block11",
        "backbone=r3d_18 sampling.size=32 backbone.frozen=true",
    ],
)
def test_hctransformer_trains_on_2d_and_3d_backbones(settings, tmp_path, backbone):
    own = [*SMALL_HCT, *backbone.split(), "backbone.weights=random", "backbone.views=1"]
    train_inline([*settings, *own], tmp_path)
    assert final_weights(tmp_path)["prototypes.target"].std() > 0
