"""Deciding `cluster.workers=auto` and `cluster.batch_scale=auto`: how many GPUs a run uses, and with which batch."""

import math
from collections.abc import Mapping
from dataclasses import replace

from vda_dist.config.batch_scale import with_batch_scale
from vda_dist.config.schema import Cluster, Config
from vda_dist.data.domains import kind_of
from vda_dist.launchers.base import Launcher
from vda_dist.methods.recipe import Recipe
from vda_dist.training.job import Job

LARGEST_SCALED_BATCH = 1024
FEWEST_FRAMES_A_GPU = 32  # Of one domain in a step. With fewer, a step is all Python, and another GPU gains nothing.
FEWEST_VIDEOS_A_GPU = 250  # With a frozen backbone. Fewer take less time than a worker needs to start.


def with_batch_chosen(config: Config, videos: Mapping[str, int], launcher: Launcher) -> Config:
    """Return `config` with the batch and the rate that the run keeps, on any number of workers from then on.

    `videos` has the size of each of the run's datasets, by role.
    """
    if config.cluster.batch_scale != "auto":
        return config
    counts = [count for role, count in videos.items() if kind_of(role) in ("source", "target")]
    gpus = launcher.room_for_workers(config.cluster) if launcher.uses_gpus(config.cluster) else 1
    return with_batch_scale(config, batch_scale(config, counts, gpus))


def cluster_for(job: Job, launcher: Launcher) -> Cluster:
    """Return the job's `cluster.*` settings with the workers that it gets this time."""
    cluster = job.config.cluster
    if cluster.workers != "auto":
        return cluster
    videos = sum(dataset.videos for dataset in job.datasets.values())
    useful = useful_workers(job.config, videos, launcher.room_for_workers(cluster))
    return replace(cluster, workers=launcher.range_of_workers(useful))


def batch_scale(config: Config, counts: list[int], gpus: int) -> int:
    """Return by how much the batch grows on that many GPUs. `counts` are the videos of each source and target.

    Each GPU gets the method's usual batch, if the backbone learns and the run is long enough to become shorter by it.
    """
    train = config.train
    if not _backbone_learns(config) or not counts:
        return 1
    limits = [gpus, LARGEST_SCALED_BATCH // train.batch_size, min(counts) // train.batch_size]
    if train.steps is None:
        limits.append(int(train.epochs * max(counts) / (train.batch_size * train.min_steps)))
    return max(min(limits), 1)


def useful_workers(config: Config, videos: int, room: int) -> int:
    """Return how many of the `room` workers would make a run on that many videos faster."""
    batch = config.train.batch_size
    if _backbone_learns(config):
        frames = batch * config.sampling.clips * config.sampling.frames
        workers = min(room, max(frames // FEWEST_FRAMES_A_GPU, 1))
    else:
        workers = min(room, math.ceil(videos / FEWEST_VIDEOS_A_GPU))
    if not Recipe.of(config).draws_views:
        return workers
    # A step takes as long as the largest share of the batch, so workers that do not make that smaller are left out.
    return math.ceil(batch / math.ceil(batch / workers))


def _backbone_learns(config: Config) -> bool:
    recipe = Recipe.of(config)
    return recipe.setup.backbone_learns and recipe.draws_views
