"""Memory for batches of pixels that is used again once nothing refers to it.

The kernel clears each page of new memory when it is first written, which can take as long as decoding.
"""

import math
import weakref
from queue import Empty, SimpleQueue

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SPARES = 2  # A step gives back a batch of the source and one of the target.


class Buffers:
    """A pool of float memory, which threads may share."""

    def __init__(self) -> None:
        self._spares: SimpleQueue[NDArray[np.float32]] = SimpleQueue()  # Its `put` is safe in a finaliser.

    def empty(self, shape: tuple[int, ...]) -> Tensor:
        """Return an uninitialised float tensor. Its memory returns to the pool when the last view of it has gone."""
        try:
            memory = self._spares.get_nowait()
        except Empty:
            memory = None
        if memory is None or memory.size != math.prod(shape):
            memory = np.empty(math.prod(shape), np.float32)  # NumPy asks for huge pages, and torch does not.
        lent = memory.reshape(shape)  # Only the tensor's storage refers to this array.
        weakref.finalize(lent, self._take_back, memory)
        return torch.from_numpy(lent)

    def _take_back(self, memory: NDArray[np.float32]) -> None:
        if self._spares.qsize() < _SPARES:
            self._spares.put(memory)
