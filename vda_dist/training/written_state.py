"""The tensors that a method writes itself, such as BatchNorm's statistics, an EMA teacher or a memory bank.

No optimiser moves them, so nothing else keeps them the same on every rank.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from vda_dist.core.distributed import DistributedContext


def is_sharded(tensor: Tensor) -> bool:
    """Return whether ZeRO-3 has divided a tensor among the ranks."""
    return hasattr(tensor, "ds_id")


class WrittenState:
    """Merges what the ranks write: an element takes the mean of the ranks that changed it, or their largest integer.

    So BatchNorm's statistics are averaged, and a memory bank keeps each rank's rows. Buffers are merged at every
    update, apart from those of a module that sets `is_constant_in_a_stage`. Frozen parameters can be as large as a
    backbone, so they are compared after the first update and at each checkpoint, and merged at every update once they
    have differed.
    """

    def __init__(self, network: nn.Module, context: DistributedContext) -> None:
        self._network = network
        self._context = context
        self._updates = 0
        self._shapes = {name: tensor.shape for name, tensor in self._tensors().items()}
        self._agreed = self._copies() if context.world_size > 1 else {}  # The values after the last merge
        constant = tuple(
            f"{name}." for name, part in network.named_modules() if hasattr(part, "is_constant_in_a_stage")
        )
        self._diverging = {
            name for name, _ in network.named_buffers() if name in self._agreed and not name.startswith(constant)
        }

    def after_update(self) -> None:
        """Merge the tensors that may differ between ranks. Every rank must call this after each optimiser step."""
        self._updates += 1
        if self._updates == 1:
            self.reconcile()
        elif self._diverging:
            tensors = self._checked_tensors()
            for name in sorted(self._diverging):
                self._merge(name, tensors[name])

    def reconcile(self) -> None:
        """Merge every tensor that any rank has changed. Every rank must call it."""
        tensors = self._checked_tensors()
        if self._context.world_size == 1:
            return
        changed = [name for name, tensor in tensors.items() if not torch.equal(tensor, self._agreed[name])]
        diverging = []
        for name in sorted(set(chain(*self._context.gather(changed)))):
            before_merge = tensors[name].clone()
            self._merge(name, tensors[name])
            if not torch.equal(before_merge, tensors[name]):
                diverging.append(name)
        self._diverging.update(*self._context.gather(diverging))

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Undo, when the block ends, whatever was written to the tensors within it."""
        before = self._copies()
        yield
        for name, tensor in self._tensors().items():
            tensor.copy_(before[name])

    def _merge(self, name: str, tensor: Tensor) -> None:
        agreed = self._agreed[name]
        changed = tensor != agreed
        if tensor.is_floating_point():  # In double precision, the mean of equal values is that value.
            total, count = self._context.sum(torch.stack([tensor.where(changed, 0), changed]).double())
            merged = torch.where(count > 0, total / count, agreed)
        else:
            lowest = torch.iinfo(torch.int64).min
            largest = self._context.max(tensor.long().where(changed, lowest))
            merged = torch.where(largest > lowest, largest, agreed)
        tensor.copy_(merged)
        agreed.copy_(tensor)

    def _checked_tensors(self) -> dict[str, Tensor]:
        """Return `_tensors()`, after checking that none has appeared, vanished or changed its shape."""
        tensors = self._tensors()
        for name in tensors.keys() | self._shapes.keys():
            if name not in tensors or tensors[name].shape != self._shapes.get(name):
                raise RuntimeError(f"The buffer '{name}' has changed its shape. Give it its full one from the start.")
        return tensors

    def _tensors(self) -> dict[str, Tensor]:
        """Return the saved buffers and the frozen parameters that are not sharded, by name.

        They are looked up anew each time, as a method may assign another tensor to a buffer.
        """
        frozen = (
            (name, parameter)
            for name, parameter in self._network.named_parameters()
            if not parameter.requires_grad and not is_sharded(parameter)
        )
        saved = self._network.state_dict(keep_vars=True).keys()
        return {name: tensor.data for name, tensor in chain(self._network.named_buffers(), frozen) if name in saved}

    def _copies(self) -> dict[str, Tensor]:
        return {name: tensor.clone() for name, tensor in self._tensors().items()}
