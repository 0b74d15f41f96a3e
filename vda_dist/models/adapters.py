"""Low-rank adapters (Hu et al., ICLR 2022), from PEFT. Only they learn, and a finished model has them merged in."""

from functools import partial

from torch import Tensor, nn

from vda_dist.models.backbone import Encoder
from vda_dist.models.cpu_kernels import replace_forward


def add_adapters(network: nn.Module, rank: int) -> None:
    """Freeze every encoder of `network`, and give its `linear_layers` adapters that start by changing nothing."""
    from peft import LoraConfig, inject_adapter_in_model

    for encoder in [module for module in network.modules() if isinstance(module, Encoder)]:
        settings = LoraConfig(r=rank, lora_alpha=rank, target_modules=list(encoder.linear_layers))
        inject_adapter_in_model(settings, encoder.layers)
        for layer in map(encoder.layers.get_submodule, encoder.linear_layers):
            base, down, up = map(layer.get_submodule, ("base_layer", "lora_A.default", "lora_B.default"))
            replace_forward(layer, partial(_adapted, base, down, up))


def _adapted(base: nn.Module, down: nn.Module, up: nn.Module, inputs: Tensor) -> Tensor:
    """What PEFT's layer computes with these settings, without its checks and its conversions to fp32 and back."""
    outputs: Tensor = base(inputs) + up(down(inputs))
    return outputs


def merge_adapters(network: nn.Module) -> None:
    """Leave plain linear layers that compute the same."""
    from peft.tuners.lora import Linear

    for name, module in list(network.named_modules()):
        if isinstance(module, Linear):
            module.merge()
            network.set_submodule(name, module.get_base_layer())
