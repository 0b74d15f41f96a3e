"""What a stream's extractor makes of fixed views of each video, computed once and shared by runs and datasets.

View 0 is the central view. View v of a video is seeded by v and the video's content, so runs with other seeds share it.
"""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from vda_dist.config.schema import Sampling
from vda_dist.core.distributed import DistributedContext, to_device
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Listener, Note, Progress
from vda_dist.core.seeds import Seeds, derive, uniform
from vda_dist.core.storage import Location
from vda_dist.data.cache.layout import store_of
from vda_dist.data.cache.records import Positions, Records
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import ABSENT, Keys, Store
from vda_dist.data.loading.prefetch import prefetch
from vda_dist.data.loading.readers import ClipReader, Loaded, read_together
from vda_dist.video.views import DecoderName, LazyViews, Rows, Views

VERSION = 2  # Part of the key. Raise it when the layout, the plan or a decoder changes its output.
_BYTES_A_PASS = 1 << 24


def feature_store(cache: Location, extractor_key: str, sampling: Sampling, decoder: DecoderName) -> Store:
    return store_of(cache, "features", VERSION, extractor_key, astuple(sampling), decoder)


def view_keys(picture_keys: Keys, view: int, crop_apart: bool = False) -> Keys:
    return derive(picture_keys, view, "cropped apart") if crop_apart and view else derive(picture_keys, view)


def npy(values: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


class FeatureCache:
    """A `Reader` that picks among `views` cached views. `build` must finish before the first `read`.

    The record of view v of a row has the position v x videos + row. One that is lost or damaged is computed again.
    """

    def __init__(
        self, cache: Location, clips: ClipReader, extractor_key: str, views: int, context: DistributedContext
    ) -> None:
        self.index, self.sampling = clips.index, clips.sampling
        self._clips, self._views, self._context, self._cache = clips, views, context, cache
        self._store = feature_store(cache, extractor_key, clips.sampling, clips.decoder.name)
        self.pass_size, self.is_remote = clips.pass_size, bool(cache.scheme)

    def build(self, extract: nn.Module, task: str, listen: Listener, others: Sequence["Other"] = ()) -> None:
        """Compute the records that are missing, shared among the ranks.

        `others` are other streams of the dataset. While a video is decoded, they get the central views that they lack.
        """
        context, store, self._extract = self._context, self._store, extract
        pictures, apart = self.index.picture_keys, self._clips.crop_apart
        keys = np.concatenate([view_keys(pictures, view, apart) for view in range(self._views)])
        if context.is_main:
            store.mark_used()
        places = context.on_main(partial(store.locate, keys))
        if len(missing := np.flatnonzero(places["shard"] == ABSENT)):
            missing = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])  # Copies share their records.
            self._fill(keys, missing, task, listen, others)
            places = context.on_main(partial(store.locate, keys))
        self._records = Records(store, keys, places)
        # Only the main rank reads it, so that no more than one mends it.
        self._record = np.load(io.BytesIO(context.on_main(lambda: self._read(np.arange(1))[0])))
        self.pass_size = min(max(_BYTES_A_PASS // self._record.nbytes, 1), 64)

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        views = np.zeros_like(rows)
        if seeds is not None:
            views = (uniform(seeds, "view", 1)[:, 0] * self._views).astype(np.int64)
        records = self._read(views.astype(np.int64) * len(self.index) + rows)
        values = bytearray().join(memoryview(record)[-self._record.nbytes :] for record in records)
        features = np.frombuffer(values, self._record.dtype).reshape(-1, *self._record.shape)
        inputs = to_device(features, self._context.device).float()
        return Loaded(inputs, LazyViews(partial(self._views_of, rows, views)), features.nbytes)

    def _read(self, positions: Positions) -> list[bytes]:
        return self._records.read(positions, lambda lost: list(self._computed(self._records.keys, lost)))

    def _views_of(self, rows: Rows, views: Rows) -> Views:
        planned, central = self._clips.views(rows, self._seeds(rows, views)), self._clips.views(rows, None)
        for mixed, replacement in zip(vars(planned).values(), vars(central).values(), strict=True):
            mixed[views == 0] = (replacement[:, None] if mixed.ndim > replacement.ndim else replacement)[views == 0]
        return planned

    def _seeds(self, rows: Rows, views: Rows | int) -> Seeds:
        return derive(self.index.content_ids[rows], "cached view", views)

    def _fill(self, keys: Keys, missing: Positions, task: str, listen: Listener, others: Sequence["Other"]) -> None:
        riders = [rider for rider in (cache._rider(extract) for cache, extract in others) if rider.lacks.any()]
        context, size = self._context, min(max(32, math.ceil(len(missing) / self._views / 512)), 512)
        shards = [missing[at : at + size] for at in range(0, len(missing), size)]
        if len(shards) > 1:
            self._check_room(len(missing) * len(next(self._computed(keys, missing[:1])).content), task, listen)
        for done in range(0, len(shards), context.world_size):  # In rounds, so that no collective times out.
            listen(Progress(task, done, len(shards), kept=done > 0))
            if done + context.rank < len(shards):
                self._store.add(self._computed(keys, shards[done + context.rank], ahead=True, riders=riders))
                for rider in riders:
                    rider.cache._store.add(rider.made)
                    rider.made.clear()
            context.barrier()
        for cache in (self, *(rider.cache for rider in riders)):
            cache._extract.cpu()
            if context.is_main:
                cache._store.merge(self._beat)
        listen(Progress(task, len(shards), len(shards)))

    def _rider(self, extract: nn.Module) -> "_Rider":
        self._extract, keys = extract, view_keys(self.index.picture_keys, 0)
        return _Rider(self, keys, self._context.on_main(lambda: self._store.locate(keys)["shard"] == ABSENT), [])

    def _check_room(self, needed: int, task: str, listen: Listener) -> None:
        if needed > (free := self._context.broadcast(self._cache.free_bytes())):
            raise UserError(
                f"cache: {needed / 1e9:.3g} GB are needed for the {task.lower()}, and {self._cache} has "
                f"{free / 1e9:.3g} GB free. Run `vda cache prune`, or choose another cache, or lower backbone.views, "
                "or freeze all of the backbone or none of it."
            )
        if needed > 1e9:
            listen(Note(f"{task} will take {needed / 1e9:.3g} GB."))

    def _computed(
        self, keys: Keys, positions: Positions, ahead: bool = False, riders: Sequence["_Rider"] = ()
    ) -> Iterator[Record]:
        """With `ahead`, another thread decodes the next videos meanwhile."""

        def load(part: Positions) -> tuple[Positions, list[_Rider], list[Tensor]]:
            view, rows = int(part[0]) // len(self.index), part % len(self.index)
            if along := [rider for rider in riders if not view and rider.lacks[rows].all()]:
                return part, along, read_together([self._clips, *(rider.cache._clips for rider in along)], rows)
            return part, [], [self._clips.read(rows, self._seeds(rows, view) if view else None).inputs]

        size = min(cache._clips.pass_size for cache in (self, *(rider.cache for rider in riders)))
        runs = np.split(positions, np.flatnonzero(np.diff(positions // len(self.index))) + 1)  # Of one view each
        parts = [run[at : at + size] for run in runs for at in range(0, len(run), size)]
        for part, along, (own, *theirs) in prefetch(load, parts, depth=1) if ahead else map(load, parts):
            for rider, clips in zip(along, theirs, strict=True):
                rider.made.extend(rider.cache._extracted(rider.keys, part, clips))
            yield from self._extracted(keys, part, own)

    def _extracted(self, keys: Keys, part: Positions, clips: Tensor) -> Iterator[Record]:
        extract = self._extract.to(self._context.device)
        # Rounding depends on the size of a batch. A CPU is as fast on one video, whose features are then its own.
        together = len(clips) if self._context.device.type == "cuda" else 1
        features = np.concatenate([extract(each).cpu().contiguous().numpy() for each in clips.split(together)])
        self._beat()
        if not np.isfinite(features).all():
            raise VdaError("The frozen backbone gave features that are not finite. Check its weights.")
        owners = self.index.content_ids[part % len(self.index)].tolist()
        return map(Record, keys[part].tolist(), owners, map(npy, features))

    def _beat(self) -> None:
        self._context.heartbeat.batches += 1


Other = tuple[FeatureCache, nn.Module]  # A stream's cache, and its extractor


@dataclass(frozen=True)
class _Rider:
    """A cache that is filled along with another. `keys` and `lacks` go by row, and `made` is not yet stored."""

    cache: FeatureCache
    keys: Keys
    lacks: NDArray[np.bool_]
    made: list[Record]
