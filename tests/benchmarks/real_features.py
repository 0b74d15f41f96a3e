"""The default backbone's features of real videos, for the benchmarks that work on features in memory.

`VDA_TEST_DATA` names the folder of the real data sets. The made ones, and all features, are kept in the cache.
"""

import os
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from tests.benchmarks.made_sets import made
from tests.default_on_features import Task, Videos
from tests.support import configure
from vda_dist.config.schema import Packing, default_cache
from vda_dist.core.distributed import CPU, DistributedContext
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import BoxIndex
from vda_dist.data.boxes.detection import detect
from vda_dist.data.inputs import DataInput
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.jobs.class_names import class_vectors
from vda_dist.methods.vda.changes import clip_changes
from vda_dist.methods.vda.network import video_features
from vda_dist.models.cut_backbone import shared_backbone
from vda_dist.models.motion import over_time
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.streams import Backbones

FOLDERS = {
    **{f"{light}_{part}": f"hmdb10/{light}/{part}" for light in ("day", "night") for part in ("train", "test")},
    **{name: f"ut_interaction/{name}" for name in ("set1", "set2")},
    **{name: f"fights/{name}" for name in ("hockey", "cctv")},
}


class Footage:
    """The central views of a data set's videos, as the frozen streams give them."""

    def __init__(self, dataset, readers):
        self.dataset = dataset
        self.labels = np.array(dataset.column("label"))
        self.paths = np.array(dataset.column("path"))
        self.content_ids = dataset.index().content_ids
        self._readers = readers
        self._streams = {}

    def rows(self, paths):
        rows = {path: row for row, path in enumerate(self.paths)}
        return np.array([rows[path] for path in paths], np.int64)

    def stream(self, kind):
        """Return the backbone's whole "maps", their means, which are called "frames", or the "motion"."""
        if kind not in self._streams:
            reader = self._readers["motion" if kind == "motion" else "rgb"]
            finish = {"maps": torch.Tensor.half, "frames": lambda maps: maps.mean((-2, -1), keepdim=True)}
            batches = torch.arange(len(self.paths)).split(16)
            values = [finish.get(kind, torch.clone)(reader.read(rows.numpy(), None).inputs) for rows in batches]
            self._streams[kind] = torch.cat(values).numpy()
        return self._streams[kind]

    def boxes(self, config):
        """Return the boxes in each video's central view, as `config.masks` finds them."""
        found = detect(self.dataset, config.masks, Location.parse(default_cache()), thread_map, False, ignore)
        return BoxIndex(found, self.dataset.index()).seen(np.arange(len(self.paths)), self.views)

    @cached_property
    def views(self):
        return self._readers["rgb"]._clips.views(np.arange(len(self.paths)), None)


class Extractor:
    """The default backbone with its published weights."""

    def __init__(self):
        self._cache = Location.parse(default_cache())
        self._config = configure([])
        self.backbone = shared_backbone(self._config.backbone, self._config.sampling, 0)
        precision = self.backbone.precision_on(CPU, self._config.backbone.precision)
        self._builder = ModelBuilder(self._config, ["a", "b"], Backbones(self.backbone), precision=precision)
        self.layout = self._builder.network().layout
        self.footage = cache(self._footage)
        self.class_vectors = cache(self._class_vectors)

    def _footage(self, name):
        data = Path(os.environ["VDA_TEST_DATA"])
        folder = data / FOLDERS[name] if name in FOLDERS else made(name, data, Path(default_cache()) / "benchmarks")
        dataset = DataInput.find("videos", str(folder), Packing(copy=True)).open(self._cache, thread_map, ignore)
        streams = [self._builder.whole_maps(), *self._builder.streams[1:]]  # HCTransformer needs the whole maps.
        opener = StreamOpener("pyav", DistributedContext(threads=1), self._cache)
        return Footage(dataset, opener.open(streams, dataset.index()))

    def _class_vectors(self, classes):
        return class_vectors(self._config, list(classes), self.backbone, self._cache, ignore)

    def videos(self, name):
        """Return the features that the default method and the referee have of a data set."""
        footage = self.footage(name)
        frames, motion = (torch.from_numpy(footage.stream(kind)) for kind in ("frames", "motion"))
        features = video_features([frames], [over_time(motion)], self.backbone.text.head)
        features = torch.cat([features, clip_changes(frames)], 1)
        return Videos(features.double().numpy(), footage.labels, footage.paths)

    def task(self, source):
        """Return the task of learning the classes of the `source` videos."""
        classes = np.unique(source.labels)
        return Task(self.layout, classes, self.class_vectors(tuple(classes)), source)


@cache
def extractor():
    return Extractor()
