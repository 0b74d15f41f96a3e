"""Making the records that a store lacks for a dataset's videos, as parallel tasks of one shard each."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress
from vda_dist.core.parallel import ParallelMap
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import ABSENT, Store
from vda_dist.data.dataset.video_index import VideoIndex


@dataclass(frozen=True)
class Task:
    """How to make a store's records.

    `make` gives each video's record under its picture key. `title` is what a progress bar calls the work.
    """

    make: Callable[[VideoIndex, torch.device], Iterable[Record]]
    gpu: bool
    title: str


def fill(store: Store, index: VideoIndex, task: Task, run: ParallelMap, listen: Listener) -> None:
    """Make the records that `store` lacks for the videos of `index`."""
    store.mark_used()
    keys, rows = np.unique(index.picture_keys, return_index=True)
    missing = np.sort(rows[store.locate(keys)["shard"] == ABSENT])
    size = max(16, math.ceil(len(missing) / 1024))
    parts = [index.part(missing[at : at + size]) for at in range(0, len(missing), size)]
    for done, _ in enumerate(run(partial(_fill_part, store, task), parts, task.gpu), start=1):
        listen(Progress(task.title, done, len(parts)))
    if parts:
        store.merge()
        if len(store.find(keys)) < len(keys):
            cache = store.folder.parent.parent.parent
            raise UserError(f"Not every node sees the same {cache}. Put the cache on a shared disk or at a URI.")


def _fill_part(store: Store, task: Task, videos: VideoIndex) -> None:
    store.add(task.make(videos, torch.device("cuda", torch.cuda.current_device()) if task.gpu else CPU))
    torch.cuda.empty_cache()  # Training gets this GPU next, while the process may live on.
