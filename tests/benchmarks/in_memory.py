"""Runs of any method on the default backbone's features in memory, so that a run costs little more than its steps.

The network, its stages, the batches, the optimiser and its schedule are the product's. DeepSpeed, checkpoints and the
run folder are left out, so the weights differ from those of `vda train` by rounding, which adversarial steps amplify.
"""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch

from tests.benchmarks.real_features import extractor
from tests.support import configure
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import ignore
from vda_dist.core.seeds import derive
from vda_dist.data.domains import SOURCE, TARGET
from vda_dist.data.loading.loader import BatchLoader
from vda_dist.data.loading.plan import hold_out
from vda_dist.data.loading.readers import Loaded
from vda_dist.data.loading.split import Split
from vda_dist.inference.passes import class_probabilities
from vda_dist.methods.base import TrainingData
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.streams import Backbones
from vda_dist.training import schedule
from vda_dist.training.engine_settings import EngineSettings, build_optimizer
from vda_dist.training.learner import set_learners, total_loss
from vda_dist.video.views import LazyViews, Views


class _MemoryReader:
    """A `Reader` of one stream. `parts` are pairs of a `Footage` and some of its rows."""

    pass_size = 64
    is_remote = False

    def __init__(self, parts, order, stream, sampling):
        def joined(values_of):
            return np.concatenate([values_of(footage)[rows] for footage, rows in parts])[order]

        self.sampling = sampling
        self.index = SimpleNamespace(content_ids=joined(lambda footage: footage.content_ids))
        self._values = torch.from_numpy(joined(lambda footage: footage.stream(stream)))
        self._views = [
            joined(lambda footage, name=name: getattr(footage.views, name)) for name in Views.__annotations__
        ]

    def read(self, rows, seeds):
        views = LazyViews(lambda: Views(*(values[rows] for values in self._views)))
        return Loaded(self._values[rows].float(), views, bytes=0)


class MemoryRun:
    """A run of `settings`, a `Config` or a list of arguments, from `source` to `target`.

    A set of videos is a data set's name, or a list of parts, each of which is such a name and some of its paths.
    """

    def __init__(self, settings, source, target):
        self.config = configure([*settings, "source=any", "target=any"]) if isinstance(settings, list) else settings
        self.measures = {}  # The latest value of each measure on the held-out source videos
        self.last_outcomes = {}  # By stage
        self._context = DistributedContext(threads=1)
        self.classes = np.unique(_column(source, "labels"))
        targets = {TARGET: len(_column(target, "labels"))}
        self.builder = ModelBuilder(self.config, list(self.classes), Backbones(extractor().backbone), targets)

        whole = self.split(source, SOURCE)
        groups = np.unique(whole.readers["rgb"].index.content_ids, return_inverse=True)[1]
        is_held = hold_out(whole.labels, groups, self.config.train.validation_share, self.config.seed)
        splits = [Split(SOURCE, whole.readers, np.flatnonzero(~is_held), whole.labels, whole.boxes)]
        held_out = [Split(SOURCE, whole.readers, np.flatnonzero(is_held), whole.labels, whole.boxes)]
        if self.builder.recipe.adapts:
            splits.append(self.split(target))
        vectors = torch.tensor(extractor().class_vectors(tuple(self.classes)))
        self.data = TrainingData(splits, len(self.classes), self._context, ignore, held_out, vectors)
        self.plan = schedule.plan_of(
            self.builder.recipe.stages(), self.config.train, max(len(splits[0].rows), targets[TARGET])
        )
        self.network = self.builder.network()

    def split(self, videos, domain=TARGET):
        """Return the videos in the product's order, which is that of their content. Only a source gets its labels."""
        parts = _parts(videos)
        order = _order(videos)
        needs_masks = self.builder.recipe.needs_masks
        kinds = {"rgb": "maps" if needs_masks else "frames", "motion": "motion"}
        readers = {
            stream.name: _MemoryReader(parts, order, kinds[stream.name], stream.sampling)
            for stream in self.builder.streams
        }
        labels = None if domain.is_target else np.searchsorted(self.classes, _column(videos, "labels")[order])
        boxes = None
        if needs_masks:
            seen = np.concatenate([footage.boxes(self.config)[rows] for footage, rows in parts])[order]
            boxes = SimpleNamespace(seen=lambda rows, views: seen[rows])
        return Split(domain, readers, np.arange(len(order)), labels, boxes)

    def stages(self):
        """Run the stages, and yield each when it has ended."""
        for stage, steps in self.plan:
            if stage.prepare:
                with torch.no_grad():
                    stage.prepare(self.network, self.data)
            if stage.losses:
                self._learn(stage, steps)
                self.network = self.builder.network(self.network.state_dict())
            self._validate(stage)
            yield stage

    def trained(self):
        for _ in self.stages():
            pass
        return self

    def probabilities(self, videos):
        """Return the class probabilities of target `videos`, in the order in which they are given."""
        return class_probabilities(self.network, self.split(videos), self._context)[np.argsort(_order(videos))]

    def top1(self, videos):
        """Return the accuracy on target `videos`, in points."""
        predicted = self.classes[self.probabilities(videos).argmax(1)]
        return 100 * float(np.mean(predicted == _column(videos, "labels")))

    def _learn(self, stage, steps):
        config = self.config
        train = config.train
        set_learners(self.network, stage)
        optimizer = build_optimizer(self.network, EngineSettings.of(config))
        rates = [group["lr"] for group in optimizer.param_groups]
        splits = [split for split in self.data.splits if split.purpose in stage.uses]
        loader = BatchLoader(splits, train, config.loader, config.seed, self._context, stage.second_view)
        scheduled = stage.schedule_steps(steps)
        for step, loaded in zip(steps, loader.batches(steps, scheduled), strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * stage.lr_scale * schedule.rate_factor(train, step, scheduled)
            torch.default_generator.manual_seed(int(derive(config.seed, "dropout", step + 1, 0)[0]))
            outcome = stage.losses(self.network, loaded.batch)
            optimizer.zero_grad()
            total_loss(outcome).backward()
            if train.max_grad_norm:
                torch.nn.utils.clip_grad_norm_(self.network.parameters(), train.max_grad_norm)
            optimizer.step()
            if stage.after_step:
                with torch.no_grad():
                    stage.after_step(self.network)
        self.last_outcomes[stage.name] = outcome

    @torch.no_grad()
    def _validate(self, stage):
        (held_out,) = self.data.held_out
        if not stage.validate or not len(held_out.rows):
            return
        totals = defaultdict(float)
        for videos in held_out.one_pass(self._context):
            for name, value in stage.validate(self.network, videos).items():
                totals[name] += value.item()
        self.measures |= totals


def _parts(videos):
    if isinstance(videos, str):
        return [(extractor().footage(videos), slice(None))]
    return [(extractor().footage(name), extractor().footage(name).rows(paths)) for name, paths in videos]


def _column(videos, name):
    return np.concatenate([getattr(footage, name)[rows] for footage, rows in _parts(videos)])


def _order(videos):
    return np.argsort(_column(videos, "content_ids"), kind="stable")
