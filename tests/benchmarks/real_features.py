"""The default backbone's features of real videos, for the benchmarks that work on features in memory."""

import numpy as np
import torch

from tests.default_on_features import Task, Videos
from tests.support import configure
from vda_dist.config.schema import Packing
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.loading.split import Split
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.jobs.class_names import class_vectors
from vda_dist.methods.base import TrainingData
from vda_dist.methods.vda.samples import all_features
from vda_dist.models.cut_backbone import shared_backbone
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.streams import Backbones


class Extractor:
    """The default backbone with its published weights."""

    def __init__(self, cache_folder):
        self._cache = Location.parse(cache_folder)
        self._config = configure([])
        self._backbone = shared_backbone(self._config.backbone, self._config.sampling, 0)
        precision = self._backbone.precision_on(torch.device("cpu"), self._config.backbone.precision)
        self._builder = ModelBuilder(self._config, ["a", "b"], Backbones(self._backbone), precision=precision)
        self._context = DistributedContext(threads=1)
        self._network = self._builder.network()
        self.layout = self._network.layout

    def videos(self, folder):
        dataset = DataInput.find("videos", str(folder), Packing(copy=True)).open(self._cache, thread_map, ignore)
        streams = [self._builder.whole_maps(), *self._builder.streams[1:]]  # HCTransformer needs the whole maps.
        readers = StreamOpener("pyav", self._context, self._cache).open(streams, dataset.index())
        features = all_features(self._network, Split.unlabelled(readers), TrainingData([], 2, self._context, ignore))
        return Videos(features, np.array(dataset.column("label")), np.array(dataset.column("path")))

    def task(self, source):
        """Return the task of learning the classes of the `source` videos."""
        classes = np.unique(source.labels)
        vectors = class_vectors(self._config, list(classes), self._backbone, self._cache, ignore)
        return Task(self.layout, classes, vectors, source)
