"""Buffers, frozen parameters and a network's own parameters, against plain torch, on two workers and over a break."""

from functools import partial

import pytest
import torch

from tests.support import (
    ALONE,
    assert_same_weights,
    configure,
    final_weights,
    shipped_weights,
    train_inline,
    train_on_two_ranks,
    train_until,
)
from tests.training.plain_torch import plain_torch
from tests.training.stateful_method import stand_in_for_dann

EXACT = ["model.dropout=0", "train.validation_share=0", "train.warmup=0", "backbone.lr_scale=0.5", "train.batch_size=4"]
SGD = ["train.optimizer=sgd", "train.lr=0.05", "train.momentum=0.9", "train.checkpoint_every=4"]


@pytest.fixture(autouse=True)
def stateful(monkeypatch):
    stand_in_for_dann(partial(monkeypatch.setattr, raising=False))


@pytest.fixture
def own(settings):
    return [*settings, ALONE, *EXACT, *SGD, "pack.copy=false"]  # The plain loop reads encoded videos.


@pytest.fixture
def reference(own, videos, tmp_path):
    start, end = plain_torch(configure(own), videos, tmp_path)
    assert all((start[key] - value).abs().max() > 1e-4 for key, value in end.items() if key != "mask")
    return end


@pytest.mark.parametrize("zero", [0, 3])
def test_what_a_method_writes_is_resumed_and_shipped(own, reference, tmp_path, zero):
    train_until(5, [*own, f"engine.zero={zero}"], tmp_path / "run")
    train_inline([*own, f"engine.zero={zero}"], tmp_path / "run")
    shipped = {name.removeprefix("network."): value for name, value in shipped_weights(tmp_path / "run").items()}
    assert_same_weights(shipped, reference)
    assert shipped["calls"] == shipped["norm.num_batches_tracked"] == 6


@pytest.mark.slow
def test_two_workers_write_what_one_does(own, reference, tmp_path):
    runs = [([*own, f"engine.zero={zero}"], tmp_path / str(zero), stop) for zero in range(4) for stop in (5, None)]
    train_on_two_ranks(runs, tmp_path, "--stateful")
    variance = reference.pop("norm.running_var")
    for zero in range(4):
        weights = final_weights(tmp_path / str(zero))
        # Each worker takes the variance of its own two videos, which has the same expectation as that of all four.
        torch.testing.assert_close(weights.pop("norm.running_var"), variance, atol=0.05, rtol=0)
        assert_same_weights(weights, reference)
