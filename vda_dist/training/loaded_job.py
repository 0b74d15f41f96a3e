"""A job as one rank holds it: the builder of its networks, and its datasets opened for reading."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from vda_dist.config.schema import Train
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.data.boxes.box_index import BoxIndex
from vda_dist.data.domains import TARGET, Domain, kind_of
from vda_dist.data.footage import Footage
from vda_dist.data.labelled import NONE_OF_THESE
from vda_dist.data.loading.loader import BatchLoader
from vda_dist.data.loading.plan import hold_out
from vda_dist.data.loading.split import Split
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.evaluation.appearance import APPEARANCE_SAMPLE, CameraAppearance
from vda_dist.inference.passes import video_appearance
from vda_dist.methods.base import Stage, TrainingData
from vda_dist.methods.encoder import VideoEncoder
from vda_dist.models.weights import Weights
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.cameras import Camera, nearest_cameras
from vda_dist.runs.start import InitialRun, starting_backbones
from vda_dist.runs.streams import weights_named
from vda_dist.training.job import Job
from vda_dist.training.rank_checks import check_rank

VIDEOS_HELD = 10_000  # The most videos whose features are in memory at a time


class LoadedJob:
    """A job with its backbone loaded, whose datasets are opened when they are first needed.

    Opening a dataset fills the feature cache, which the ranks do together. So all ranks must make the same calls.
    """

    def __init__(self, job: Job, context: DistributedContext, listen: Listener) -> None:
        self.job = job
        self.context = context
        self.listen = listen
        self._opened: dict[tuple[str, bool], Split] = {}
        config = job.config
        torch.set_num_threads(context.threads)
        self.start = InitialRun.of(config)
        backbones = starting_backbones(config)
        if backbones.fingerprint != job.backbone_fingerprint:
            raise UserError(f"{weights_named(config, 'or')} differs between nodes. Use a shared file.")
        targets = {Domain(role, is_target=True): job.datasets[role].videos for role in job.roles("target")}
        precisions = set(context.gather(backbones.first.precision_on(context.device, config.backbone.precision)))
        precision = precisions.pop() if len(precisions) == 1 else "fp32"  # The ranks fill one cache together.
        self.builder = ModelBuilder(config, job.classes, backbones, targets, precision)
        self.opener = StreamOpener(job.decoder, context, job.cache, listen)
        self.opener = replace(self.opener, decoder=check_rank(job, self.builder.streams[0], self.opener))

    def unlabelled(self, role: str, training: bool = False) -> Split:
        """Return every video of one of the job's datasets, without labels.

        A dataset that is neither a source nor a target, such as the test set, counts as of the first target's domain.
        """
        views = training and self.builder.recipe.draws_views
        if (role, views) not in self._opened:
            self._opened[role, views] = self._open(role, views)
        return self._opened[role, views]

    def _open(self, role: str, views: bool) -> Split:
        index = self.job.datasets[role].index()
        kind = kind_of(role)
        readers = self.opener.open(self.builder.streams, index, role.replace("_", " "), views)
        domain = Domain(role, kind == "target") if kind in ("source", "target") else TARGET
        return Split.unlabelled(readers, BoxIndex.open(self.job.boxes_of(role), index), domain)

    def labelled(self, role: str, training: bool = False) -> Split:
        """Return every video of a dataset, with labels. "None of these" has the number after the last class."""
        labels = self.job.datasets[role].labels([*self.job.classes, NONE_OF_THESE])
        background = self.job.background_of_events
        if background is not None and kind_of(role) == "target_labels":  # The classifier can then learn from them.
            labels = np.where(labels == len(self.job.classes), background, labels)
        return replace(self.unlabelled(role, training), labels=labels)

    def targets(self, limit: int | None = None) -> list[Split]:
        """Return each target, or a random sample of `limit` of its videos, whether or not the run adapts."""
        return [self.unlabelled(role).first(limit) for role in self.job.roles("target")]

    def labelled_by_camera(self, kind: str, training: bool = False, none_of_these: bool = False) -> list[Split]:
        """Return the labelled target videos of `kind` that have a class, as one split for each camera.

        With `none_of_these`, return those that are labelled as showing no class instead.
        """
        splits = []
        for role in self.job.roles(kind):
            whole = self.labelled(role, training)
            assert whole.labels is not None
            has_no_class = whole.labels == len(self.job.classes)
            rows = np.flatnonzero(has_no_class == none_of_these)
            splits += self.by_camera(replace(whole, rows=rows), self.builder.encoder(), role)
        return splits

    def target_appearance(self, encoder: VideoEncoder) -> list[CameraAppearance | None]:
        """Return what tells each target from the others, or None for one that has too few videos."""
        return [
            CameraAppearance.of(video_appearance(encoder, split, self.context))
            for split in self.targets(APPEARANCE_SAMPLE)
        ]

    def by_camera(self, split: Split, encoder: VideoEncoder, labelled: str | None = None) -> list[Split]:
        """Divide `split` among the targets. A video goes to the target whose videos it is most like.

        If `split` is of the role `labelled`, a video that a target holds, whole or in part, goes to that target.
        """
        if not len(split.rows):
            return []
        if len(self.builder.targets) == 1:
            return [split]
        cameras = [Camera(appearance=appearance) for appearance in self.target_appearance(encoder)]
        starts = range(0, len(split.rows), VIDEOS_HELD)
        parts = (replace(split, rows=split.rows[start : start + VIDEOS_HELD]) for start in starts)
        nearest = np.concatenate(
            [nearest_cameras(cameras, video_appearance(encoder, part, self.context)) for part in parts]
        )
        nearest = self.context.broadcast(nearest)
        if labelled:
            footage = Footage.of(self.job.datasets[labelled], self.listen)
            for number, target in enumerate(self._footage_of_targets):
                nearest[footage.among(target)[split.rows]] = number
        return [
            replace(split, domain=self.builder.targets[number], rows=split.rows[nearest == number])
            for number in np.unique(nearest)
        ]

    @cached_property
    def _footage_of_targets(self) -> list[Footage]:
        return [Footage.of(self.job.datasets[role], self.listen) for role in self.job.roles("target")]

    @cached_property
    def training(self) -> TrainingData:
        """The sources without their held-out videos, the targets if the run adapts, and its labelled target videos."""
        job = self.job
        config = job.config
        splits = []
        held_out = []
        for role in job.roles("source"):
            whole = self.labelled(role, training=True)
            assert whole.labels is not None
            is_held = hold_out(whole.labels, job.datasets[role].groups(), config.train.validation_share, config.seed)
            splits.append(replace(whole, rows=np.flatnonzero(~is_held)))
            if is_held.any():
                held_out.append(replace(whole, rows=np.flatnonzero(is_held)))
        if self.builder.recipe.adapts:
            splits += [self.unlabelled(role, training=True) for role in job.roles("target")]
        vectors = None if job.class_vectors is None else torch.tensor(job.class_vectors)
        labelled = self.labelled_by_camera("target_labels", training=True)
        memory = self.start.memory(config, job.classes) if self.start else None
        return TrainingData(
            splits,
            len(job.classes),
            self.context,
            self.listen,
            held_out,
            vectors,
            labelled,
            memory,
            job.background_of_events,
        )

    def starting_weights(self) -> Weights:
        """Return the weights that the first stage starts from: new ones, or those of the run that `init` names."""
        initial = self.start.weights(self.job.config, self.job.classes) if self.start else None
        return self.builder.network(start=initial).state_dict()

    def splits_of(self, stage: Stage[Any]) -> list[Split]:
        """Return the splits that a stage's batches are drawn from."""
        used = [split for split in self.training.splits if split.purpose in stage.uses]
        return [*used, *(self.training.target_labels if stage.takes_target_labels else ())]

    def loader(self, stage: Stage[Any], train: Train | None = None) -> BatchLoader:
        """Return the loader of a stage's batches. `train` takes the place of the run's own batch and accumulation."""
        config = self.job.config
        return BatchLoader(
            self.splits_of(stage), train or config.train, config.loader, config.seed, self.context, stage.second_view
        )
