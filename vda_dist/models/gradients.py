"""Which parameters a result depends on."""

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
