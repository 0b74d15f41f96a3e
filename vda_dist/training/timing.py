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
from vda_dist.data.decoding.decoder import DecoderName
from vda_dist.data.loading.loader import MicroBatch
from vda_dist.methods.base import Stage
from vda_dist.training.engine import Engine
from vda_dist.training.engine_settings import EngineSettings
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.memory import explaining_a_full_gpu, fit_into_memory

_WARM_UP, _FEWEST_STEPS, _TRACED_STEPS = 2, 3, 3
_ENDLESS = range(10**9)


@dataclass(frozen=True)
class Timings:
    """Seconds a step, on the slowest rank. `caching` is what the features of the job's videos took."""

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
    config, job_on_rank, began = job.config, LoadedJob(job, context, listen), time.perf_counter()
    stage = max(job_on_rank.builder.recipe.stages(), key=lambda each: (bool(each.losses), len(each.uses), each.share))
    job_on_rank.splits_of(stage)  # This fills the feature cache.
    caching = time.perf_counter() - began
    fitted = fit_into_memory(job_on_rank, stage, job_on_rank.starting_weights())
    accumulation = fitted.train.accumulation
    batch_loader = job_on_rank.loader(stage, fitted.train)

    def batches() -> Generator[MicroBatch, None, None]:
        return batch_loader.batches(_ENDLESS, _ENDLESS)

    def timed(title: str, source: Iterator[MicroBatch], use: Callable[[MicroBatch], object]) -> float:
        listen(Note(f"Timing {title}."))
        return _seconds_a_step(lambda: [use(next(source)) for _ in range(accumulation)], settings, context)

    with explaining_a_full_gpu(stage), _model_step(job_on_rank, stage, fitted) as learn:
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
        decoder=job_on_rank.opener.decoder,
    )


@contextmanager
def _model_step(
    loaded: LoadedJob, stage: Stage[Any], settings: EngineSettings
) -> Iterator[Callable[[MicroBatch], object]]:
    """What the stage does with a batch. One that has no losses only runs the network."""
    network = loaded.builder.network().to(loaded.context.device)
    if not stage.losses:
        with torch.no_grad():
            yield lambda each: [network.classify(videos) for videos in each.batch.videos]
        return
    with closing(Engine(network, stage, settings, loaded.context)) as engine:
        engine.set_rate(0.0)  # One batch, learned over and over, could overflow.
        yield lambda each: engine.train_step(each.batch)


def _seconds_a_step(step: Callable[[], object], settings: BenchSettings, context: DistributedContext) -> float:
    """Times `step` in rounds of doubling length, so that all ranks take the same number of steps."""

    def lap(steps: int) -> float:
        context.barrier()
        began = time.perf_counter()
        for _ in range(steps):
            step()
            context.heartbeat.collectives += 1
        if context.device.type == "cuda":
            torch.cuda.synchronize(context.device)
        return max(context.gather(time.perf_counter() - began))

    lap(_WARM_UP)
    steps, seconds = _FEWEST_STEPS, lap(_FEWEST_STEPS)
    while (more := min(steps, int((settings.seconds - seconds) * steps / seconds))) > 0:
        steps, seconds = steps + more, seconds + lap(more)
    return seconds / steps


def _trace(step: Callable[[], object], file: str, context: DistributedContext) -> None:
    with scratch_folder() as scratch:
        with torch.profiler.profile(
            experimental_config=torch.profiler._ExperimentalConfig(profile_all_threads=True)
        ) as profile:
            for _ in range(_TRACED_STEPS):
                step()
        if context.is_main:
            profile.export_chrome_trace(f"{scratch}/trace.json")
            Location.parse(file).write(Path(scratch, "trace.json").read_bytes())
