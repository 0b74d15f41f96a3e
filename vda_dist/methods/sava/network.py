"""The parts of the paper's figure 2."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.core.distributed import to_device
from vda_dist.data.batch import Videos
from vda_dist.methods.base import Blueprint, Network
from vda_dist.methods.sava.settings import SavaSettings
from vda_dist.methods.start import Start
from vda_dist.models.layers.basic import mlp
from vda_dist.models.layers.clip_attention import GruAttention, MlpAttention
from vda_dist.models.layers.clip_order import ClipOrderNetwork
from vda_dist.models.weights import Weights

_MOTION_WEIGHT = 0.3  # Motion varies more within a video than appearance does, and would drown what is left of that.


class ClipEncoder(nn.Module):
    """Psi, which turns videos into clip features [B, N, width]. The adapter lets it learn over a frozen backbone."""

    def __init__(self, blueprint: Blueprint, adapter: bool, remove_static: bool) -> None:
        super().__init__()
        self.remove_static = remove_static and blueprint.clips > 1
        self.width = blueprint.hidden if adapter else blueprint.width
        self.backbone = blueprint.encoder()
        self.adapter = blueprint.hidden_layer() if adapter else nn.Identity()

    def forward(self, videos: Videos) -> Tensor:
        return self.from_features(self.backbone.clip_features(videos))

    def from_features(self, features: Tensor) -> Tensor:
        """Return the clip features from the backbone's, which are [B, N, D]."""
        clips: Tensor = self.adapter(self._without_static(features) if self.remove_static else features)
        return clips

    def _without_static(self, features: Tensor) -> Tensor:
        """Take each video's mean off its appearance, which removes most of the scene. Motion has no scene in it."""
        width = self.backbone.backbone_width
        appearance = features[..., :width]
        motion = features[..., width:]
        return torch.cat([appearance - appearance.mean(1, keepdim=True), _MOTION_WEIGHT * motion], -1)


class CrossFittedClassifiers(nn.Module):
    """A linear clip classifier for each fold of the source, which learns from the other folds' videos alone."""

    def __init__(self, blueprint: Blueprint, folds: int) -> None:
        super().__init__()
        self.folds = folds
        self.linear = nn.Linear(blueprint.width, folds * blueprint.classes)

    def forward(self, features: Tensor, videos: Videos) -> tuple[Tensor, Tensor]:
        """Return each fold's logits [B, N, folds, classes], and a mask [B, 1, folds] of the fold that a video is in."""
        logits = self.linear(F.layer_norm(features.detach(), features.shape[-1:])).unflatten(-1, (self.folds, -1))
        in_fold = np.asarray(videos.rows[:, None, None] % self.folds == np.arange(self.folds))
        return logits, to_device(in_fold, logits.device)


class SavaNetwork(Network):
    """Inference keeps only the target encoder, the attention and the classifier (section 3.4), and the start.

    The start is added only to the answers. SAVA's parts learn to classify without it, so that they can replace it.
    """

    training_only: tuple[str, ...] = (
        "source_encoder",
        "order_network",
        "clip_discriminator",
        "video_discriminator",
        "attention_bias",
        "judges",
        "adversary_is_on",
    )
    adversary_is_on: Tensor | None  # 1 or 0, if `method.min_class_overlap` can switch the adversary off

    def __init__(self, blueprint: Blueprint, settings: SavaSettings) -> None:
        super().__init__()
        self.pooling = settings.pooling
        self.source_encoder = ClipEncoder(blueprint, settings.adapter, settings.remove_static)
        self.target_encoder = ClipEncoder(blueprint, settings.adapter, settings.remove_static)
        self.start = Start(blueprint, self.target_encoder.backbone)
        width = self.source_encoder.width
        self.classifier = blueprint.classifier(width)
        self.order_network = ClipOrderNetwork(width, settings.order_clips, settings.order_hidden, blueprint.dropout)
        hidden = [settings.discriminator_hidden] * (settings.discriminator_layers - 1)
        self.clip_discriminator = mlp(width, *hidden, 2)
        self.video_discriminator = mlp(width, *hidden, 2)
        self.attention: nn.Module | None = None
        attends = settings.align == "attention"
        if attends and settings.attention == "gru":
            self.attention = GruAttention(width, settings.attention_hidden)
        elif attends:
            self.attention = MlpAttention(width, blueprint.clips, settings.attention_hidden)
        # The bias is a part of its own, as it serves only the sigmoid: a softmax cancels it.
        self.attention_bias = nn.Parameter(torch.zeros(1)) if attends and settings.attention_bias else None
        # These classifiers judge which clips are important. Checkpoints hold this name.
        folds = settings.importance_folds
        self.judges = CrossFittedClassifiers(blueprint, folds) if attends and folds > 1 else None
        self.register_buffer("adversary_is_on", torch.ones(()) if settings.min_class_overlap else None)

    def start_from(self, shipped: Weights) -> None:
        """Start both encoders as the target's, which is the only one that a finished model has."""
        copies = {name.replace("target_encoder.", "source_encoder.", 1): tensor for name, tensor in shipped.items()}
        super().start_from(shipped | copies)

    def encode(self, videos: Videos) -> Tensor:
        """Return the clip features [B, N, width] from the encoder of the videos' domain."""
        clips: Tensor = self._encoder_of(videos)(videos)
        return clips

    def _encoder_of(self, videos: Videos) -> ClipEncoder:
        return self.target_encoder if videos.domain.is_target else self.source_encoder

    def clip_weights(self, clips: Tensor) -> Tensor:
        """Return w of equation 1, [B, N]. Without attention all clips weigh the same."""
        logits = self.attention(clips) if self.attention else clips.new_zeros(clips.shape[:2])
        return torch.softmax(logits, 1)

    def video_features(self, clips: Tensor) -> Tensor:
        """Return x^v of equation 1, [B, width]."""
        return (self.clip_weights(clips)[..., None] * clips).sum(1)

    def video_logits(self, clips: Tensor) -> Tensor:
        """Classify the pooled features (section 3.4), or return the log of the clips' pooled scores (section 4.2)."""
        if self.pooling == "features":
            logits: Tensor = self.classifier(self.video_features(clips))
            return logits
        log_weights = self.clip_weights(clips).clamp_min(1e-30).log()
        return torch.logsumexp(log_weights[..., None] + self.classifier(clips).log_softmax(-1), 1)

    def classify(self, videos: Videos) -> Tensor:
        encoder = self._encoder_of(videos)
        features, start = self.start.clip_features(encoder.backbone, videos)
        return self.start.added_to(self.video_logits(encoder.from_features(features)), start, videos)

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        return {"attention": self.clip_weights(self.encode(videos))} if self.attention else {}
