"""Finding the parameters that a backward pass misses, and letting it pass through frozen recurrent layers."""

from torch import Tensor, nn


def unused_parameters(module: nn.Module, result: Tensor) -> list[str]:
    """Return the names of the trainable parameters of `module` that a backward pass from `result` would miss."""
    visited = set()
    reached = set()  # The ids of the parameters
    pending = [result.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if hasattr(node, "variable"):
            reached.add(id(node.variable))
        pending += [following for following, _ in node.next_functions]
    return [
        name
        for name, parameter in module.named_parameters()
        if parameter.requires_grad and id(parameter) not in reached
    ]


def allow_backward_through_rnns(module: nn.Module) -> None:
    """Put every recurrent layer that is in evaluation mode into training mode without dropout, which computes the same.

    cuDNN refuses to pass a gradient back through a recurrent layer in evaluation mode, even through a frozen one.
    """
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase) and not layer.training:
            layer.dropout = 0.0
            layer.train()
