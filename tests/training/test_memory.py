"""Fitting a step into a GPU's memory. The CPU stands in for the card, as the count of bytes is the same on both."""

from dataclasses import replace

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from tests.benchmarks.overhead import first_batch, loaded_job
from tests.support import ALONE, as_settings, assert_same_weights, choosing, final_weights, train_inline
from vda_dist.config.presets import choices
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.training import memory
from vda_dist.training.engine import Engine
from vda_dist.training.learner import set_learners, total_loss

STEADY = ["model.dropout=0", "train.optimizer=sgd", "train.batch_size=12", "train.steps=2", "sampling.size=32"]


def load(settings, folder):
    return loaded_job(as_settings([*settings, f"output={folder}", "cluster.launcher=inline"]))


def allocators_peak(work):
    """The most bytes that torch's own allocator reports as held at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


def test_two_small_steps_predict_what_a_large_one_allocates(settings, tmp_path):
    loaded = load([*settings, ALONE, *STEADY, "train.batch_size=48"], tmp_path)
    (stage,) = loaded.builder.recipe.stages()
    network = loaded.builder.network()
    set_learners(network, stage)
    batch = first_batch(loaded, stage)
    allocated = allocators_peak(lambda: total_loss(stage.losses(network, batch)).backward())
    allocated += 5 * sum(videos.inputs.nbytes for videos in batch.videos)  # Those that the loader holds
    predicted = memory.measure_step(loaded, stage, loaded.starting_weights())
    assert 48 * predicted.per_video == pytest.approx(allocated, rel=0.2)


def test_the_videos_that_keep_many_cores_busy_are_counted(settings, tmp_path):
    loaded = load([*settings, ALONE, *STEADY, "cluster.cpus_per_worker=1"], tmp_path)
    (stage,) = loaded.builder.recipe.stages()
    bytes_a_video = sum(videos.inputs[0].nbytes for videos in first_batch(loaded, stage).videos)
    on_one_core = memory.measure_step(loaded, stage, loaded.starting_weights())
    loaded.context = replace(loaded.context, threads=9)
    on_nine_cores = memory.measure_step(loaded, stage, loaded.starting_weights())
    assert on_nine_cores.fixed - on_one_core.fixed == 2 * 8 * bytes_a_video


@pytest.mark.parametrize("method", choices("method"))
def test_every_stage_of_a_method_can_be_measured(settings, method, tmp_path):
    loaded = load([*settings, "model.hidden=16", "sampling.size=32", *choosing(method)], tmp_path)
    stages = {stage.name: stage for stage in loaded.builder.recipe.stages() if stage.losses}
    measured = [memory.measure_step(loaded, stage, loaded.starting_weights()) for stage in stages.values()]
    assert measured and all(step.per_video > 0 and step.fixed > 0 for step in measured)


@pytest.mark.parametrize(("method", "remedy"), [("dann", "train.accumulation=3."), ("jan", "engine.recompute=true.")])
def test_a_batch_that_does_not_fit_gives_the_same_weights(settings, method, remedy, tmp_path, monkeypatch):
    settings = [*settings, ALONE, *STEADY, f"method={method}"]
    train_inline(settings, tmp_path / "whole")
    loaded = load(settings, tmp_path / "measured")
    step = memory.measure_step(loaded, loaded.builder.recipe.stages()[0], loaded.starting_weights())
    room_for_five = int((step.fixed + 5.5 * step.per_video) / 0.8)
    monkeypatch.setattr(DistributedContext, "free_gpu_bytes", lambda _: room_for_five)
    events = []
    train_inline(settings, tmp_path / "fitted", events.append)
    assert sum(isinstance(event, Note) and event.text.endswith(remedy) for event in events) == 1
    assert_same_weights(final_weights(tmp_path / "fitted"), final_weights(tmp_path / "whole"))


def test_a_full_gpu_is_explained(settings, tmp_path, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Engine, "train_step", too_large)
    with pytest.raises(UserError, match=r"ran out of memory in the stage '\w+'.*train\.accumulation"):
        train_inline(settings, tmp_path)
