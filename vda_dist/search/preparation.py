"""What the ranks do once, before a search's trials: fill the feature cache, and make what trials are scored by."""

from dataclasses import replace

import numpy as np
import torch

from vda_dist.config.parsing import parse_config
from vda_dist.core.checksums import is_intact
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener
from vda_dist.data.loading.split import labels_of, sample_of
from vda_dist.evaluation.label_free import Reference
from vda_dist.inference.passes import starting_features
from vda_dist.methods.parts.standardise import block_scale
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.referee import Referee
from vda_dist.methods.vda.source_sums import MAX_VIDEOS
from vda_dist.methods.vda.stages import Vda
from vda_dist.search.definition import BASELINE
from vda_dist.search.folder import SearchFolder
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob

_REFERENCE_MOTION = 0.7  # Its weight when the `combined` score was chosen


def prepare_search(jobs: list[Job], folder: SearchFolder, context: DistributedContext, listen: Listener) -> None:
    """`jobs` are those of the search's methods. Trials that run side by side would each compute missing features."""
    for job in jobs:
        loaded = LoadedJob(job, context, listen)
        for role in sorted(job.datasets.keys() - {"test"}):
            loaded.unlabelled(role, training=role != "validation")
    yardsticks = {folder.referee_file: Referee.load, folder.reference_file: Reference.load}
    if all(context.on_main(lambda: [is_intact(file, load, listen) for file, load in yardsticks.items()])):
        return
    # Both yardsticks see the starting backbone with the default's own settings, whatever is searched.
    usual = parse_config({"method": BASELINE})
    parts = replace(jobs[0].config.parts, motion=usual.parts.motion)
    config = replace(
        jobs[0].config, method=usual.method, parts=parts, flow=replace(jobs[0].config.flow, fusion="features")
    )
    loaded = LoadedJob(replace(jobs[0], config=config), context, listen)
    reference, referee = _reference(loaded), _referee(loaded)
    if context.is_main:
        reference.save(folder.reference_file)
        referee.save(folder.referee_file)
    context.barrier()


def _reference(loaded: LoadedJob) -> Reference:
    job, encoder = loaded.job, loaded.builder.encoder()
    sources = sample_of(loaded.training.whole_sources, MAX_VIDEOS)
    source, target = (
        np.concatenate([starting_features(encoder, split, loaded.context) for split in splits])
        for splits in (sources, sample_of(loaded.targets(), MAX_VIDEOS))
    )
    blocks = [replace(each, weight=_REFERENCE_MOTION) if each in encoder.added else each for each in encoder.blocks]
    scale = block_scale(torch.from_numpy(source.var(0)), blocks).numpy()
    labels = labels_of(sources)
    return Reference.of(source * scale, labels, target * scale, len(job.classes))


def _referee(loaded: LoadedJob) -> Referee:
    recipe, network = loaded.builder.recipe, loaded.builder.network().to(loaded.context.device)
    assert isinstance(recipe.method, Vda) and isinstance(network, VdaNetwork)
    recipe.method.fit(recipe.setup, True, network, loaded.training)
    referees = []
    for split in sample_of(loaded.targets(), MAX_VIDEOS):
        target = network.target(split, loaded.training)
        referee = Referee.of(target, network.teacher(split.domain, target.features, loaded.training))
        referees.append(replace(referee, still=np.array([loaded.job.still_beside(split.domain.name, len(split.rows))])))
    return Referee.joined(referees)
