"""Deciding `pack.copy=auto`: whether a job's raw videos keep their own packets, or are encoded to be read often.

With frozen layers, a video is read once for each of `backbone.views`, and for person detection. If the whole backbone
learns, the reads are the times that the steps of all trials draw a video, on average.
"""

import math
from collections.abc import Mapping, Sequence

from vda_dist.config.schema import Config
from vda_dist.data.domains import kind_of
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.methods.base import MaskedMethod
from vda_dist.methods.recipe import Recipe
from vda_dist.training import schedule

# Encoding a Kinetics clip is repaid after about eight reads. A job also reads some videos to prepare and to score.
MAX_READS_OF_A_COPY = 6


def copies_videos(configs: Sequence[Config], data: Mapping[str, DataInput], trials: int) -> bool:
    """Return the value of `pack.copy` for a run, or for a search's methods, which have that many `trials` in all.

    Copied and encoded pixels differ, so the value is stored, and a run or a search that resumes has no `auto`.
    """
    config = configs[0]
    if config.pack.copy != "auto":
        return config.pack.copy
    return max(_reads_of_a_video(method, data, trials) for method in configs) <= MAX_READS_OF_A_COPY


def _reads_of_a_video(config: Config, data: Mapping[str, DataInput], trials: int) -> float:
    """Estimate how often a raw video of the sources and the targets is decoded, on average."""
    if "flow" in config.streams:
        return math.inf  # Flow is estimated for every frame, a short stretch at a time.
    recipe = Recipe.of(config)
    for_boxes = int(isinstance(config.method, MaskedMethod))
    if config.backbone.frozen:  # Trials share the cached features.
        return for_boxes + (config.backbone.views if recipe.draws_views else 1)
    sources = [given for role, given in data.items() if kind_of(role) == "source"]
    targets = [given for role, given in data.items() if kind_of(role) == "target"]
    epoch_videos = max(sum(given.count for given in inputs) for inputs in (sources, targets))
    whole_plan = schedule.plan_of(recipe.stages(), config.train, epoch_videos)
    plan = [(stage, steps) for stage, steps in whole_plan if stage.losses]
    source_batches = sum(len(steps) for stage, steps in plan if "labelled" in stage.uses)
    target_batches = sum(len(steps) * (1 + stage.second_view) for stage, steps in plan if "unlabelled" in stage.uses)
    draws = config.train.batch_size * (source_batches * _raw_share(sources) + target_batches * _raw_share(targets))
    raw_videos = sum(given.count for given in sources + targets if isinstance(given.content, Listing))
    return for_boxes + trials * draws / max(raw_videos, 1)


def _raw_share(inputs: Sequence[DataInput]) -> float:
    """Return the share of their batches that come from raw videos. Inputs of one kind take turns."""
    return sum(isinstance(given.content, Listing) for given in inputs) / max(len(inputs), 1)
