"""Timing a job's steps three ways on its ranks: the loader alone, the model alone, and both."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import torch

from vda_dist.config.schema import BenchSettings
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, Note
from vda_dist.core.storage import Location
from vda_dist.core.temporary import scratch_folder
from vda_dist.data.loading.loader import MicroBatch
from vda_dist.methods.base import Network, Stage
from vda_dist.training.engine import Engine
from vda_dist.training.engine_settings import EngineSettings
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.memory import explaining_a_full_gpu, fit_into_memory
from vda_dist.video.views import DecoderName

_WARM_UP_STEPS = 2
_MIN_STEPS = 3
_TRACED_STEPS = 3
_ENDLESS = range(10**9)


@dataclass(frozen=True)
class Timings:
    """What `time_steps` measured.

    `loader`, `model` and `end_to_end` are the seconds a step on the slowest rank. `caching` is the seconds that it
    took to cache the features of its videos.
    """

    stage: str
    videos_a_step: int
    loader: float
    model: float
    end_to_end: float
    caching: float
    threads: int
    device: str
    on_gpu: bool
    gpu_bytes: int
    decoder: DecoderName = "pyav"  # The one that the ranks used


def time_steps(job: Job, settings: BenchSettings, context: DistributedContext, listen: Listener) -> Timings:
    """Time one stage: the longest of those that load the most videos. It is not prepared, and nothing is saved."""
    config = job.config
    loaded = LoadedJob(job, context, listen)
    began = time.perf_counter()
    stages = loaded.builder.recipe.stages()
    stage = max(stages, key=lambda stage: (bool(stage.losses), len(stage.uses), stage.share))
    loaded.splits_of(stage)  # This fills the feature cache.
    caching = time.perf_counter() - began
    network = loaded.builder.network()
    fitted = fit_into_memory(loaded, stage, network.state_dict())
    accumulation = fitted.train.accumulation
    batch_loader = loaded.loader(stage, fitted.train)

    def batches() -> Generator[MicroBatch, None, None]:
        return batch_loader.batches(_ENDLESS, _ENDLESS)

    def timed(title: str, source: Iterator[MicroBatch], use: Callable[[MicroBatch], object]) -> float:
        listen(Note(f"Timing {title}."))
        return _seconds_a_step(lambda: [use(next(source)) for _ in range(accumulation)], settings, context)

    with explaining_a_full_gpu(stage), _model_step(network, stage, fitted, context) as learn:
        with closing(batches()) as source:
            fixed = next(source)
            loader = timed("the loader alone", source, lambda _: None)
        model = timed("the model alone", repeat(fixed), learn)
        with closing(batches()) as source:
            both = timed("both", source, learn)
            if settings.trace:
                _trace(lambda: [learn(next(source)) for _ in range(accumulation)], settings.trace, context)

    on_gpu = context.device.type == "cuda"
    return Timings(
        stage=stage.name,
        videos_a_step=config.train.batch_size * len(batch_loader.turns(0)),
        loader=loader,
        model=model,
        end_to_end=both,
        caching=caching,
        threads=context.threads,
        device=context.device_name,
        on_gpu=on_gpu,
        gpu_bytes=max(context.gather(context.peak_gpu_bytes())),
        decoder=loaded.opener.decoder,
    )


@contextmanager
def _model_step(
    network: Network, stage: Stage[Any], settings: EngineSettings, context: DistributedContext
) -> Iterator[Callable[[MicroBatch], object]]:
    """Yield a function that does the stage's work on one micro-batch. A stage with no losses only runs the network."""
    network.to(context.device)
    if not stage.losses:
        with torch.no_grad():
            yield lambda micro_batch: [network.classify(videos) for videos in micro_batch.batch.videos]
        return
    with closing(Engine(network, stage, settings, context)) as engine:
        engine.set_rate(0.0)  # One batch, learned over and over, could overflow.
        yield lambda micro_batch: engine.train_step(micro_batch.batch)


def _seconds_a_step(step: Callable[[], object], settings: BenchSettings, context: DistributedContext) -> float:
    """Return the seconds that `step` takes. It runs in rounds that double, so all ranks take equally many steps."""

    def lap(steps: int) -> float:
        context.barrier()
        began = time.perf_counter()
        for _ in range(steps):
            step()
            context.heartbeat.collectives += 1
        if context.device.type == "cuda":
            torch.cuda.synchronize(context.device)
        return max(context.gather(time.perf_counter() - began))

    lap(_WARM_UP_STEPS)
    steps = _MIN_STEPS
    seconds = lap(steps)
    while True:
        steps_that_fit = int((settings.seconds - seconds) * steps / seconds)
        more = min(steps, steps_that_fit)
        if more <= 0:
            return seconds / steps
        seconds += lap(more)
        steps += more


def _trace(step: Callable[[], object], file: str, context: DistributedContext) -> None:
    """Profile a few steps, and write the main rank's trace to `file` in Chrome's format."""
    with scratch_folder() as scratch:
        with torch.profiler.profile(
            experimental_config=torch.profiler._ExperimentalConfig(profile_all_threads=True)
        ) as profile:
            for _ in range(_TRACED_STEPS):
                step()
        if context.is_main:
            profile.export_chrome_trace(f"{scratch}/trace.json")
            Location.parse(file).write(Path(scratch, "trace.json").read_bytes())
