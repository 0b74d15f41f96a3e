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
        for name in encoder.linear_layers:
            layer = encoder.layers.get_submodule(name)
            base = layer.get_submodule("base_layer")
            down = layer.get_submodule("lora_A.default")
            up = layer.get_submodule("lora_B.default")
            replace_forward(layer, partial(_adapted, base, down, up))


def _adapted(base: nn.Module, down: nn.Module, up: nn.Module, inputs: Tensor) -> Tensor:
    """Compute what PEFT's layer does with these settings, without its checks and its conversions to fp32 and back."""
    outputs: Tensor = base(inputs) + up(down(inputs))
    return outputs


def merge_adapters(network: nn.Module) -> None:
    """Replace each adapted layer of `network` with a plain linear layer that computes the same."""
    from peft.tuners.lora import Linear

    for name, module in list(network.named_modules()):
        if isinstance(module, Linear):
            module.merge()
            network.set_submodule(name, module.get_base_layer())
