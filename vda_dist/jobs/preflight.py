"""From settings to a job: every check that needs no cluster first, and then packing and detection."""

import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vda_dist.config.parsing import parse_config
from vda_dist.config.schema import Config, Flow, default_cache
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Note, warning
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import DatasetBoxes
from vda_dist.data.boxes.box_source import BoxSource, share_with_a_person
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.decoding.factory import choose_decoder
from vda_dist.data.domains import kind_of, titles_of
from vda_dist.data.loading.flow.estimation import estimate_flow, flow_key
from vda_dist.inference import stillness
from vda_dist.inference.window_reader import Windowing, WindowReader
from vda_dist.jobs.class_names import check_names, class_vectors
from vda_dist.jobs.copy_choice import copies_videos
from vda_dist.jobs.data_review import review_class_map, review_overlaps, review_sources
from vda_dist.jobs.job_data import classes_of, find_data
from vda_dist.jobs.recordings import in_windows
from vda_dist.jobs.resuming import is_of_version_1
from vda_dist.jobs.shared_storage import check_shared
from vda_dist.jobs.sizing import with_batch_chosen
from vda_dist.jobs.still_classes import still_classes
from vda_dist.launchers.base import Launcher
from vda_dist.methods.base import MaskedMethod
from vda_dist.methods.recipe import Recipe
from vda_dist.models.cut_backbone import shared_backbone
from vda_dist.models.weights import is_file_name
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.start import Start, starting_backbones
from vda_dist.training import schedule
from vda_dist.training.job import Job

_FEWEST_CLIPS_WITH_A_PERSON = 0.05


class Preflight:
    """`configs` are one run's, or those of a search's methods, which share their data and their backbone's weights."""

    def __init__(
        self, configs: Sequence[Config], launcher: Launcher, validation: str | None = None, trials: int = 1
    ) -> None:
        config = configs[0]
        self._launcher, self._cache = launcher, Location.parse(config.cache or default_cache())
        titles_of(config)  # It refuses a source or a target that is named twice.
        self._start = start = Start.of(config)
        for each in configs if start else ():
            assert start
            start.check(each)
        data = find_data(config, validation, start)
        packing = replace(config.pack, copy=copies_videos(configs, data, trials))
        self._config = replace(config, pack=packing)
        self._data = data = {
            role: replace(given, packing=packing) if given.packing == config.pack else given
            for role, given in data.items()
        }
        self._classes = classes_of(config, data, start)
        for each in configs:
            schedule.plan_of(Recipe.of(each).stages(), each.train, videos=1)
        if config.engine.offload and not config.engine.zero:
            raise UserError("engine.offload=true needs ZeRO. Set engine.zero to 1, 2 or 3.")
        self.on_gpus = launcher.uses_gpus(config.cluster)
        codecs = {given.packing.codec for given in data.values()}
        self._decoder = choose_decoder(config.loader.decoder, self.on_gpus, codecs)
        # Building the model here finds a bad name, layer, size or weight file before a cluster starts.
        self._backbones = {
            frozen: launcher.main_first(partial(starting_backbones, each))
            for frozen, each in {each.backbone.frozen: each for each in configs}.items()
        }
        self._backbone = self._backbones[config.backbone.frozen].first
        for each in configs:
            ModelBuilder(each, self._classes, self._backbones[each.backbone.frozen]).network()
        if "flow" in config.streams:
            launcher.main_first(lambda: flow_key(config.flow))
        self._naming = next((each for each in configs if Recipe.of(each).method.reads_names), None)
        if self._naming and (config.source or not start):
            check_names(self._naming, self._classes, self._backbone)
        self._masked = next((each.method for each in configs if isinstance(each.method, MaskedMethod)), None)
        self._box_sources = launcher.main_first(
            lambda: {role: BoxSource.find(data[role], config.masks) for role in data if self._masked}
        )
        self._caches_features = bool(self._masked) or any(config.caches_features for config in configs)
        if self._caches_features:
            self._cache.check_writable("cache")

    def job(self, listen: Listener) -> Job:
        """Pack the videos, and find their flow and their people. The job is that of the first of the configs.

        In the job's config, neither `pack.copy` nor `cluster.batch_scale` is `auto`.
        """
        cache, run, start = self._cache, self._launcher.map, self._start
        self._check_shared_storage()
        review_class_map(self._data, listen)
        as_version_1 = is_of_version_1(self._config.output)
        data = {role: replace(given, as_version_1=as_version_1) for role, given in self._data.items()}
        datasets = {role: given.open(cache, run, listen) for role, given in data.items() if kind_of(role) == "source"}
        seconds, unmoving = self._source_facts(list(datasets.values()), listen)
        still = {}
        for role, given in data.items():
            if kind_of(role) == "target" and self._config.target_window != 0:
                samplings = stillness.samplings_for(unmoving, self._config.background)
                reader = WindowReader(samplings, given.packing, Windowing.of(seconds, self._config.target_window))
                given, still[role] = in_windows(given, reader, cache, run, listen)
            if role not in datasets:
                datasets[role] = given.open(cache, run, listen)
        review_overlaps(datasets, start.saved.extras.taught if start else None, listen)
        self.estimate_flow(datasets.values(), cache, listen)
        boxes = {}
        for role, source in self._box_sources.items():
            boxes[role] = source.prepare(datasets[role], cache, run, self.on_gpus, listen)
            self._check_people_are_seen(role, datasets[role], boxes[role], listen)
        return Job(
            with_batch_chosen(self._config, datasets, self._launcher),
            datasets,
            boxes,
            cache,
            self._decoder,
            {frozen: each.fingerprint for frozen, each in self._backbones.items()},
            self._classes,
            self._launcher.main_first(lambda: self._class_vectors(listen)),
            still,
            unmoving,
            seconds,
            start.fingerprint if start else None,
        )

    def estimate_flow(self, datasets: Iterable[Dataset], cache: Location, listen: Listener) -> None:
        for dataset in datasets if "flow" in self._config.streams else ():
            estimate_flow(dataset, self._config.flow, cache, self._launcher.map, self.on_gpus, listen)

    def _check_shared_storage(self) -> None:
        config = self._config
        inputs = {role: given.content.first_file for role, given in self._data.items()}
        if self._start:
            inputs["init"] = self._start.location
        elif is_file_name(config.backbone.weights):
            inputs["backbone.weights"] = Location.parse(config.backbone.weights)
        outputs = {"output": Location.parse(config.output)}
        if self._caches_features or not all(isinstance(given.content, Dataset) for given in self._data.values()):
            outputs["cache"] = self._cache
        check_shared(self._launcher, inputs, outputs)

    def _source_facts(self, sources: list[Dataset], listen: Listener) -> tuple[float, Sequence[str]]:
        """The usual length of a source video, and the classes in which nothing moves."""
        if not sources:
            return (self._start.saved.seconds, self._start.saved.still_classes) if self._start else (0.0, [])
        review_sources(sources, self._classes, listen)
        if self._start and self._start.saved.classes != self._classes:
            listen(Note(f"The source has other classes than {self._start.location}, so the classifier starts anew."))
        unmoving = sorted({name for source in sources for name in still_classes(source, self._cache)})
        return statistics.median(source.median_seconds() for source in sources), unmoving

    def _class_vectors(self, listen: Listener) -> NDArray[np.float32] | None:
        """A finished model has no text encoder, so new names are read by the backbone's published weights."""
        config, backbone = self._naming, self._backbone
        if not config or not backbone.text or "rgb" not in config.streams:
            return None
        if self._start and not config.source:
            return self._start.saved.extras.class_vectors
        if self._start:
            if (vectors := self._start.class_vectors(config, self._classes)) is not None:
                return vectors
            backbone = shared_backbone(config.backbone, config.sampling, config.seed)
        return class_vectors(config, self._classes, backbone, self._cache, listen)

    def _check_people_are_seen(self, role: str, dataset: Dataset, boxes: DatasetBoxes, listen: Listener) -> None:
        method, config, label = self._masked, self._config, self._config.masks.label
        assert method
        share = share_with_a_person(dataset, boxes, config.sampling, self._backbone.map_size, method.mask_threshold)
        if kind_of(role) in ("source", "target") and share < _FEWEST_CLIPS_WITH_A_PERSON:
            raise UserError(
                f"{role}: only {share:.1%} of its clips show a {label} that fills method.mask_threshold="
                f"{method.mask_threshold} of a cell, and method={method.name} learns from those cells. For small or "
                "dim people, lower that or raise masks.size; or choose another masks.detector, or give masks.boxes."
            )
        listen(Note(f"{share:.0%} of the {role}'s clips show a {label}."))


def review_idle_keys(config: Config, searched: Collection[str], listen: Listener) -> None:
    """Warn of flow's keys in a run without flow, and of the optimiser's in one that takes no gradient step."""
    for key in ("fusion", "estimator", "weights") if "flow" not in config.streams else ():
        if getattr(config.flow, key) != getattr(Flow(), key):
            listen(warning(f"flow.{key} is ignored, as this run has no flow. Add streams=[rgb,flow]."))
    if Recipe.of(config).draws_views:
        return
    name, train = config.method.name, config.train
    given = {"train.lr": train.lr != parse_config({"method": name}).train.lr, "train.steps": train.steps}
    keys = [key for key, differs in given.items() if differs]
    if keys := keys + [key for key in searched if key.startswith(("train.", "model.")) and key != "train.balance"]:
        listen(
            warning(f"method={name} is solved in closed form, and ignores {', '.join(keys)}. method=linear does not.")
        )
