"""The procedure of sections 3.3 and 4.2: pre-train, then adapt, first on clips and then on videos."""

from dataclasses import dataclass

from torch import Tensor, nn

from vda_dist.data.batch import Batch, Domain, LabelledVideos, Videos
from vda_dist.methods.base import Blueprint, Outcome, Passes, Stage, accuracy
from vda_dist.methods.losses import classification_loss
from vda_dist.methods.sava.losses import adda_losses, attention_loss, clip_order_loss, importance_labels
from vda_dist.methods.sava.network import SavaNetwork
from vda_dist.methods.sava.settings import SavaSettings

_ORDERED: dict[str, tuple[Domain, ...]] = {
    "both": ("source", "target"),
    "source": ("source",),
    "target": ("target",),
    "none": (),
}


@dataclass(frozen=True)
class Sava(SavaSettings):
    def network(self, blueprint: Blueprint) -> SavaNetwork:
        return SavaNetwork(blueprint, self)

    def stages(self) -> list[Stage[SavaNetwork]]:
        shares, ordered, on_videos = self.shares, _ORDERED[self.order], self.align != "clip"
        attends, aligns_clips = self.align == "attention", not on_videos or self.keep_clip_alignment
        source_side = ("source_encoder", "classifier", *self._order_network_for("source"))
        target_side = ("target_encoder", *self._order_network_for("target"))
        stages: list[Stage[SavaNetwork]] = []

        if ordered:  # Step (i)
            learns: tuple[str, ...] = ("source_encoder", "order_network")
            stages += [
                Stage("order", learns, self._order, ordered, shares.order, validate=self._order_accuracy)
            ]

        # Step (ii)
        stages += [
            Stage(
                "clip_source",
                source_side,
                self._clip_source,
                ("source",),
                shares.clip_source,
                validate=_clip_accuracy,
            )
        ]
        if attends:
            stages += [
                Stage(
                    "attention",
                    ("attention",),
                    self._attention,
                    ("source",),
                    shares.attention,
                    validate=self._attention_accuracy,
                )
            ]
        if aligns_clips:
            learns = (*target_side, "clip_discriminator")
            stages += [
                Stage(
                    "clip_align",
                    learns,
                    self._clip_align,
                    share=shares.clip_align,
                    prepare=_copy_source_encoder,
                    lr_scale=self.align_lr_scale,
                )
            ]

        if on_videos:  # Step (iii)
            learns = (*source_side, "attention") if attends and self.train_attention else source_side
            stages += [Stage("video_source", learns, self._video_source, ("source",), shares.video_source)]
            learns, prepare = (
                (*target_side, "video_discriminator"),
                None if aligns_clips else _copy_source_encoder,
            )
            stages += [
                Stage(
                    "video_align",
                    learns,
                    self._video_align,
                    share=shares.video_align,
                    prepare=prepare,
                    lr_scale=self.align_lr_scale,
                )
            ]
        return stages

    def _order(self, network: SavaNetwork, batch: Batch) -> Outcome:
        """One encoder for both domains; it becomes the source's, and later the start of the target's."""
        outcome = Outcome({})
        for videos in batch.loaded.values():
            outcome |= self._order_term(network, network.source_encoder(videos), videos, weight=1.0)
        return outcome

    def _clip_source(self, network: SavaNetwork, batch: Batch) -> Outcome:
        clips = network.encode(batch.source)
        return self._supervised(network, network.classifier(clips), clips, batch.source)

    def _attention(self, network: SavaNetwork, batch: Batch) -> Outcome:
        return self._attention_term(network, batch.source)

    def _clip_align(self, network: SavaNetwork, batch: Batch) -> Outcome:
        source, target = network.encode(batch.source), network.encode(batch.target)
        aligned = self._adda(network.clip_discriminator, source, target, batch)
        return aligned | self._order_term(network, target, batch.target, self.order_weight)

    def _video_source(self, network: SavaNetwork, batch: Batch) -> Outcome:
        clips = network.encode(batch.source)
        return self._supervised(network, network.video_logits(clips), clips, batch.source)

    def _video_align(self, network: SavaNetwork, batch: Batch) -> Outcome:
        source, target = network.encode(batch.source), network.encode(batch.target)
        pooled = network.video_features(source), network.video_features(target)
        aligned = self._adda(network.video_discriminator, *pooled, batch)
        return aligned | self._order_term(network, target, batch.target, self.order_weight)

    def _supervised(
        self, network: SavaNetwork, logits: Tensor, clips: Tensor, videos: LabelledVideos
    ) -> Outcome:
        """L_CE of equation 2, on the logits of clips or of videos."""
        outcome = Outcome(
            {"classification": classification_loss(logits, videos)},
            {"source_accuracy": accuracy(logits, videos)},
        )
        return outcome | self._order_term(network, clips, videos, self.order_weight)

    def _adda(self, discriminator: nn.Module, source: Tensor, target: Tensor, batch: Batch) -> Outcome:
        domain, inverted, domain_accuracy = adda_losses(discriminator, source, target, batch, self.smoothing)
        return Outcome({"domain": domain, "inverted_domain": inverted}, {"domain_accuracy": domain_accuracy})

    def _order_term(self, network: SavaNetwork, clips: Tensor, videos: Videos, weight: float) -> Outcome:
        if videos.domain not in _ORDERED[self.order]:
            return Outcome({})
        loss, right = clip_order_loss(network.order_network, clips, videos, self.order_clips)
        return Outcome({f"{videos.domain}_order": weight * loss}, {f"{videos.domain}_order_accuracy": right})

    def _attention_term(self, network: SavaNetwork, videos: LabelledVideos) -> Outcome:
        """The clip classifier is frozen here, so it labels each clip as it is drawn."""
        assert network.attention is not None
        clips = network.encode(videos)
        important = importance_labels(network.classifier(clips), videos, self.confidence)
        loss, right = attention_loss(network.attention(clips), important, videos)
        return Outcome(
            {"attention": loss}, {"attention_accuracy": right, "important_clips": videos.mean(important)}
        )

    def _order_network_for(self, domain: Domain) -> tuple[str, ...]:
        return ("order_network",) if domain in _ORDERED[self.order] else ()

    def _order_accuracy(self, network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
        clips = network.encode(videos)
        return {"order_accuracy": clip_order_loss(network.order_network, clips, videos, self.order_clips)[1]}

    def _attention_accuracy(self, network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
        return self._attention_term(network, videos).measures


def _clip_accuracy(network: SavaNetwork, videos: LabelledVideos) -> dict[str, Tensor]:
    return {"clip_accuracy": accuracy(network.classifier(network.encode(videos)), videos)}


def _copy_source_encoder(network: SavaNetwork, passes: Passes) -> None:
    network.target_encoder.load_state_dict(network.source_encoder.state_dict())
