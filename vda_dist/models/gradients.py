"""What a backward pass reaches, and what it may pass through."""

from torch import Tensor, nn


def unused_parameters(module: nn.Module, result: Tensor) -> list[str]:
    """The trainable parameters of `module` that a backward pass from `result` would not reach."""
    seen, reached = set(), set()
    pending = [result.grad_fn]
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            reached.add(id(node.variable))
        pending += [following for following, _ in node.next_functions]
    return [name for name, p in module.named_parameters() if p.requires_grad and id(p) not in reached]


def allow_backward_through_rnns(module: nn.Module) -> None:
    """Put every recurrent layer that is in evaluation mode into training mode without dropout, which computes the same.

    cuDNN refuses to pass a gradient back through a recurrent layer in evaluation mode, even through a frozen one.
    """
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase) and not layer.training:
            layer.dropout = 0.0
            layer.train()
