"""SAVA's `method.*` keys. docs/papers.md explains them, and `configs/method/sava.yaml` holds their defaults."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from vda_dist.config.schema import Config, Count, NonNegative, Positive, Section, Share
from vda_dist.core.errors import UserError
from vda_dist.methods.base import Method


@dataclass(frozen=True)
class StageShares(Section):
    """The length of each stage, relative to that of a one-stage method."""

    order: Positive
    clip_source: Positive
    attention: Positive
    clip_align: Positive
    video_source: Positive
    video_align: Positive


@dataclass(frozen=True)
class SavaSettings(Method):
    adapter: bool  # Whether a hidden layer ends each encoder
    align: Literal["clip", "mean", "attention"]  # Whether clips are aligned last, or videos that are pooled in this way
    pooling: Literal["features", "scores"]  # Whether the classifier comes after pooling or before it
    order: Literal["both", "source", "target", "none"]  # The domains whose clips are put in order
    order_weight: Positive
    order_clips: Annotated[int, Field(ge=2, le=6)]  # M
    order_hidden: Count
    crop_apart: bool  # Whether each clip gets a crop of its own, so that matching pixels does not give the order
    attention: Literal["gru", "mlp"]
    attention_hidden: Count
    confidence: Share  # The probability that the right class needs for a clip to be important
    importance_smoothing: Annotated[float, Field(ge=0, lt=0.5)]
    importance_folds: Annotated[
        int, Field(ge=1, le=20, strict=True)
    ]  # With 1, the method's own classifier labels clips.
    attention_bias: bool  # Whether the attention's sigmoid has a bias
    train_attention: bool  # Whether the attention goes on learning in step (iii)
    discriminator_layers: Count
    discriminator_hidden: Count
    adversarial_weight: NonNegative  # The weight of the inverted-label loss
    smoothing: Share  # Label smoothing of the discriminators' loss
    align_lr_scale: Positive  # The factor on the learning rate in the alignment stages
    keep_clip_alignment: bool  # Whether clips are aligned before videos are
    shares: StageShares
    # Runs that were stored without the next keys behave as these defaults say.
    remove_static: bool = False  # Whether a video's mean is taken off the backbone's features of its clips
    pretrain_on_target: bool = True  # Whether step (i) orders the target's clips too, under `order=both`
    order_threshold: Annotated[float, Field(ge=0, le=1)] = 1.0  # Above this order accuracy, a target drops the start.
    min_class_overlap: Share = 0.0  # Below this overlap of the domains' class shares, the adversary is off.

    @property
    def crops_clips_apart(self) -> bool:
        return self.crop_apart and self.order != "none"

    def check(self, config: Config, encoder_learns: bool) -> None:
        clips = config.sampling.clips
        if not encoder_learns and not self.adapter:
            raise UserError(
                f"method={self.name} adapts by training an encoder, and with backbone.frozen="
                f"{str(config.backbone.frozen).lower()} and method.adapter=false it has nothing to train. "
                "Freeze the backbone only up to an earlier layer, or set method.adapter=true."
            )
        if self.order != "none" and clips < self.order_clips:
            raise UserError(
                f"method.order_clips={self.order_clips} needs as many clips, but sampling.clips={clips}. "
                "Raise that, or set method.order=none."
            )
        if self.align == "attention" and clips < 2:
            raise UserError(
                "Attention has nothing to choose with sampling.clips=1. Raise it, or set method.align=clip."
            )
