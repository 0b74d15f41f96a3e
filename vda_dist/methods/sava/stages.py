"""The procedure of sections 3.3 and 4.2: pre-train, then adapt, first on clips and then on videos.

Step (i) is the stage `order`. Step (ii) is `clip_source`, `attention` and `clip_align`, and step (iii) is
`video_source` and `video_align`. The order loss also applies wherever an encoder learns. docs/papers.md lists the
departures from the paper. Where the paper is silent, these choices were made:

- The target encoder starts as a copy of the source encoder, before the first alignment. `video_align` continues from
  any `clip_align` with a new discriminator, although `video_source` has moved the source side in between.
- Each encoder's order loss goes through one shared order network, which learns whenever that loss applies. With
  `method.order=source` or `target`, the first stage sees that domain alone.
- The clips to order are drawn at random from the video's N clips, so they cost no extra pass.
- A video with fewer frames than clips adds no order loss. A view also adds none if its clips share both frames and a
  crop, as those of a cached central view of a short video do.
- Importance labels are computed on each clip as it is drawn. The GRU reads the clips in time order, and the MLP reads
  their concatenation.
- Clip alignment uses all N clips, each at a random place in its segment.
- With `method.pooling=scores`, the classification loss is on the pooled scores, and the discriminator still sees pooled
  features.
- Under `sava_paper`, every stage runs the 40 epochs and the schedule anew, an epoch counts the larger domain, and the
  batch of 72 is for each domain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from vda_dist.core.events import Note
from vda_dist.data.batch import Batch, LabelledVideos, Purpose, Videos
from vda_dist.data.domains import SOURCE, TARGET, Domain
from vda_dist.methods.base import (
    BOTH,
    LABELLED,
    Blueprint,
    Level,
    Losses,
    Outcome,
    Setup,
    Stage,
    TrainingData,
    Validate,
    accuracy,
    source_accuracy,
)
from vda_dist.methods.losses import adda_losses, cross_entropy, supervised
from vda_dist.methods.parts import baseline_start
from vda_dist.methods.sava.class_overlap import switch_adversary
from vda_dist.methods.sava.losses import (
    attention_loss,
    clip_order_loss,
    importance_labels,
    importance_targets,
)
from vda_dist.methods.sava.network import SavaNetwork
from vda_dist.methods.sava.order_test import drop_start_where_order_holds, source_order_accuracy
from vda_dist.methods.sava.settings import SavaSettings

SavaStage = Stage[SavaNetwork]
_Prepare = Callable[[SavaNetwork, TrainingData], None]
# The domains whose clips are put in order under each `method.order`, and the videos that the first stage then needs.
_ORDERED_DOMAINS = {"both": ("source", "target"), "source": ("source",), "target": ("target",), "none": ()}
_ORDER_USES: dict[str, tuple[Purpose, ...]] = {"both": BOTH, "source": LABELLED, "target": ("unlabelled",), "none": ()}

_ALIGNMENT_KEYS = ("method.adversarial_weight", "method.smoothing", "method.align_lr_scale", "method.order_threshold")


@dataclass(frozen=True)
class Sava(SavaSettings):
    def network(self, blueprint: Blueprint) -> SavaNetwork:
        return SavaNetwork(blueprint, self)

    def stages(self) -> list[SavaStage]:
        return self.stages_for(Setup())

    def stages_for(self, setup: Setup) -> list[SavaStage]:
        shares = self.shares
        attends = self.align == "attention"
        # With no adversary, a stage for clips would only leave the target encoder behind the source's.
        aligns_clips = self.align == "clip" or (self.keep_clip_alignment and self.adversarial_weight > 0)
        turn_to_target = partial(self._turn_to_target, setup)
        stages = []

        # Step (i) pre-trains the encoder on the order of clips.
        if self.order != "none":
            stages.append(self._order_stage())

        # Step (ii) learns to classify clips, pre-trains the attention, and aligns clips.
        stages.append(
            self._source_stage("clip_source", self._clip_source, shares.clip_source, _clip_accuracy, "judges")
        )
        if attends:
            stages.append(self._attention_stage())
        if aligns_clips:
            stages.append(self._align_stage("clip", shares.clip_align, turn_to_target))

        # Step (iii) learns to classify pooled videos, and aligns those.
        if self.align != "clip":
            also_learns = ["attention"] if attends and self.train_attention else []
            stages.append(
                self._source_stage(
                    "video_source", self._video_source, shares.video_source, source_accuracy, *also_learns
                )
            )
            stages.append(self._align_stage("video", shares.video_align, None if aligns_clips else turn_to_target))
        return stages

    @property
    def _pretrains_on_source_alone(self) -> bool:
        return self.order == "source" or (self.order == "both" and not self.pretrain_on_target)

    def _order_stage(self) -> SavaStage:
        return Stage(
            "order",
            learns=("source_encoder", "order_network"),
            losses=self._order,
            uses=LABELLED if self._pretrains_on_source_alone else _ORDER_USES[self.order],
            share=self.shares.order,
            validate=self._order_accuracy,
            ignores=("method.order_weight", "method.confidence", *_ALIGNMENT_KEYS),
            predicts=False,
        )

    def _source_stage(
        self, name: str, losses: Losses[SavaNetwork], share: float, validate: Validate[SavaNetwork], *also_learns: str
    ) -> SavaStage:
        """Return a stage for the first half of equation 3, in which the source side learns the classes."""
        learns = ("source_encoder", "classifier", *self._order_network_for(SOURCE), *also_learns)
        ignores = ("method.confidence", *_ALIGNMENT_KEYS)
        return Stage(name, learns, losses, LABELLED, share, validate=validate, ignores=ignores, predicts=False)

    def _attention_stage(self) -> SavaStage:
        return Stage(
            "attention",
            learns=("attention", "attention_bias"),
            losses=lambda network, batch: self._attention(network, batch.source),
            uses=LABELLED,
            share=self.shares.attention,
            prepare=self._measure_important_clips,
            validate=lambda network, videos: self._attention(network, videos).measures,
            ignores=_ALIGNMENT_KEYS,
            predicts=False,
        )

    def _align_stage(self, level: Level, share: float, prepare: _Prepare | None) -> SavaStage:
        """Return a stage for the second half of equation 3, in which the source side is frozen."""
        return Stage(
            f"{level}_align",
            learns=("target_encoder", f"{level}_discriminator", *self._order_network_for(TARGET)),
            losses=lambda network, batch: self._align(network, batch, level),
            share=share,
            lr_scale=self.align_lr_scale,
            prepare=prepare,
            validate=_accuracy_of_both_encoders,
        )

    def _turn_to_target(self, setup: Setup, network: SavaNetwork, data: TrainingData) -> None:
        """Start the target encoder as the source's, and decide whether the start and the adversary are used."""
        network.target_encoder.load_state_dict(network.source_encoder.state_dict())
        if network.start.is_on and setup.backbone_learns:  # The features to which the start was fitted have changed.
            baseline_start.fit(setup, network, data)
        if network.start.is_on and self._pretrains_on_source_alone:
            drop_start_where_order_holds(network, data, self.order_clips, self.order_threshold)
        if self.min_class_overlap:
            switch_adversary(network, data, self.min_class_overlap, setup.balance)

    def _order(self, network: SavaNetwork, batch: Batch) -> Outcome:
        """Return the order losses of the source encoder on every domain of the batch. The target's starts as it."""
        outcome = Outcome({})
        for videos in batch.videos:
            outcome |= self._order_term(network, network.source_encoder(videos), videos, weight=1.0)
        return outcome

    def _clip_source(self, network: SavaNetwork, batch: Batch) -> Outcome:
        videos = batch.source
        features = network.source_encoder.backbone.clip_features(videos)
        clips = network.source_encoder.from_features(features)
        outcome = self._supervised(network, network.classifier(clips), clips, videos)
        if network.judges:
            logits, in_fold = network.judges(features, videos)
            outcome.losses["judges"] = videos.mean((cross_entropy(logits, videos.labels) * ~in_fold).sum(2))
        return outcome

    def _video_source(self, network: SavaNetwork, batch: Batch) -> Outcome:
        clips = network.encode(batch.source)
        return self._supervised(network, network.video_logits(clips), clips, batch.source)

    def _align(self, network: SavaNetwork, batch: Batch, level: Level) -> Outcome:
        source = network.encode(batch.source)
        target = network.encode(batch.target)
        order = self._order_term(network, target, batch.target, self.order_weight)
        if level == "video":
            source = network.video_features(source)
            target = network.video_features(target)
        discriminator = network.get_submodule(f"{level}_discriminator")
        domain, inverted, domain_accuracy = adda_losses(discriminator, source, target, batch, self.smoothing)
        if network.adversary_is_on is not None:
            inverted = inverted * network.adversary_is_on
        losses = {"domain": domain, "inverted_domain": self.adversarial_weight * inverted}
        return Outcome(losses, {"domain_accuracy": domain_accuracy}) | order

    def _supervised(self, network: SavaNetwork, logits: Tensor, clips: Tensor, videos: LabelledVideos) -> Outcome:
        """Return L_CE of equation 2, on the logits of clips or of videos, and the order loss."""
        return supervised(logits, videos) | self._order_term(network, clips, videos, self.order_weight)

    def _order_term(self, network: SavaNetwork, clips: Tensor, videos: Videos, weight: float) -> Outcome:
        kind = videos.domain.kind
        if kind not in _ORDERED_DOMAINS[self.order]:
            return Outcome({})
        loss, order_accuracy = clip_order_loss(network.order_network, clips, videos, self.order_clips, self.crop_apart)
        return Outcome({f"{kind}_order": weight * loss}, {f"{kind}_order_accuracy": order_accuracy})

    def _attention(self, network: SavaNetwork, videos: LabelledVideos) -> Outcome:
        """Return the attention's loss. The clip classifier is frozen here, so it labels each clip as it is drawn."""
        assert network.attention is not None
        features = network.source_encoder.backbone.clip_features(videos)
        clips = network.source_encoder.from_features(features)
        if network.judges:
            logits_by_fold, in_fold = network.judges(features, videos)
            clip_logits = (logits_by_fold * in_fold[..., None]).sum(2)
        else:
            clip_logits = network.classifier(clips)
        important = importance_labels(clip_logits, videos, self.confidence)
        logits = network.attention(clips) + (0 if network.attention_bias is None else network.attention_bias)
        loss, attention_accuracy = attention_loss(logits, important, videos, self.importance_smoothing)
        measures = {"attention_accuracy": attention_accuracy, "important_clips": videos.mean(important)}
        return Outcome({"attention": loss}, measures)

    def _order_network_for(self, domain: Domain) -> tuple[str, ...]:
        return ("order_network",) if domain.kind in _ORDERED_DOMAINS[self.order] else ()

    def _order_accuracy(self, network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
        return {"order_accuracy": source_order_accuracy(network, videos, self.order_clips)}

    def _measure_important_clips(self, network: SavaNetwork, data: TrainingData) -> None:
        """Start the bias at the log-odds of an important clip, and report their share.

        Attention can learn nothing from labels that are all alike, and would still score 100%.
        """
        parts = []
        for videos in chain.from_iterable(map(data.one_pass, data.sources)):
            assert isinstance(videos, LabelledVideos)
            parts.append(self._attention(network, videos).measures["important_clips"])
        share = data.context.sum(torch.stack(parts).sum()).item() / len(data.sources)
        if network.attention_bias is not None:
            mean_target = importance_targets(torch.tensor(share), self.importance_smoothing)
            network.attention_bias.copy_(mean_target.logit(1e-3))
        advice = " Attention has little to tell apart: change method.confidence." if not 0.01 < share < 0.99 else ""
        data.listen(Note(f"{share:.0%} of the source's clips are labelled important.{advice}"))


def _clip_accuracy(network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    return {"clip_accuracy": accuracy(network.classifier(network.encode(videos)), videos)}


def _accuracy_of_both_encoders(network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    """Measure both encoders on source videos, where the target's falls to chance if alignment has wrecked it."""
    target_encoder_accuracy = accuracy(network.video_logits(network.target_encoder(videos)), videos)
    return source_accuracy(network, videos) | {"target_encoder_accuracy": target_encoder_accuracy}
