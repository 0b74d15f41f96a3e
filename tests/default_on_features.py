"""Runs of the default on features in memory, so that a scenario costs a fraction of a second.

Only the backbone, the run folder and the launcher are left out. The stages, the referee, the verdict and a search's
trials and choice are the product's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from tests.support import configure, configure_search
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import ignore
from vda_dist.data.domains import SOURCE, TARGET
from vda_dist.data.loading.readers import Loaded
from vda_dist.data.loading.split import Split
from vda_dist.evaluation.verdict import verdict_without_labels
from vda_dist.inference.passes import class_probabilities
from vda_dist.methods.base import Blueprint, TrainingData
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.methods.recipe import Recipe
from vda_dist.methods.vda.layout import EMBEDDING, MOTION, Layout
from vda_dist.methods.vda.samples import sample_target
from vda_dist.models.backbone import TextSide
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.preparation import judging_config
from vda_dist.search.ranking import choose
from vda_dist.search.sampling import TrialSampler

SEARCH = configure_search(["source=any", "target=any", "method=vda"])
DEFAULTS = SEARCH.defaults["vda"]
NAMES_AND_TARGET = configure(["classes=[any,other]", "target=any"])
NAMES_ALONE = configure(["classes=[any,other]"])


@dataclass(frozen=True)
class Videos:
    features: np.ndarray  # The layout's blocks. Any further columns are the changes, which the referee reads.
    labels: np.ndarray  # Their classes' names
    paths: np.ndarray

    def where(self, wanted):
        return Videos(self.features[wanted], self.labels[wanted], self.paths[wanted])

    def __add__(self, other):
        return Videos(*(np.concatenate([vars(self)[name], vars(other)[name]]) for name in vars(self)))


@dataclass(frozen=True)
class Task:
    """The classes, the embeddings of their names, and the labelled source, if there is one."""

    layout: Layout
    classes: np.ndarray  # Sorted
    class_vectors: np.ndarray | None
    source: Videos | None = None


class FeatureReader:
    """A `Reader` of features that are already in memory."""

    pass_size = 4096

    def __init__(self, features):
        self._features = torch.tensor(features, dtype=torch.float32)
        self.index = SimpleNamespace(content_ids=np.arange(len(features)))

    def read(self, rows, seeds):
        return Loaded(self._features[rows], views=None, bytes=0)


def split_of(features, domain=TARGET, labels=None):
    return Split(domain, {"features": FeatureReader(features)}, np.arange(len(features)), labels)


class Run:
    """A new network of `config` with its training data. `allowed` has the names in `target_classes`."""

    def __init__(self, config, task, target_features, allowed=None):
        self._task = task
        self._recipe = Recipe.of(config)
        self._target = split_of(target_features)
        splits = [self._target] if self._recipe.adapts else []
        if task.source:
            labels = np.searchsorted(task.classes, task.source.labels)
            splits.append(split_of(task.source.features, SOURCE, labels))
        class_vectors = None if task.class_vectors is None else torch.tensor(task.class_vectors)
        self._data = TrainingData(splits, len(task.classes), DistributedContext(), ignore, class_vectors=class_vectors)

        widths = {block.stream: block.width for block in task.layout.blocks}
        blocks = [Block("rgb", widths["rgb"]), Block(MOTION, widths[MOTION], config.parts.motion)]
        blueprint = Blueprint(
            lambda: VideoEncoder([], blocks),
            width=widths["rgb"],
            clips=1,
            classes=len(task.classes),
            hidden=1,
            dropout=0.0,
            text=TextSide(nn.Identity(), widths[EMBEDDING], encode=None),
        )
        self.network = self._recipe.network(blueprint)
        self.network.features = lambda videos: videos.inputs[:, : task.layout.width]
        self.network.changes = lambda videos: videos.inputs[:, task.layout.width :]
        if allowed:
            self.network.ruled_out = torch.from_numpy(~np.isin(task.classes, allowed))

    def trained(self):
        for stage in self._recipe.stages():
            stage.prepare(self.network, self._data)
        return self

    def referee(self):
        (referee,) = self._recipe.fit_referees(self.network, [self._target], self._data)
        return referee

    def review(self):
        return self._recipe.review(self.network, self._target, self._data)

    def target_sample(self):
        return sample_target(self.network, self._target, self._data)

    def probabilities(self, features):
        return class_probabilities(self.network, split_of(features), self._data.context)

    def top1(self, videos):
        """Return the accuracy on `videos`, in points."""
        predicted = self._task.classes[self.probabilities(videos.features).argmax(1)]
        return 100 * float(np.mean(predicted == videos.labels))


@dataclass(frozen=True)
class Outcome:
    """The accuracy of the model that is shipped, in points, and the verdict."""

    top1: float
    verdict: str | None
    trial: int | None = None


@dataclass(frozen=True)
class Attempt:
    """A task and a target. Only the labels of the `scored` videos are read, and only after a model has been chosen."""

    task: Task
    target: np.ndarray
    scored: Videos
    allowed: tuple[str, ...] | None = None

    def run(self, config=DEFAULTS):
        return Run(config, self.task, self.target, self.allowed).trained()

    @cached_property
    def baseline(self):
        return self.run(SEARCH.baseline).top1(self.scored)

    def train(self):
        run = self.run()
        return Outcome(run.top1(self.scored), verdict_without_labels(run.review().comparison).kind)

    def referee(self):
        return Run(judging_config(SEARCH.baseline), self.task, self.target, self.allowed).referee()

    def tune(self, count=24, failed=()):
        """Search with `count` trials, of which those whose numbers are in `failed` fail."""
        search = replace(SEARCH, settings=replace(SEARCH.settings, trials=count))
        sampler = TrialSampler(search, seed=0)
        referee = self.referee()
        trials = []
        runs = {}
        predictions = {}
        while trial := sampler.next_trial(trials):
            trials.append(trial)
            if trial.number in failed:
                trial.state = "failed"
                continue
            run = self.run(search.config(trial.method, trial.settings))
            runs[trial.number] = run
            predictions[trial.number] = TrialPredictions(run.probabilities(self.target), np.zeros(0, bool))
            trial.state = "finished"
            trial.scores = {"referee": referee.score(predictions[trial.number].classes), "combined": 0.0}
        choice = choose(trials, len(search.fixed_candidates()), predictions, referee, search.settings.rule)
        return Outcome(runs[choice.chosen.number].top1(self.scored), choice.verdict.kind, choice.chosen.number)
