"""`vda bench`: a training command's speed, what limits it, and what to change."""

import uuid
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

from vda_dist.config.parsing import parse_config, parse_section
from vda_dist.config.schema import BenchSettings, Config, default_cache
from vda_dist.config.settings import split_section
from vda_dist.config.values import Settings
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.core.storage import Location
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight
from vda_dist.jobs.sizing import cluster_for
from vda_dist.launchers.base import Launcher
from vda_dist.methods.recipe import Recipe
from vda_dist.training.job import Job
from vda_dist.training.timing import Timings, time_steps

_SAMPLE = 32  # Videos of each domain and worker whose features are computed
_CLOSE = 1.25
Bottleneck = Literal["loader", "model", "contention"]


@dataclass(frozen=True)
class BenchResult:
    """`caching` is the estimated time in seconds for the features of all videos, if the run caches any."""

    timings: Timings
    caching: float | None
    bottleneck: Bottleneck
    advice: list[str]

    @property
    def seconds_a_step(self) -> dict[str, float]:
        return {"loader": self.timings.loader, "model": self.timings.model, "end_to_end": self.timings.end_to_end}

    @property
    def videos_per_second(self) -> dict[str, float]:
        return {way: self.timings.videos_a_step / seconds for way, seconds in self.seconds_a_step.items()}

    def to_json(self) -> dict[str, object]:
        own = {"caching": self.caching, "bottleneck": self.bottleneck, "advice": self.advice}
        return asdict(self.timings) | own | {"videos_per_second": self.videos_per_second}


def parse_bench(all_settings: Settings) -> tuple[Config, BenchSettings]:
    """It takes a `vda train` command's settings, and leaves its output and its test set alone."""
    own, given = split_section(all_settings, "bench")
    settings, config = parse_section(BenchSettings, "bench", own), parse_config(given)
    settings = replace(settings, trace=settings.trace and str(Location.parse(settings.trace)))
    if not config.source:
        raise UserError("source is not set. Add source=PATH to the command.")
    if not config.target:
        lists = replace(
            config.lists, target=config.lists.source, target_split=config.lists.source_split, select_target=True
        )
        config = replace(config, target=config.source, lists=lists)
    return replace(config, test=None, target_labels=None), settings


def bench(config: Config, settings: BenchSettings, launcher: Launcher, listen: Listener) -> BenchResult:
    scratch = Location.parse(config.cache or default_cache()) / "bench"
    config = with_absolute_paths(replace(config, output=str(scratch)))
    if settings.trace:
        if (trace := Location.parse(settings.trace)).is_file() or trace.is_folder():
            raise UserError(f"bench.trace: {trace} exists. Choose a new name.")
        trace.parent.check_writable("bench.trace")
    job = (preflight := Preflight([config], launcher)).job(listen)
    cluster = cluster_for(job, launcher)
    scratch = scratch / launcher.broadcast(uuid.uuid4().hex)
    videos = {role: dataset.videos for role, dataset in job.datasets.items()}
    job = replace(job, config=replace(job.config, output=str(scratch)))
    if config.caches_features:  # A sample, in a cache of its own so that it can be timed.
        sample = {role: dataset.first(_SAMPLE * cluster.most) for role, dataset in job.datasets.items()}
        job = replace(job, datasets=sample, cache=scratch)
    try:
        (scratch / "started").write(b"")
        preflight.estimate_flow(job.datasets.values(), job.cache, listen)
        timings = launcher.run(partial(time_steps, job, settings), cluster, listen)
    finally:
        if launcher.is_main:
            scratch.delete()
    caching = timings.caching * sum(videos.values()) / sum(dataset.videos for dataset in job.datasets.values())
    return BenchResult(timings, caching if job.cache == scratch else None, *diagnose(timings, job))


def diagnose(timings: Timings, job: Job) -> tuple[Bottleneck, list[str]]:
    """What limits the speed, and what to change."""
    config, on_gpu = job.config, timings.on_gpu
    cached, learns = bool(config.backbone.frozen), config.backbone.frozen is not True
    remote = bool(job.cache.scheme if cached else any(each.location.scheme for each in job.datasets.values()))
    if not Recipe.of(config).draws_views:
        solved = "This method takes no steps, so only computing the features takes time. Add workers, or a GPU."
        return "loader" if timings.loader > timings.model else "model", [solved]
    if timings.loader > timings.model:
        advice = {
            "Raise loader.prefetch, or copy what is read to a disk near the workers.": remote,
            "Put the cache on a faster disk, or freeze up to a later layer, whose output is smaller.": cached,
            f"Give each worker more than {timings.threads} CPUs: cluster.cpus_per_worker.": not cached
            and timings.decoder == "pyav",
            "Try loader.decoder=dali, which decodes on the GPU.": not cached and on_gpu and timings.decoder == "pyav",
            "Try loader.decoder=pyav: many CPU cores can beat NVDEC.": not cached and timings.decoder == "dali",
            "Decode less: lower sampling.clips or sampling.frames, or set backbone.frozen.": not cached,
        }
        return "loader", [text for text, applies in advice.items() if applies]
    if timings.end_to_end > _CLOSE * timings.model:
        advice = {
            "Raise train.batch_size: these steps are so short that Python's own work counts.": cached and not learns,
            f"Give each worker more than {timings.threads} CPUs: cluster.cpus_per_worker.": True,
            "Try loader.decoder=pyav, which leaves the GPU to the model.": on_gpu and timings.decoder == "dali",
        }
        return "contention", [text for text, applies in advice.items() if applies]
    advice = {
        "Train on a GPU.": not on_gpu and learns,
        "Add workers: cluster.workers.": learns,
        "Freeze more of the backbone (backbone.frozen), or lower sampling.size.": learns,
        "Try engine.compile=true.": on_gpu and learns and not config.engine.compile,
        "If memory allows, lower engine.zero and switch off engine.recompute and engine.offload.": config.engine.zero
        > 1
        or config.engine.recompute
        or config.engine.offload,
        "Only the layers on top of the backbone learn, so there is little to gain.": not learns,
    }
    return "model", [text for text, applies in advice.items() if applies]
