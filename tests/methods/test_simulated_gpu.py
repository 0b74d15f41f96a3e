"""Whole runs under the rules of CUDA, cuDNN, NCCL and autocast, none of which a CPU enforces.

Each run computes its features, prepares, trains and validates every stage, calibrates, and scores its test videos.
"""

import pytest
import torch
import torch.nn.functional as F

from tests.simulated_gpu import GPU, Refused, simulated_gpu
from tests.support import SMALL_XCLIP, choosing, configure
from vda_dist.config.presets import choices
from vda_dist.core.events import ignore
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight
from vda_dist.launchers.inline import InlineLauncher
from vda_dist.methods import jan
from vda_dist.training import learner
from vda_dist.training.worker import run_job

PARTS = ["parts.motion=1", "parts.standardise=domain", "parts.self_training=1", "backbone.frozen=block2"]


@pytest.fixture
def run_on_the_gpu(settings, tmp_path, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "cache of the simulated GPU"

    def run(changes, name="run"):
        shared = ["model.hidden=16", "sampling.size=32", "train.batch_size=2", "train.steps=8"]
        config = configure([*settings, *shared, f"output={tmp_path / name}", f"cache={cache}", *changes])
        config = with_absolute_paths(config)
        with InlineLauncher(needs_a_group=False) as launcher:
            job = Preflight([config], launcher).job(ignore)
        job.run.begin(job.config, job.inputs)
        with simulated_gpu() as context:
            run_job(job, context, ignore)
        return job.run

    return run


@pytest.mark.parametrize("method", choices("method"))
def test_a_method_with_every_part_runs(run_on_the_gpu, method, videos, yard):
    data = [f"target=[{videos / 'target'},{yard}]", f"target_labels={videos / 'test'}", f"test={videos / 'yard_test'}"]
    run = run_on_the_gpu([*PARTS, *data, *choosing(method), "report=true", "target_classes=[left,up,down,right]"])
    assert run.result().test and run.report_data_file.is_file()


@pytest.mark.parametrize(
    "changes",
    [
        "method=ta3n streams=[rgb,flow] flow.fusion=scores flow.size=32",
        "method=jan method.pooling=relations backbone.frozen=true",
        "method=sava sampling.clips=3 method.attention=mlp method.pooling=scores method.importance_folds=2",
        "method=sava sampling.clips=3 method.attention=gru method.train_attention=false train.batch_size=4",
        f"method=unite {' '.join(SMALL_XCLIP)} backbone.lora=2",
        f"method=hctransformer method.mask_threshold=0.05 {' '.join(SMALL_XCLIP)} backbone.frozen=block1",
    ],
)
def test_other_networks_run(run_on_the_gpu, changes):
    assert run_on_the_gpu(changes.split()).finished


@pytest.mark.parametrize("method", ["vda", "sava"])
def test_a_finished_model_adapts_without_its_source(run_on_the_gpu, method, yard):
    frozen = [*PARTS, *choosing(method), "backbone.frozen=true"]
    first = run_on_the_gpu(frozen)
    assert run_on_the_gpu([*frozen, f"init={first.location}", "source=null", f"target={yard}"], "next").finished


def test_savas_frozen_gru_would_be_refused_in_evaluation_mode(run_on_the_gpu, monkeypatch):
    monkeypatch.setattr(learner, "allow_backward_through_rnns", lambda _: None)
    with pytest.raises(Refused, match="evaluation mode"):
        run_on_the_gpu([*choosing("sava"), "method.attention=gru", "method.train_attention=false"])


def test_a_stray_tensor_on_the_cpu_is_refused(run_on_the_gpu, monkeypatch):
    kernel = jan.gaussian_kernel
    monkeypatch.setattr(jan, "gaussian_kernel", lambda rows: kernel(rows) - torch.eye(len(rows)))
    with pytest.raises(Refused, match="both cuda:0 and the CPU"):
        run_on_the_gpu(["method=jan", "backbone.frozen=true"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda values, _: values.numpy(),
        lambda values, _: torch.ones(2)[values.long()],
        lambda values, _: values.long() @ values.long(),
        lambda values, _: torch.rand(2, device=GPU, generator=torch.Generator()),
        lambda values, _: F.binary_cross_entropy(values, values),
        lambda values, _: torch.nn.GRU(2, 2).to(GPU)(values),
        lambda values, context: context.broadcast({"centres": values}),
        lambda values, context: context.sum(values > 0),
    ],
)
def test_each_rule_can_fail(mistake):
    with simulated_gpu() as context, torch.autocast("cuda", torch.bfloat16), pytest.raises(Refused):
        mistake(torch.ones(2, 2, device=GPU), context)
