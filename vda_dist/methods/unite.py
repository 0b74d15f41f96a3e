"""Fine-tuning the backbone on masked target videos against a teacher's labels, after UNITE (Reddy et al., CVPR 2024).

The teacher is the default recipe on the starting backbone, and the student starts as that very model.
docs/fine-tuning.md lists where this departs from UNITE.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch

from vda_dist.config.schema import Config, NonNegative, Share
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, ignore
from vda_dist.data.batch import Batch
from vda_dist.data.loading.split import Split
from vda_dist.methods.base import LABELLED, RULED_OUT, Blueprint, Outcome, Setup, TrainingData
from vda_dist.methods.losses import supervised
from vda_dist.methods.parts.self_training import add_pseudo_labels, part_name, pseudo_label_loss
from vda_dist.methods.parts.target_labels import with_target_labels
from vda_dist.methods.vda.domain_linear import DomainLinear
from vda_dist.methods.vda.network import VdaNetwork
from vda_dist.methods.vda.stages import Vda, VdaStage
from vda_dist.models.masking import Masking

_OF_FINE_TUNING = ("train.lr", "method.mask_ratio", "method.target_weight", "method.confidence", "method.smoothing")


class UniteNetwork(VdaNetwork):
    """`source_classifier` is the teacher's before it was adapted. Neither classifier learns."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.source_classifier = DomainLinear(self.width, blueprint.classes, blueprint.domains)
        self.training_only = (*self.training_only, "source_classifier")
        add_pseudo_labels(self, blueprint)


@dataclass(frozen=True)
class Unite(Vda):
    mask_ratio: Share
    target_weight: NonNegative
    confidence: Share  # That a pseudo-label needs

    def check(self, config: Config, encoder_learns: bool) -> None:
        if not encoder_learns:
            raise UserError(
                f"method={self.name} fine-tunes the backbone, and all of it is frozen. Set backbone.frozen to false "
                "or to an earlier layer, or use method=vda."
            )

    def network(self, blueprint: Blueprint) -> UniteNetwork:
        return UniteNetwork(blueprint)

    def stages_for(self, setup: Setup) -> list[VdaStage]:
        """Without the source's loss a student falls below its teacher, so a run with no source is the teacher alone."""
        teacher = super().stages_for(replace(setup, backbone_learns=False))
        if not setup.has_source:
            return teacher
        student = VdaStage("fine_tune", ("encoder",), self.losses, prepare=self._label, validate=None)
        if setup.has_target_labels:
            student = with_target_labels(student, setup.parts.label_weight)
        summary = VdaStage("summarise", (), None, LABELLED, prepare=partial(self._summarise, setup), validate=None)
        return [*(replace(stage, ignores=(*stage.ignores, *_OF_FINE_TUNING)) for stage in teacher), student, summary]

    def fit(self, setup: Setup, with_held_out: bool, network: VdaNetwork, data: TrainingData) -> None:
        super().fit(setup, with_held_out, network, data)
        network.get_submodule("source_classifier").load_state_dict(network.classifier.state_dict())

    def losses(self, network: VdaNetwork, batch: Batch) -> Outcome:
        source, target = batch.source, batch.target
        logits = network.get_submodule("source_classifier")(network.features(source), source.domain)
        masked = network.features(target, Masking(self.mask_ratio, len(target.rows), target.uniform))
        taught = pseudo_label_loss(network, network.classifier(masked, target.domain), target, smoothing=0.0)
        return supervised(logits, source, self.smoothing) | Outcome({"masked_target": self.target_weight * taught})

    def _label(self, network: VdaNetwork, data: TrainingData) -> None:
        for split in data.targets:
            labels, weights = self._labels_of(split, network, data)
            network.get_submodule(part_name(split.domain)).load_state_dict({"labels": labels, "weights": weights})
            data.listen(Note(f"{int(weights.count_nonzero())} of {len(weights)} target videos have a pseudo-label."))

    def _labels_of(self, split: Split, network: VdaNetwork, data: TrainingData) -> list[torch.Tensor]:
        """The teacher's class for each video, and its confidence as a weight. An idle or foreign video gets none."""
        familiarity, parts = network.target(split, data).familiarity, []
        ruled_out = torch.from_numpy(~network.allowed)
        for videos in data.one_pass(split):
            features = network.features(videos)[videos.valid > 0]
            logits = network.classifier(features, split.domain).cpu().masked_fill(ruled_out, RULED_OUT)
            confidences, labels = logits.softmax(-1).max(-1)
            live = torch.from_numpy(familiarity.ood_score(features.cpu().numpy()) <= 1)
            parts.append((labels, confidences * (live & (confidences >= self.confidence))))
        return [torch.cat(data.context.gather(torch.cat(column))) for column in zip(*parts, strict=True)]

    def _summarise(self, setup: Setup, network: VdaNetwork, data: TrainingData) -> None:
        """Describe the source anew by the tuned features, for the verdict and for `init`. The classifier stays."""
        kept = {name: each.clone() for name, each in network.classifier.state_dict().items()}
        super().fit(setup, True, network, replace(data, listen=ignore))
        network.classifier.load_state_dict(kept)
