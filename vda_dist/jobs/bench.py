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

_SAMPLE_SIZE = 32  # Features are computed for this many videos of each domain and worker.
_CONTENTION_RATIO = 1.25  # A whole step that takes this many times the model's time is slowed by the loader.
Bottleneck = Literal["loader", "model", "contention"]


@dataclass(frozen=True)
class BenchResult:
    """What `vda bench` found. `caching` estimates the seconds for all videos' features, if the run caches any."""

    timings: Timings
    caching: float | None
    bottleneck: Bottleneck
    advice: list[str]

    @property
    def seconds_a_step(self) -> dict[str, float]:
        return {"loader": self.timings.loader, "model": self.timings.model, "end_to_end": self.timings.end_to_end}

    @property
    def videos_per_second(self) -> dict[str, float]:
        return {mode: self.timings.videos_a_step / seconds for mode, seconds in self.seconds_a_step.items()}

    def to_json(self) -> dict[str, object]:
        findings = {"caching": self.caching, "bottleneck": self.bottleneck, "advice": self.advice}
        return asdict(self.timings) | findings | {"videos_per_second": self.videos_per_second}


def parse_bench(all_settings: Settings) -> tuple[Config, BenchSettings]:
    """Parse a `vda train` command's settings and those under `bench`.

    The test set and the target's labels are dropped. If no target is given, the source stands in for it.
    """
    bench_values, train_values = split_section(all_settings, "bench")
    settings = parse_section(BenchSettings, "bench", bench_values)
    config = parse_config(train_values)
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
    """Time the steps of `config` in a scratch folder of the cache. Nothing is written to the config's output."""
    scratch = Location.parse(config.cache or default_cache()) / "bench"
    config = with_absolute_paths(replace(config, output=str(scratch)))
    if settings.trace:
        trace = Location.parse(settings.trace)
        if trace.is_file() or trace.is_folder():
            raise UserError(f"bench.trace: {trace} exists. Choose a new name.")
        trace.parent.check_writable("bench.trace")
    preflight = Preflight([config], launcher)
    job = preflight.job(listen)
    cluster = cluster_for(job, launcher)
    scratch = scratch / launcher.broadcast(uuid.uuid4().hex)
    all_videos = sum(dataset.videos for dataset in job.datasets.values())
    job = replace(job, config=replace(job.config, output=str(scratch)))
    if config.caches_features:  # A sample goes into an empty cache, so that computing its features can be timed.
        sample = {role: dataset.first(_SAMPLE_SIZE * cluster.most) for role, dataset in job.datasets.items()}
        job = replace(job, datasets=sample, cache=scratch)
    try:
        (scratch / "started").write(b"")
        preflight.estimate_flow(job.datasets.values(), job.cache, listen)
        timings = launcher.run(partial(time_steps, job, settings), cluster, listen)
    finally:
        if launcher.is_main:
            scratch.delete()
    timed_videos = sum(dataset.videos for dataset in job.datasets.values())
    caching = timings.caching * all_videos / timed_videos if job.cache == scratch else None
    bottleneck, advice = diagnose(timings, job)
    return BenchResult(timings, caching, bottleneck, advice)


def diagnose(timings: Timings, job: Job) -> tuple[Bottleneck, list[str]]:
    """Return what limits the speed, and sentences that say what to change."""
    loader_is_slower = timings.loader > timings.model
    if not Recipe.of(job.config).draws_views:
        advice = "This method takes no steps, so only computing the features takes time. Add workers, or a GPU."
        return "loader" if loader_is_slower else "model", [advice]
    if loader_is_slower:
        return "loader", _advice_on_the_loader(timings, job)
    if timings.end_to_end > _CONTENTION_RATIO * timings.model:
        return "contention", _advice_on_contention(timings, job.config)
    return "model", _advice_on_the_model(timings, job.config)


def _advice_on_the_loader(timings: Timings, job: Job) -> list[str]:
    reads_the_cache = bool(job.config.backbone.frozen)
    locations = [job.cache] if reads_the_cache else [dataset.location for dataset in job.datasets.values()]
    advice = []
    if any(location.scheme for location in locations):
        advice.append("Raise loader.prefetch, or copy what is read to a disk near the workers.")
    if reads_the_cache:
        advice.append("Put the cache on a faster disk, or freeze up to a later layer, whose output is smaller.")
        return advice
    if timings.decoder == "pyav":
        advice.append(_more_cpus(timings))
        if timings.on_gpu:
            advice.append("Try loader.decoder=dali, which decodes on the GPU.")
    else:
        advice.append("Try loader.decoder=pyav: many CPU cores can beat NVDEC.")
    advice.append("Decode less: lower sampling.clips or sampling.frames, or set backbone.frozen.")
    return advice


def _advice_on_contention(timings: Timings, config: Config) -> list[str]:
    advice = []
    if config.backbone.frozen is True:
        advice.append("Raise train.batch_size: these steps are so short that Python's own work counts.")
    advice.append(_more_cpus(timings))
    if timings.on_gpu and timings.decoder == "dali":
        advice.append("Try loader.decoder=pyav, which leaves the GPU to the model.")
    return advice


def _advice_on_the_model(timings: Timings, config: Config) -> list[str]:
    backbone_learns = config.backbone.frozen is not True
    engine = config.engine
    advice = []
    if backbone_learns:
        if not timings.on_gpu:
            advice.append("Train on a GPU.")
        advice.append("Add workers: cluster.workers.")
        advice.append("Freeze more of the backbone (backbone.frozen), or lower sampling.size.")
        if timings.on_gpu and not engine.compile:
            advice.append("Try engine.compile=true.")
    if engine.zero > 1 or engine.recompute or engine.offload:
        advice.append("If memory allows, lower engine.zero and switch off engine.recompute and engine.offload.")
    if not backbone_learns:
        advice.append("Only the layers on top of the backbone learn, so there is little to gain.")
    return advice


def _more_cpus(timings: Timings) -> str:
    return f"Give each worker more than {timings.threads} CPUs: cluster.cpus_per_worker."
