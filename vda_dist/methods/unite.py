"""Fine-tuning the backbone on masked target videos against a teacher's labels, after UNITE (Reddy et al., CVPR 2024).

The teacher is the default method on the starting backbone, and the student starts as that very model.
docs/methods.md lists where this departs from UNITE.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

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
from vda_dist.methods.vda.samples import sample_target
from vda_dist.methods.vda.stages import Vda, VdaStage
from vda_dist.models.masking import Masking

_FINE_TUNING_KEYS = ("train.lr", "method.mask_ratio", "method.target_weight", "method.confidence", "method.smoothing")


class UniteNetwork(VdaNetwork):
    """The default's network, with pseudo-labels and a copy of the teacher's classifier from before it was adapted.

    That copy, `source_classifier`, gives the source's loss. Neither classifier learns.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.source_classifier = DomainLinear(self.layout.width, blueprint.classes, blueprint.domains)
        self.training_only = (*self.training_only, "source_classifier")
        add_pseudo_labels(self, blueprint)


@dataclass(frozen=True)
class Unite(Vda):
    """The default method, followed by fine-tuning the backbone with that model as the teacher."""

    mask_ratio: Share  # The share of a target video's patches that the student does not see
    target_weight: NonNegative  # Of the loss on masked target videos, against 1 for the source's
    confidence: Share  # The least confidence of the teacher that gives a pseudo-label

    def check(self, config: Config, encoder_learns: bool) -> None:
        if not encoder_learns:
            raise UserError(
                f"method={self.name} fine-tunes the backbone, and all of it is frozen. Set backbone.frozen to false "
                "or to an earlier layer, or use method=vda."
            )

    def network(self, blueprint: Blueprint) -> UniteNetwork:
        return UniteNetwork(blueprint)

    def stages_for(self, setup: Setup) -> list[VdaStage]:
        """Return the teacher's stages, the student's, and a last one that describes the source by the tuned features.

        Without the source's loss a student falls below its teacher, so a run with no source is the teacher alone.
        """
        teacher = super().stages_for(replace(setup, backbone_learns=False))
        if not setup.has_source:
            return teacher
        teacher = [replace(stage, ignores=(*stage.ignores, *_FINE_TUNING_KEYS)) for stage in teacher]
        student = VdaStage("fine_tune", ("encoder",), self.losses, prepare=self._store_pseudo_labels, validate=None)
        if setup.has_target_labels:
            student = with_target_labels(student, setup.parts.label_weight)
        refit = partial(self._refit_source_statistics, setup)
        return [*teacher, student, VdaStage("summarise", (), None, LABELLED, prepare=refit, validate=None)]

    def fit_baseline(self, setup: Setup, network: VdaNetwork, data: TrainingData, with_held_out: bool) -> None:
        super().fit_baseline(setup, network, data, with_held_out)
        network.get_submodule("source_classifier").load_state_dict(network.classifier.state_dict())

    def losses(self, network: VdaNetwork, batch: Batch) -> Outcome:
        """Return the source's classification loss, and the loss of masked target videos on their pseudo-labels."""
        source = batch.source
        source_logits = network.get_submodule("source_classifier")(network.features(source), source.domain)

        target = batch.target
        masking = Masking(self.mask_ratio, len(target.rows), target.uniform)
        target_logits = network.classifier(network.features(target, masking), target.domain)
        target_loss = self.target_weight * pseudo_label_loss(network, target_logits, target, smoothing=0.0)
        return supervised(source_logits, source, self.smoothing) | Outcome({"masked_target": target_loss})

    def _store_pseudo_labels(self, network: VdaNetwork, data: TrainingData) -> None:
        for split in data.targets:
            labels, weights = self._pseudo_labels(split, network, data)
            network.get_submodule(part_name(split.domain)).load_state_dict({"labels": labels, "weights": weights})
            data.listen(Note(f"{int(weights.count_nonzero())} of {len(weights)} target videos have a pseudo-label."))

    def _pseudo_labels(self, split: Split, network: VdaNetwork, data: TrainingData) -> tuple[Tensor, Tensor]:
        """Return the teacher's class for each video, and its confidence as a weight. Idle and foreign ones weigh 0."""
        ood_detector = sample_target(network, split, data).ood_detector
        ruled_out = torch.from_numpy(~network.allowed)
        label_batches = []
        weight_batches = []
        for videos in data.one_pass(split):
            features = network.features(videos)[videos.valid > 0]
            logits = network.classifier(features, split.domain).cpu().masked_fill(ruled_out, RULED_OUT)
            confidences, labels = logits.softmax(-1).max(-1)
            is_inlier = torch.from_numpy(ood_detector.inliers(features.cpu().numpy()))
            label_batches.append(labels)
            weight_batches.append(confidences * (is_inlier & (confidences >= self.confidence)))
        all_labels = torch.cat(data.context.gather(torch.cat(label_batches)))
        all_weights = torch.cat(data.context.gather(torch.cat(weight_batches)))
        return all_labels, all_weights

    def _refit_source_statistics(self, setup: Setup, network: VdaNetwork, data: TrainingData) -> None:
        """Describe the source anew by the tuned features, for the verdict and for `init`. The classifier stays."""
        classifier = {name: tensor.clone() for name, tensor in network.classifier.state_dict().items()}
        super().fit_baseline(setup, network, replace(data, listen=ignore), with_held_out=True)
        network.classifier.load_state_dict(classifier)
