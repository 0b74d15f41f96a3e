"""Opening a job's datasets on a rank: decoded at every step, or through the feature cache."""

from dataclasses import dataclass, replace

import numpy as np

from vda_dist.assembly import Assembly
from vda_dist.data.batch import Domain
from vda_dist.data.boxes import BoxIndex
from vda_dist.data.dataset import Dataset
from vda_dist.data.feature_cache import FeatureCache
from vda_dist.data.loader import Split
from vda_dist.data.plan import hold_out
from vda_dist.data.readers import ClipReader, Reader
from vda_dist.events import Listener
from vda_dist.team import Team
from vda_dist.training.job import Job


@dataclass(frozen=True)
class Splits:
    training: dict[Domain, Split]
    validation: Split

    @property
    def largest(self) -> int:
        return max(len(split.rows) for split in self.training.values())


class Readers:
    def __init__(self, job: Job, assembly: Assembly, team: Team, listen: Listener) -> None:
        self._job, self._assembly, self._team, self._listen = job, assembly, team, listen
        self._decoder = assembly.decoder(job.decoder, team)

    def whole(self, dataset: Dataset, role: str, views: int) -> Split:
        """Every video of the source, the target or the test set, without labels."""
        reader: Reader
        reader = clips = ClipReader(dataset.index(), self._job.config.sampling, self._decoder)
        if frozen := self._assembly.frozen:
            reader = FeatureCache(self._job.cache / "features", clips, self._assembly.frozen_key, views, self._team)
            reader.build(frozen.to(self._team.device), f"Features of the {role}", self._listen)
            frozen.cpu()
        return Split.unlabelled(reader, BoxIndex.open(self._job.boxes.get(role), reader.index))

    def splits(self) -> Splits:
        job, config = self._job, self._job.config
        labels = job.source.labels(job.source.classes)
        source = replace(self.whole(job.source, "source", config.backbone.views), domain="source", labels=labels)
        held = hold_out(labels, job.source.groups(), config.train.validation_share, config.seed)
        training: dict[Domain, Split] = {"source": replace(source, rows=np.flatnonzero(~held))}
        if job.target and config.method.needs_target:
            training["target"] = self.whole(job.target, "target", config.backbone.views)
        return Splits(training, replace(source, rows=np.flatnonzero(held)))
