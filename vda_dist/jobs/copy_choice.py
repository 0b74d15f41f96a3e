"""Deciding `pack.copy=auto`: whether a job's raw videos keep their own packets, or are encoded to be read often."""

import math
from collections.abc import Mapping, Sequence

from vda_dist.config.schema import Config
from vda_dist.core.storage import Location
from vda_dist.data.domains import kind_of
from vda_dist.data.inputs import DataInput
from vda_dist.methods.base import MaskedMethod
from vda_dist.methods.recipe import Recipe
from vda_dist.runs.folder import RunFolder
from vda_dist.search.folder import SearchFolder
from vda_dist.training import schedule

# Encoding a Kinetics clip costs as much as about six reads of its copy. A job also reads some videos to score them.
MAX_READS_OF_A_COPY = 4


def copies_videos(configs: Sequence[Config], data: Mapping[str, DataInput], trials: int) -> bool:
    """Return the value of `pack.copy` for a run, or for a search's methods, which have that many `trials` in all.

    Copied and encoded pixels differ, so a run or a search that has begun keeps the value that it began with.
    """
    config = configs[0]
    if config.pack.copy != "auto":
        return config.pack.copy
    if config.output and (stored := _stored_choice(Location.parse(config.output))) is not None:
        return stored
    counts = [given.count for role, given in data.items() if kind_of(role) in ("source", "target")] or [1]
    return max(_reads_of_a_video(method, counts, trials) for method in configs) <= MAX_READS_OF_A_COPY


def _stored_choice(output: Location) -> bool | None:
    if not output.is_folder():
        return None
    search, run = SearchFolder(output), RunFolder(output)
    if search.has_begun:
        return any(value for key, value in search.settings().items() if key.startswith("pack.copy "))
    return run.config().pack.copy is True if run.config_file.is_file() else None


def _reads_of_a_video(config: Config, counts: Sequence[int], trials: int) -> float:
    """Estimate how often a video of the smallest domain is decoded. `counts` are the videos of each domain."""
    if "flow" in config.streams:
        return math.inf  # Flow is estimated for every frame, a short stretch at a time.
    recipe = Recipe.of(config)
    for_boxes = int(isinstance(config.method, MaskedMethod))
    if config.backbone.frozen:  # Trials share the cached features.
        return for_boxes + (config.backbone.views if recipe.draws_views else 1)
    plan = schedule.plan_of(recipe.stages(), config.train, max(counts))
    batches = sum(len(steps) * (1 + stage.second_view) for stage, steps in plan)
    return for_boxes + trials * batches * config.train.batch_size / min(counts)
