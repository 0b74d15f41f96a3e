"""The batches of training. Each rank loads its slice of every step's global batch."""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import psutil
from joblib import cpu_count
from numpy.typing import NDArray

from vda_dist.config.schema import Loader, Train
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.seeds import Seeds, derive
from vda_dist.data.batch import Batch
from vda_dist.data.loading.plan import balanced_rows_at, rows_at, share_of
from vda_dist.data.loading.prefetch import prefetch
from vda_dist.data.loading.readers import ClipReader, Reader
from vda_dist.data.loading.split import Split
from vda_dist.video.views import Rows

_DRAWS_FORESEEN = 1 << 16  # How many draws of each split are planned ahead at a time
_LOOK_AHEAD_BYTES_A_CORE = 1 << 29
_LOOK_AHEAD_SHARE_OF_MEMORY = 0.25  # This is the tighter limit on a machine with many cores and little memory.


@dataclass(frozen=True)
class MicroBatch:
    """One of a step's `train.accumulation` batches on this rank, and what loading it took."""

    batch: Batch
    videos: int
    frames: int
    bytes: int
    seconds: float


@dataclass(frozen=True)
class BatchLoader:
    """Loads a rank's batches. It keeps no state: the videos of a step follow from `seed` and the step's number."""

    splits: Sequence[Split]
    train: Train
    settings: Loader
    seed: int
    context: DistributedContext
    second_view: bool = False  # Whether the unlabelled videos are loaded twice, with other random choices

    def batches(self, steps: range, schedule: range) -> Generator[MicroBatch, None, None]:
        """Yield this rank's batches for `steps`, which lie within those of the `schedule`."""
        decoding = self._pyav_readers
        depth = max(self.settings.prefetch, math.ceil(self.fewest_videos_ahead / self._videos_a_batch))
        # From an object store, one batch is fetched while another is decoded. With PyAV, the cores that have finished
        # their videos of one batch go on to the next.
        threads = depth if decoding or any(reader.is_remote for reader in self._readers) else 1
        copy_readers = [reader for reader in decoding if reader.index.has_copies]
        steps_a_part = (
            max(_DRAWS_FORESEEN // (self._videos_a_batch * self.train.accumulation), 1) if copy_readers else steps.stop
        )
        for start in range(steps.start, steps.stop, steps_a_part):
            part = range(start, min(start + steps_a_part, steps.stop))
            with self._looking_ahead(copy_readers, part):
                yield from prefetch(lambda item: self._load(*item, schedule), self._items(part), depth, threads)

    def turns(self, step: int) -> list[tuple[Split, int]]:
        """Return the splits of a step's batch, each with the number of earlier steps that it has been in.

        Splits of one kind take turns, so that every source meets every target equally often.
        """
        kinds = defaultdict(list)
        for split in self.splits:
            kinds[split.purpose, split.domain.is_target].append(split)
        turns = []
        period = 1
        for splits in kinds.values():
            rounds, place = divmod(step // period, len(splits))
            turns.append((splits[place], rounds * period + step % period))
            period *= len(splits)
        return turns

    @property
    def fewest_videos_ahead(self) -> int:
        """Return how many videos of each split are loaded ahead, however small a batch is.

        PyAV decodes a video on one core, so this many keep all cores busy.
        """
        return 2 * self.context.threads if self._pyav_readers else 0

    @property
    def _readers(self) -> set[Reader]:
        return {reader for split in self.splits for reader in split.readers.values()}

    @property
    def _pyav_readers(self) -> list[ClipReader]:
        return [reader for reader in self._readers if type(reader) is ClipReader and reader.decoder.name == "pyav"]

    @property
    def _videos_a_batch(self) -> int:
        """Return the number of videos that each split gives to one of this rank's batches."""
        return len(self._positions(0)[0])

    def _items(self, steps: range) -> Iterator[tuple[int, int]]:
        return ((step, micro) for step in steps for micro in range(self.train.accumulation))

    def _positions(self, micro: int) -> tuple[Rows, NDArray[np.bool_]]:
        """Return a batch's positions in the global batch, and which of them are not padding."""
        context = self.context
        accumulation = self.train.accumulation
        return share_of(self.train.batch_size, context.rank * accumulation + micro, context.world_size * accumulation)

    def _draw(self, split: Split, draws: Rows) -> tuple[Rows, list[Seeds]]:
        """Return the place in the split of each draw's video, and the seeds of its one or two views."""
        if self.train.balance and split.labels is not None:
            places = balanced_rows_at(self.seed, split.name, draws, split.places_by_class)
        else:
            places = rows_at(self.seed, split.name, draws, len(split.rows))
        seeds = [derive(self.seed, split.name, draws)]
        if self.second_view and split.labels is None:
            seeds.append(derive(self.seed, split.name, "again", draws))
        return places, seeds

    @contextmanager
    def _looking_ahead(self, readers: Sequence[ClipReader], steps: range) -> Iterator[None]:
        """Tell the `readers` what this rank will draw from them in these `steps`."""
        memory_a_core = psutil.virtual_memory().total / cpu_count()
        bytes_a_core = min(_LOOK_AHEAD_BYTES_A_CORE, int(_LOOK_AHEAD_SHARE_OF_MEMORY * memory_a_core))
        with ExitStack() as stack:
            for reader in readers:
                drawn = [self._draws_of(split, steps) for split in self.splits if reader in split.readers.values()]
                rows, seeds = map(np.concatenate, zip(*drawn, strict=True))
                memory = bytes_a_core * self.context.threads // len(readers)
                stack.enter_context(reader.expecting(rows, seeds, memory))
            yield

    def _draws_of(self, split: Split, steps: range) -> tuple[Rows, Seeds]:
        """Return the row and the seed of every view that this rank takes of the split in these `steps`, in order."""
        turns = np.array([turn for step in steps for taken, turn in self.turns(step) if taken is split], np.int64)
        positions = np.concatenate([self._positions(micro)[0] for micro in range(self.train.accumulation)])
        places, seeds = self._draw(split, (turns[:, None] * self.train.batch_size + positions).ravel())
        return split.rows[places.astype(np.int64)].repeat(len(seeds)), np.stack(seeds, axis=1).ravel()

    def _load(self, step: int, micro: int, schedule: range) -> MicroBatch:
        began = time.perf_counter()
        size = self.train.batch_size
        positions, valid = self._positions(micro)
        loaded = []
        total_bytes = 0
        second_view = None
        for split, turn in self.turns(step):
            places, (seeds, *second_seeds) = self._draw(split, turn * size + positions)
            videos, bytes_read = split.load(places, valid, size, seeds)
            loaded.append(videos)
            total_bytes += bytes_read
            if second_seeds:
                second_view, bytes_read = split.load(places, valid, size, second_seeds[0])
                total_bytes += bytes_read
        batch = Batch(loaded, (step - schedule.start) / len(schedule), self.context, second_view)
        count = int(valid.sum()) * len(loaded)
        return MicroBatch(batch, count, count * self.splits[0].frames_a_video, total_bytes, time.perf_counter() - began)
