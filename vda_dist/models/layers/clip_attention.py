"""Two networks that rate a video's clips. Each turns features [B, N, D] into one logit for each clip, [B, N]."""

import torch
from torch import Tensor, nn

from vda_dist.models.layers.basic import mlp


class GruAttention(nn.Module):
    """A GRU that reads the clips one by one."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, hidden, batch_first=True)
        self.importance = nn.Linear(hidden, 1, bias=False)  # SAVA keeps the bias apart, as only its sigmoid needs one.

    def forward(self, clips: Tensor) -> Tensor:
        # Under autocast cuDNN's GRU computes in fp16, whose small gradients would vanish with no loss scaling.
        with torch.autocast(clips.device.type, enabled=False):
            logits: Tensor = self.importance(self.gru(clips.float())[0])
        return logits.squeeze(-1)


class MlpAttention(nn.Module):
    """Four layers on the concatenation of the clips."""

    def __init__(self, width: int, clips: int, hidden: int) -> None:
        super().__init__()
        self.layers = mlp(clips * width, hidden, hidden, hidden, clips)

    def forward(self, clips: Tensor) -> Tensor:
        logits: Tensor = self.layers(clips.flatten(1))
        return logits
