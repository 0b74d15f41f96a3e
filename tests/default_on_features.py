"""The default's `train` and `tune` on features in memory, through the product's own functions.

A scenario then costs a fraction of a second. The one difference from the commands is that the trials of a search are
drawn at random from its space, and not by Optuna.
"""

import random
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.special import softmax

from tests.support import configure, configure_search
from vda_dist.config.schema import Packing
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.loading.split import Split
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.evaluation.verdict import verdict_without_labels
from vda_dist.jobs.class_names import class_vectors
from vda_dist.methods.base import TrainingData
from vda_dist.methods.recipe import Recipe
from vda_dist.methods.vda.adaptation import Target
from vda_dist.methods.vda.linear_map import MOTION
from vda_dist.methods.vda.referee import Referee
from vda_dist.methods.vda.source import SourceSums, fit_source
from vda_dist.models.cut_backbone import shared_backbone
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.streams import Backbones
from vda_dist.search.folder import Trial
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.ranking import choose

SEARCH = configure_search(["source=any", "target=any"])
DEFAULTS = SEARCH.defaults["vda"]


@dataclass(frozen=True)
class Videos:
    features: np.ndarray
    labels: np.ndarray  # Their classes' names
    paths: np.ndarray

    def where(self, wanted):
        return Videos(self.features[wanted], self.labels[wanted], self.paths[wanted])

    def __add__(self, other):
        return Videos(*(np.concatenate([vars(self)[name], vars(other)[name]]) for name in vars(self)))


class Extractor:
    """The default backbone with its published weights."""

    def __init__(self, cache_folder, threads=1):
        self._cache, self._config = Location.parse(cache_folder), configure([])
        self._backbone = shared_backbone(self._config.backbone, self._config.sampling, 0)
        self._builder = ModelBuilder(self._config, ["a", "b"], Backbones(self._backbone))
        self._context, self._network = DistributedContext(threads=threads), self._builder.network()
        self.layout = self._network.layout

    def videos(self, folder):
        dataset = DataInput.find("videos", str(folder), Packing()).open(self._cache, thread_map, ignore)
        readers = StreamOpener("pyav", self._context, self._cache).open(self._builder.streams, dataset.index())
        features = self._network.sample(Split.unlabelled(readers), TrainingData([], 2, self._context, ignore))
        return Videos(features, np.array(dataset.column("label")), np.array(dataset.column("path")))

    def names(self, classes):
        vectors = class_vectors(self._config, list(classes), self._backbone, self._cache, ignore)
        return None if vectors is None else vectors.astype(np.float64)


def sums_of(features, labels):
    counts = np.bincount(labels).astype(np.float64)
    sums = np.eye(len(counts))[labels].T @ features
    return SourceSums(counts, sums, features.T @ (features / counts[labels, None]), features, labels)


class Source:
    """Labelled videos, and each fit of them that a trial has asked for."""

    def __init__(self, videos, layout, names=lambda classes: None):
        self.classes, labels = np.unique(videos.labels, return_inverse=True)
        self.layout, sums, vectors = layout, sums_of(videos.features, labels), names(self.classes)
        self._exemplars = videos.features
        self._fit = cache(lambda motion, *keys: fit_source(sums, layout.weighted(MOTION, motion**2), vectors, *keys))

    def target(self, config, features, allowed=None):
        fitted = self._fit(config.parts.motion, config.method.penalty, config.method.names)
        mask = np.isin(self.classes, self.classes if allowed is None else allowed)
        return Target(fitted, self.layout.weighted(MOTION, config.parts.motion**2), features, mask, self._exemplars)


@dataclass(frozen=True)
class Outcome:
    """The accuracy of the model that is shipped, in points, and the verdict."""

    top1: float
    verdict: str | None
    trial: int | None = None


@dataclass(frozen=True)
class Attempt:
    """Only the `scored` videos' labels are read, and only after a model has been chosen."""

    source: Source
    target: np.ndarray
    scored: Videos
    allowed: tuple[str, ...] | None = None

    @property
    def baseline(self):
        return self._top1(self._model(SEARCH.baseline))

    def train(self):
        adapted, plain = self._model(DEFAULTS), self._model(SEARCH.baseline)
        comparison = self._referee.compare(*(model(self.target).argmax(1) for model in (adapted, plain)))
        return Outcome(self._top1(adapted), verdict_without_labels(comparison).kind)

    def tune(self, count=24, failed=()):
        fixed, space = SEARCH.fixed_candidates(), SEARCH.spaces["vda"]
        every = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
        others = [("vda", settings) for settings in every if SEARCH.config("vda", settings) != DEFAULTS]
        trials, models, predictions = [], {}, {}
        for number, (method, settings) in enumerate(fixed + random.Random(0).sample(others, count - len(fixed))):
            config, state = SEARCH.config(method, settings), "failed" if number in failed else "finished"
            trials.append(Trial(number, method, settings, Recipe.of(config).adapts, state, scores={"combined": 0}))
            if number not in failed:
                models[number] = self._model(config)
                predictions[number] = TrialPredictions(softmax(models[number](self.target), 1), np.zeros(0, bool))
        choice = choose(trials, len(fixed), predictions, self._referee, "referee")
        return Outcome(self._top1(models[choice.chosen.number]), choice.verdict.kind, choice.chosen.number)

    @cached_property
    def _referee(self):
        return Referee.of(self.source.target(DEFAULTS, self.target, self.allowed))

    def _model(self, config):
        target = self.source.target(config, self.target, self.allowed)
        adapts = Recipe.of(config).adapts
        model = target.adapted(config.method.training(config.parts)) if adapts else target.source.baseline()
        return model.only(target.allowed)

    def _top1(self, model):
        return 100 * float(np.mean(self.source.classes[model(self.scored.features).argmax(1)] == self.scored.labels))
