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
        return replace(self.still(role, views), motion=self.motion(role))

    def still(self, role: str, views: int) -> Split:
        """The same, without the motion."""
        job, assembly, index = self._job, self._assembly, self._job.datasets[role].index()
        reader: Reader
        reader = clips = assembly.clips(index, job.decoder, self._team)
        if frozen := assembly.frozen:
            key = assembly.backbone.frozen_key(frozen.pooled)
            reader = FeatureCache(job.cache / "features", clips, key, views, self._team)
            reader.build(frozen, f"Features of the {role}", self._listen)
        return Split.unlabelled(reader, BoxIndex.open(job.boxes_of(role), index))

    def motion(self, role: str) -> Reader | None:
        job, assembly = self._job, self._assembly
        if not assembly.motion:
            return None
        clips = assembly.motion_clips(job.datasets[role].index(), job.decoder, self._team)
        key = digest("motion", motion.VERSION, assembly.motion.symmetric)
        reader = FeatureCache(job.cache / "features", clips, key, 1, self._team)
        reader.build(assembly.motion, f"Motion of the {role}", self._listen)
        return reader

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
