"""A linear classifier with separate weights for each camera."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vda_dist.data.domains import TARGET, Domain
from vda_dist.methods.vda.linear_map import LinearMap


class DomainLinear(nn.Module):
    """A linear layer for each domain.

    `weight` and `bias` are the first target's. A lone source shares them, and every other domain has buffers.
    """

    is_constant_in_a_stage = True

    def __init__(self, width: int, classes: int, domains: Sequence[Domain]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, width))
        self.bias = nn.Parameter(torch.zeros(classes))
        has_several_sources = sum(not domain.is_target for domain in domains) > 1
        self._buffered_domains = [
            domain for domain in domains if domain != TARGET and (domain.is_target or has_several_sources)
        ]
        for domain in self._buffered_domains:
            self.register_buffer(f"{domain.name}_weight", torch.zeros(classes, width))
            self.register_buffer(f"{domain.name}_bias", torch.zeros(classes))

    def forward(self, features: Tensor, domain: Domain) -> Tensor:
        return F.linear(features, *self._weight_and_bias(domain))

    def get_map(self, domain: Domain) -> LinearMap:
        """Return the classifier of `domain` as NumPy arrays."""
        weight, bias = (tensor.detach().double().cpu().numpy() for tensor in self._weight_and_bias(domain))
        return LinearMap(weight.T, bias)

    @torch.no_grad()
    def set_map(self, model: LinearMap, domain: Domain | None = None) -> None:
        """Make `model` the classifier of `domain`, or of every domain if none is given."""
        domains = [domain] if domain else [TARGET, *self._buffered_domains]
        for weight, bias in map(self._weight_and_bias, domains):
            weight.copy_(torch.from_numpy(model.weight.T))
            bias.copy_(torch.from_numpy(model.bias))

    def _weight_and_bias(self, domain: Domain) -> tuple[Tensor, Tensor]:
        if domain not in self._buffered_domains:
            return self.weight, self.bias
        return self.get_buffer(f"{domain.name}_weight"), self.get_buffer(f"{domain.name}_bias")
