"""Mapping a function over independent items, on this machine's threads or through a launcher."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from joblib import cpu_count

T = TypeVar("T")
R = TypeVar("R")


class ParallelMap(Protocol):
    def __call__(self, function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterable[R]:
        """Return `function(item)` for all items, in any order. With `gpu`, each call has a GPU as torch's device."""


def thread_map(function: Callable[[T], R], items: Sequence[T], gpu: bool = False) -> Iterator[R]:
    """Run the calls on one thread a core, which suits work that waits for a subprocess. With `gpu`, they take turns."""
    if gpu:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(cpu_count())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
