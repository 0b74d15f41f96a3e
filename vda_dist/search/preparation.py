"""What the ranks do once, before a search's trials: fill the feature cache, and make what trials are scored by."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.config.parsing import parse_config
from vda_dist.config.schema import Config
from vda_dist.core.checksums import is_intact
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener
from vda_dist.data.loading.split import Split, labels_of, sample_of
from vda_dist.evaluation.label_free import Reference
from vda_dist.evaluation.referee import Referee
from vda_dist.inference.passes import starting_features
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS
from vda_dist.methods.parts.standardise import block_scale
from vda_dist.search.definition import BASELINE
from vda_dist.search.folder import SearchFolder
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob

_REFERENCE_MOTION_WEIGHT = 0.7  # The weights of the `combined` score were chosen with the motion at this weight.


def prepare_search(jobs: list[Job], folder: SearchFolder, context: DistributedContext, listen: Listener) -> None:
    """Cache the features that the methods' `jobs` need, and store the referee and the reference unless they exist.

    Without this, trials that run side by side would each compute the missing features.
    """
    for job in jobs:
        loaded = LoadedJob(job, context, listen)
        for role in sorted(job.datasets.keys() - {"test"}):
            loaded.unlabelled(role, training=role != "validation")

    has_referee = context.on_main(lambda: is_intact(folder.referee_file, Referee.load, listen))
    has_reference = context.on_main(lambda: is_intact(folder.reference_file, Reference.load, listen))
    if has_referee and has_reference:
        return
    loaded = LoadedJob(replace(jobs[0], config=judging_config(jobs[0].config)), context, listen)
    reference = _reference(loaded)
    referee = None if has_referee else _referee(loaded)  # One that an earlier release stored cannot be made again.
    if context.is_main:
        reference.save(folder.reference_file)
        if referee:
            referee.save(folder.referee_file)
    context.barrier()


def judging_config(config: Config) -> Config:
    """Return the config of the referee and the reference. They have the baseline's defaults, whatever is searched."""
    baseline = parse_config({"method": BASELINE})
    parts = replace(config.parts, motion=baseline.parts.motion)
    return replace(config, method=baseline.method, parts=parts, flow=replace(config.flow, fusion="features"))


def _reference(loaded: LoadedJob) -> Reference:
    """Return the reference of the label-free scores, from the features of the backbone before any training."""
    encoder = loaded.builder.encoder()

    def features_of(splits: Sequence[Split]) -> NDArray[np.float32]:
        return np.concatenate([starting_features(encoder, split, loaded.context) for split in splits])

    sources = sample_of(loaded.training.whole_sources, MAX_SAMPLE_VIDEOS)
    source_features = features_of(sources)
    target_features = features_of(sample_of(loaded.targets(), MAX_SAMPLE_VIDEOS))
    blocks = [
        replace(block, weight=_REFERENCE_MOTION_WEIGHT) if block in encoder.added else block for block in encoder.blocks
    ]
    scale = block_scale(torch.from_numpy(source_features.var(0)), blocks).numpy()
    return Reference.of(source_features * scale, labels_of(sources), target_features * scale, len(loaded.job.classes))


def _referee(loaded: LoadedJob) -> Referee:
    """Return one referee for the samples of all targets."""
    network = loaded.builder.network().to(loaded.context.device)
    targets = sample_of(loaded.targets(), MAX_SAMPLE_VIDEOS)
    referees = loaded.builder.recipe.fit_referees(network, targets, loaded.training)
    still_windows = sum(loaded.job.still_beside(target.domain.name, len(target.rows)) for target in targets)
    return replace(Referee.concatenate(referees), still_windows=still_windows)
