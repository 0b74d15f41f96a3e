"""VideoMAE (Tong et al., NeurIPS 2022) through transformers, from a pre-trained or a fine-tuned checkpoint."""

from torch import Tensor, nn
from transformers import VideoMAEConfig, VideoMAEModel

from vda_dist.config.schema import Sampling
from vda_dist.core.errors import UserError
from vda_dist.models.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, Layers
from vda_dist.models.layers.basic import TokensToMaps
from vda_dist.models.weights import load_strictly, read_weights, renamed

# Each architecture's width, layers and heads
_SIZES = {"base": (768, 12, 12), "large": (1024, 24, 16)}
_PATCH = 16  # The side of a token, in pixels
_TUBELET = 2  # The length of a token, in frames
_RENAMES = {r"^videomae\.": "", r"q_bias$": "query.bias", r"v_bias$": "value.bias"}
# Classifiers, the final norm (which fine-tuned models apply after pooling) and the pre-training decoder are not loaded.
_UNUSED = ("classifier.", "fc_norm.", "layernorm.", "decoder.", "encoder_to_decoder.", "mask_token")


def build(architecture: str, sampling: Sampling, weights: str | None) -> Backbone:
    if architecture not in _SIZES:
        raise UserError(f"Unknown backbone.architecture '{architecture}'. Choose from: {', '.join(_SIZES)}.")
    if sampling.frames % _TUBELET or sampling.size % _PATCH:
        raise UserError(f"VideoMAE needs an even sampling.frames, and a sampling.size that {_PATCH} divides.")
    width, depth, heads = _SIZES[architecture]
    config = VideoMAEConfig(
        image_size=sampling.size,
        num_frames=sampling.frames,
        hidden_size=width,
        num_hidden_layers=depth,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        use_mean_pooling=True,
    )
    model = VideoMAEModel(config)
    if weights:
        load_strictly(model, renamed(read_weights(weights), _RENAMES), weights, _UNUSED)
    side = sampling.size // _PATCH
    layers: Layers = [
        ("stem", _Stem(model.embeddings)),
        *((f"block{number}", block) for number, block in enumerate(model.encoder.layer, start=1)),
        ("output", TokensToMaps((sampling.frames // _TUBELET, side, side))),
    ]
    return Backbone(layers, mean=IMAGENET_MEAN, std=IMAGENET_STD, prefix_tokens=0)


class _Stem(nn.Module):
    def __init__(self, embeddings: nn.Module) -> None:
        super().__init__()
        self.embeddings = embeddings

    def forward(self, clips: Tensor) -> Tensor:
        tokens: Tensor = self.embeddings(clips, None)  # No token is masked.
        return tokens
