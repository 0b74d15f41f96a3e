"""Class activation maps: each cell's contribution to the predicted class's logit (Draelos and Carin's HiResCAM)."""

import torch
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.methods.base import Network
from vda_dist.models.backbone import Encoder
from vda_dist.models.gradients import allow_backward_through_rnns


@torch.enable_grad()
def class_activation(network: Network, video: Videos) -> tuple[Tensor, Tensor]:
    """Return the logits of one video, [1, classes], and the map of its best class, [1, clips, h, w]."""
    maps: list[Tensor] = []

    def track_gradient(_: nn.Module, __: object, output: Tensor) -> Tensor:
        maps.append(output.detach().requires_grad_())
        return maps[-1]

    allow_backward_through_rnns(network)
    encoders = [module for module in network.modules() if isinstance(module, Encoder)]
    hooks = [encoder.register_forward_hook(track_gradient) for encoder in encoders]
    logits = network.predict(video)
    for hook in hooks:
        hook.remove()
    (gradient,) = torch.autograd.grad(logits.max(), maps[0])
    return logits.detach(), (gradient * maps[0]).sum(2).detach().float()
