"""The engine against plain torch, at every ZeRO stage, on one and two workers, unbroken and resumed."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from tests.support import (
    ALONE,
    SMALL_XCLIP,
    assert_same_weights,
    configure,
    final_weights,
    metrics,
    train_inline,
    train_on_two_ranks,
    train_until,
)
from tests.training.plain_torch import plain_torch
from vda_dist.core.events import StepReport
from vda_dist.training import engine
from vda_dist.training.engine_settings import deepspeed_config

ZEROS = (0, 1, 2, 3)
OPTIMIZERS = {
    "sgd": ["train.optimizer=sgd", "train.lr=0.05", "train.momentum=0.9", "train.max_grad_norm=0.5"],
    "adamw": ["train.optimizer=adamw", "train.lr=0.0003", "train.momentum=0.9", "train.max_grad_norm=0"],
}
EXACT = ["model.dropout=0", "train.validation_share=0", "train.warmup=0", "backbone.lr_scale=0.5", "pack.copy=false"]
DROPOUT = ["model.dropout=0.5", "train.checkpoint_every=2", *OPTIMIZERS["adamw"]]
ADAPTERS = [*SMALL_XCLIP, "backbone.frozen=false", "backbone.lora=2", "train.steps=3"]


@pytest.fixture(scope="module")
def exact(settings):
    return {name: [*settings, ALONE, *EXACT, *options] for name, options in OPTIMIZERS.items()}


@pytest.fixture(scope="module")
def reference(exact, videos, tmp_path_factory):
    weights = {}
    for name, settings in exact.items():
        start, weights[name] = plain_torch(configure(settings), videos, tmp_path_factory.mktemp("plain"))
        # Equality would mean little if the weights had hardly moved.
        assert all((start[key] - value).abs().max() > 1e-4 for key, value in weights[name].items())
    return weights


@pytest.fixture(scope="module")
def two_ranks(settings, exact, tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("two"), []
    for zero in ZEROS:
        stage = f"engine.zero={zero}"
        runs += [([*exact[name], stage], folder / f"{name}-{zero}", None) for name in OPTIMIZERS]
        runs += [([*settings, ALONE, *DROPOUT, stage], folder / f"unbroken-{zero}", None)]
        runs += [([*settings, ALONE, *DROPOUT, stage], folder / f"resumed-{zero}", stop) for stop in (5, None)]
    for zero in (1, 2):
        runs += [([*exact["sgd"], f"engine.zero={zero}", "train.accumulation=2"], folder / f"accumulated-{zero}", None)]
    for name in OPTIMIZERS:
        often = [*exact[name], "train.checkpoint_every=3"]
        train_until(4, [*often, "engine.zero=1"], folder / f"{name}-grown")
        runs += [([*often, "engine.zero=3"], folder / f"{name}-grown", None)]
        runs += [([*often, "engine.zero=2"], folder / f"{name}-shrunk", 4)]
    runs += [([*exact["sgd"], *ADAPTERS, "engine.zero=3", "engine.recompute=true"], folder / "adapters", None)]
    train_on_two_ranks(runs, folder)
    return folder


@pytest.mark.parametrize(("optimizer", "zero"), list(product(OPTIMIZERS, ZEROS)))
def test_one_worker_equals_plain_torch(exact, reference, tmp_path, optimizer, zero):
    train_inline([*exact[optimizer], f"engine.zero={zero}"], tmp_path)
    assert_same_weights(final_weights(tmp_path), reference[optimizer])


@pytest.mark.parametrize(("optimizer", "zero"), list(product(OPTIMIZERS, ZEROS)))
@pytest.mark.slow
def test_two_workers_equal_plain_torch(two_ranks, reference, optimizer, zero):
    assert_same_weights(final_weights(two_ranks / f"{optimizer}-{zero}"), reference[optimizer])


@pytest.mark.slow
def test_accumulation_changes_no_weight(exact, reference, two_ranks, tmp_path):
    train_inline([*exact["sgd"], "train.accumulation=3"], tmp_path)
    assert_same_weights(final_weights(tmp_path), reference["sgd"])
    for zero in (1, 2):
        assert_same_weights(final_weights(two_ranks / f"accumulated-{zero}"), reference["sgd"])


def test_zero_3_shards_the_frozen_weights_below_adapters(exact, tmp_path, monkeypatch):
    held = {}
    step = engine.Engine.train_step

    def watched(self, batch):
        outcome = step(self, batch)
        held.update({name: p.numel() for name, p in self._network.named_parameters() if "base_layer.weight" in name})
        return outcome

    monkeypatch.setattr(engine.Engine, "train_step", watched)
    train_inline([*exact["sgd"], *ADAPTERS, "engine.zero=3"], tmp_path)
    assert held and not any(held.values())
    assert torch.nn.functional.linear is torch._C._nn.linear  # ZeRO-3 replaces it while it trains.


@pytest.mark.slow
def test_adapters_on_sharded_frozen_weights_learn_what_they_do_on_whole_ones(exact, two_ranks, tmp_path):
    train_inline([*exact["sgd"], *ADAPTERS], tmp_path)
    assert_same_weights(final_weights(two_ranks / "adapters"), final_weights(tmp_path))


@pytest.mark.parametrize("zero", (1, 2, 3))
def test_gradients_are_reduced_during_the_backward_pass(exact, tmp_path, monkeypatch, zero):
    """One worker, set up as if there were two. The backbone's first layer is the last to get its gradient."""
    happened, start = [], engine.Engine.__init__

    def watched(self, network, *rest):
        next(network.encoder.parameters()).register_hook(lambda _: happened.append("last gradient"))
        start(self, network, *rest)
        optimizer = self._engine.optimizer
        names = {1: "allreduce_bucket", 2: "average_tensor"}
        name = names.get(zero, "_DeepSpeedZeroOptimizer_Stage3__reduce_and_partition_ipg_grads")
        reduce = getattr(optimizer, name)
        setattr(optimizer, name, lambda *given, **named: happened.append("reduction") or reduce(*given, **named))

    def as_for_two(settings, context, parameters):
        return deepspeed_config(settings, replace(context, world_size=2), parameters)

    monkeypatch.setattr(engine.Engine, "__init__", watched)
    monkeypatch.setattr(engine, "deepspeed_config", as_for_two)
    train_inline([*exact["sgd"], f"engine.zero={zero}", "train.steps=1"], tmp_path)
    assert happened.index("last gradient") > 0


@pytest.mark.parametrize("zero", ZEROS)
@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one_with_dropout(settings, two_ranks, tmp_path, zero):
    settings = [*settings, ALONE, *DROPOUT, f"engine.zero={zero}", "train.log_every=1"]
    train_inline(settings, tmp_path / "unbroken")
    train_until(5, settings, tmp_path / "resumed")
    events = []
    train_inline(settings, tmp_path / "resumed", events.append)

    assert [event.step for event in events if isinstance(event, StepReport)] == [5, 6]
    for unbroken, resumed in [
        (tmp_path / "unbroken", tmp_path / "resumed"),
        (two_ranks / f"unbroken-{zero}", two_ranks / f"resumed-{zero}"),
    ]:
        assert_same_weights(final_weights(resumed), final_weights(unbroken), tolerance=0)
        curves = [[(line["step"], line.get("loss")) for line in metrics(run)] for run in (unbroken, resumed)]
        assert curves[0] == curves[1]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.slow
def test_a_run_resumes_on_another_number_of_workers_and_zero_stage(exact, reference, two_ranks, optimizer):
    train_inline([*exact[optimizer], "engine.zero=0"], two_ranks / f"{optimizer}-shrunk")
    for change in ("grown", "shrunk"):
        assert_same_weights(final_weights(two_ranks / f"{optimizer}-{change}"), reference[optimizer])


def test_dropout_is_on_in_training(exact, reference, tmp_path):
    train_inline([*exact["sgd"], "model.dropout=0.5"], tmp_path)
    with pytest.raises(AssertionError):
        assert_same_weights(final_weights(tmp_path), reference["sgd"], tolerance=1e-4)


@pytest.mark.parametrize("zero", (0, 3))
def test_bf16_is_close_to_full_precision_and_not_the_same(exact, reference, tmp_path, zero):
    train_inline([*exact["sgd"], "engine.precision=bf16", f"engine.zero={zero}"], tmp_path)
    weights = final_weights(tmp_path)
    assert_same_weights(weights, reference["sgd"], tolerance=5e-3)
    assert max((weights[key] - value).abs().max() for key, value in reference["sgd"].items()) > 1e-5


def test_deepspeed_compiles_nothing_on_a_cpu(finished_run):
    import deepspeed

    assert deepspeed.comm.comm.cdb.shm_comm_op is None


@pytest.mark.parametrize(
    "switches",
    ["engine.recompute=true engine.zero=3", "engine.offload=true engine.zero=2", "engine.offload=true engine.zero=3"],
)
def test_saving_memory_changes_no_weight_even_over_a_break(settings, tmp_path, switches):
    settings = [*settings, ALONE, *DROPOUT]
    train_inline(settings, tmp_path / "plain")
    train_until(3, [*settings, *switches.split()], tmp_path / "run")
    train_inline([*settings, *switches.split()], tmp_path / "run")
    assert_same_weights(final_weights(tmp_path / "run"), final_weights(tmp_path / "plain"))


def test_compiled_layers_learn_the_same(settings, tmp_path, monkeypatch):
    """Through Dynamo and AOTAutograd. Generating C++ would take minutes."""
    compiled = []
    compile_function = torch.compile

    def without_code(function):
        compiled.append(function)
        return compile_function(function, backend="aot_eager")

    monkeypatch.setattr(torch, "compile", without_code)
    for switch in ("false", "true"):
        train_inline([*settings, ALONE, *OPTIMIZERS["sgd"], f"engine.compile={switch}"], tmp_path / switch)
    assert len(compiled) == 5
    assert_same_weights(final_weights(tmp_path / "true"), final_weights(tmp_path / "false"))
