"""The default's keys and stages. With a frozen backbone every stage is solved in closed form, and none needs a seed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from vda_dist.config.schema import NonNegative, Parts, Share
from vda_dist.core.events import Note
from vda_dist.data.batch import Batch, LabelledVideos, Purpose
from vda_dist.data.loading.split import Split
from vda_dist.evaluation.comparison import Review
from vda_dist.methods.base import (
    LABELLED,
    Blueprint,
    ClosedForm,
    Method,
    Outcome,
    Setup,
    Stage,
    TrainingData,
    accuracy,
)
from vda_dist.methods.losses import supervised
from vda_dist.methods.vda.adaptation import Adaptation, EventAdaptation
from vda_dist.methods.vda.linear_map import Array
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.referee import referee_for, review_target, review_without_source
from vda_dist.methods.vda.samples import label_correction, sample_features, sample_target
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.source_fit import fit_source
from vda_dist.methods.vda.source_sums import sum_sources
from vda_dist.methods.vda.zero_shot import fit_from_names

VdaStage = Stage[VdaNetwork]
# Overlapping windows of a few scenes let a regression learn those scenes, so one of events is damped much more.
_EVENTS_PENALTY_FACTOR = 30
_ADAPTATION_KEYS = (
    "target_shares",
    "parts.standardise",
    "parts.self_training",
    "parts.keep",
    "parts.confidence",
    "parts.label_weight",
    "method.self_training_weight",
)


@dataclass(frozen=True)
class Vda(Method):
    """The default method: a ridge regression on the source, whose shift on the target is removed."""

    penalty: Annotated[float, Field(ge=1e-3)]  # Of the source's ridge regression, for features of length 1
    names: NonNegative  # Multiplies the weight that the class names earn on the source.
    self_training_weight: NonNegative  # Of the regression on the target's own predictions
    smoothing: Share  # Of the source's labels, while a backbone learns

    def network(self, blueprint: Blueprint) -> VdaNetwork:
        return VdaNetwork(blueprint)

    def closed_form(self, setup: Setup) -> ClosedForm[VdaNetwork]:
        return ClosedForm(
            fit_source=partial(self.fit_baseline, setup, with_held_out=True),
            review=partial(self._review, setup),
            referee=partial(referee_for, setup.parts.label_weight),
            aspects=lambda network: network.layout.aspects,
            source_statistics=lambda network: network.source.statistics(),
        )

    def stages(self) -> list[VdaStage]:
        return self.stages_for(Setup())

    def stages_for(self, setup: Setup) -> list[VdaStage]:
        parts = setup.parts
        adapts = setup.has_target and (parts.standardise == "domain" or parts.self_training > 0)
        uses: tuple[Purpose, ...] = ("unlabelled",) if adapts else ()
        adapt = VdaStage("adapt", (), None, uses, prepare=partial(self.adapt, setup), validate=None)
        if setup.has_source:
            stages = self._source_stages(setup)
            if adapts:
                stages.append(adapt)
        else:
            name = "adapt" if setup.has_init else "names"
            prepare = partial(self._fit_without_source, setup if adapts else None)
            stages = [replace(adapt, name=name, prepare=prepare)]
        if setup.has_target_labels:
            correct = partial(self._correct_with_target_labels, setup)
            stages.append(replace(adapt, name="target_labels", prepare=correct, takes_target_labels=True))
        return stages

    def _source_stages(self, setup: Setup) -> list[VdaStage]:
        # The held-out videos are scored by a fit that has not seen them. The fit that is shipped then takes them too.
        fit_without_held_out = partial(self.fit_baseline, setup, with_held_out=False)
        fit_with_held_out = partial(self.fit_baseline, setup, with_held_out=True)
        hold_out = VdaStage("hold_out", (), None, LABELLED, prepare=fit_without_held_out, predicts=False)
        stages = [hold_out, replace(hold_out, name="source", prepare=fit_with_held_out, validate=None)]
        if setup.backbone_learns:  # The probe needs standardised features, and the later fits standardise them anew.
            standardise = replace(hold_out, name="standardise", validate=None)
            fine_tune = VdaStage(
                "fine_tune", ("encoder", "probe"), self._probe_loss, LABELLED, validate=_probe_accuracy, predicts=False
            )
            stages = [standardise, fine_tune, *stages]
        return [replace(stage, ignores=_ADAPTATION_KEYS) for stage in stages]

    def self_training(self, parts: Parts) -> SelfTraining:
        """Return the settings of self-training under these `parts`."""
        return SelfTraining(self.self_training_weight, parts.self_training, parts.keep, parts.confidence)

    def _probe_loss(self, network: VdaNetwork, batch: Batch) -> Outcome:
        return supervised(network.probe_logits(batch.source), batch.source, self.smoothing)

    def fit_baseline(self, setup: Setup, network: VdaNetwork, data: TrainingData, with_held_out: bool) -> None:
        """Make the network the baseline, and store in it what adapting needs to know of the source."""
        splits = data.whole_sources if with_held_out else data.sources
        memory = None if setup.backbone_learns else data.memory  # A backbone that learns gives other features.
        sums, offsets = sum_sources(network, splits, data, memory)
        class_vectors = _class_vectors(network, data)
        penalty = self.penalty * (1 if data.background is None else _EVENTS_PENALTY_FACTOR)
        source = data.context.on_main(
            lambda: fit_source(sums, network.layout, class_vectors, penalty, self.names, setup.balance)
        )
        source = replace(source, background=data.background)
        network.source.store(source)
        baseline = source.baseline()
        network.classifier.set_map(baseline)
        for split, offset in zip(splits, data.context.broadcast(offsets), strict=True):
            network.classifier.set_map(baseline.plus(-offset @ baseline.weight), split.domain)
        if with_held_out and class_vectors is not None:
            data.listen(Note(f"The source gives the classes' names a weight of {source.names_weight:.2f}."))

    def adapt(self, setup: Setup, network: VdaNetwork, data: TrainingData) -> None:
        """Give each target its adapted classifier. The network must have been fitted to the source."""
        for split in data.targets:
            adaptation = self._adaptation(setup, network, split, data)
            solve = adaptation.model if setup.parts.standardise == "domain" else adaptation.self_trained_baseline
            network.classifier.set_map(data.context.on_main(solve), split.domain)

    def _adaptation(self, setup: Setup, network: VdaNetwork, split: Split, data: TrainingData) -> Adaptation:
        target = sample_target(network, split, data)
        is_of_rare_events = target.source.event_scorer and setup.target_shares == "auto"
        kind = EventAdaptation if is_of_rare_events else Adaptation
        return kind(target, self.self_training(setup.parts), setup.target_shares)

    def _fit_without_source(self, setup: Setup | None, network: VdaNetwork, data: TrainingData) -> None:
        """Start from what a finished model has kept of its source, or else from the names. With `setup`, adapt."""
        if data.memory:
            network.source.load_state_dict(data.memory.statistics)
            network.classifier.set_map(network.source.load().baseline())
            if setup:
                self.adapt(setup, network, data)
            return
        class_vectors = _class_vectors(network, data)
        assert class_vectors is not None
        self_training = self.self_training(setup.parts if setup else Parts())
        fit = partial(
            fit_from_names,
            class_vectors,
            network.layout,
            allowed=network.allowed,
            self_training=self_training,
            background=data.background,
        )
        network.classifier.set_map(fit(np.zeros((0, network.layout.width))))
        for split in data.targets:
            features = sample_features(network, split, data)
            network.classifier.set_map(data.context.on_main(partial(fit, features)), split.domain)

    def _correct_with_target_labels(self, setup: Setup, network: VdaNetwork, data: TrainingData) -> None:
        """Correct each target's classifier with its labelled videos, which also say how that target differs."""
        splits = {split.domain: split for split in data.targets}
        for domain in dict.fromkeys(split.domain for split in data.target_labels):
            unlabelled = np.zeros((0, network.layout.width))
            alternatives = []
            if domain in splits and network.source.is_known:
                adaptation = self._adaptation(setup, network, splits[domain], data)
                unlabelled = adaptation.target.inlier_features
                if setup.parts.standardise == "domain":
                    alternatives = data.context.on_main(adaptation.alternatives)
            elif domain in splits:
                unlabelled = sample_features(network, splits[domain], data)
            correct = label_correction(network, domain, unlabelled, data, setup.parts.label_weight, alternatives)
            model = network.classifier.get_map(domain)
            network.classifier.set_map(data.context.on_main(partial(correct, model)), domain)

    def _review(self, setup: Setup, network: VdaNetwork, split: Split, data: TrainingData) -> Review:
        """Return the referee's review, with the doubt about the class shares of a target that has no labels."""
        if not network.source.is_known:
            return review_without_source(network, split, data)
        adaptation = self._adaptation(setup, network, split, data)
        review = review_target(setup.parts.label_weight, network, split, adaptation.target, data)
        has_labels = any(labelled.domain == split.domain for labelled in data.target_labels)
        if has_labels or setup.parts.standardise != "domain":
            return review
        return replace(review, videos_in_doubt=data.context.on_main(adaptation.videos_in_doubt))


def _class_vectors(network: VdaNetwork, data: TrainingData) -> Array | None:
    """Return the class names' embeddings, or None. A network of flow alone has no embedding to compare them with."""
    if data.class_vectors is None or not network.text_head:
        return None
    return data.class_vectors.double().numpy()


def _probe_accuracy(network: VdaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    return {"accuracy": accuracy(network.probe_logits(videos), videos)}
