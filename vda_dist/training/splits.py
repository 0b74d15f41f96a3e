"""Opening a job's datasets on a rank: decoded at every step, or through the feature cache."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vda_dist.assembly import Assembly
from vda_dist.data.batch import Domain
from vda_dist.data.boxes import BoxIndex
from vda_dist.data.feature_cache import FeatureCache
from vda_dist.data.loader import Split
from vda_dist.data.plan import hold_out
from vda_dist.data.readers import Reader
from vda_dist.events import Listener
from vda_dist.hashing import digest
from vda_dist.methods.recipe import adapts
from vda_dist.models import motion
from vda_dist.team import Team
from vda_dist.training.job import Job


@dataclass(frozen=True)
class Splits:
    training: dict[Domain, Split]
    validation: Split
    classes: int

    @property
    def largest(self) -> int:
        return max(len(split.rows) for split in self.training.values())


class Readers:
    def __init__(self, job: Job, assembly: Assembly, team: Team, listen: Listener) -> None:
        self._job, self._assembly, self._team, self._listen = job, assembly, team, listen

    def whole(self, role: str, views: int) -> Split:
        """Every video of one of the job's datasets, without labels."""
        job, assembly, team = self._job, self._assembly, self._team
        index, root, moving = job.datasets[role].index(), job.cache / "features", None
        reader: Reader
        reader = clips = assembly.clips(index, job.decoder, team)
        if frozen := assembly.frozen:
            reader = FeatureCache(root, clips, assembly.backbone.frozen_key(frozen.pooled), views, team)
            reader.build(frozen, f"Features of the {role}", self._listen)
        if assembly.motion:
            key = digest("motion", motion.VERSION, assembly.motion.symmetric)
            moving = FeatureCache(root, assembly.motion_clips(index, job.decoder, team), key, 1, team)
            moving.build(assembly.motion, f"Motion of the {role}", self._listen)
        return Split.unlabelled(reader, BoxIndex.open(job.boxes_of(role), index), moving)

    @cached_property
    def splits(self) -> Splits:
        job, config = self._job, self._job.config
        labels = job.source.labels(job.source.classes)
        source = replace(self.whole("source", config.backbone.views), domain="source", labels=labels)
        held = hold_out(labels, job.source.groups(), config.train.validation_share, config.seed)
        training: dict[Domain, Split] = {"source": replace(source, rows=np.flatnonzero(~held))}
        if adapts(config):
            training["target"] = self.whole("target", config.backbone.views)
        return Splits(training, replace(source, rows=np.flatnonzero(held)), len(job.source.classes))
