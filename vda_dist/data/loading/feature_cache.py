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
    """Return the cache key of one view of each video."""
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
        self.index = clips.index
        self.sampling = clips.sampling
        self._clips = clips
        self._views = views
        self._context = context
        self._cache = cache
        self._store = feature_store(cache, extractor_key, clips.sampling, clips.decoder.name)
        self.pass_size = clips.pass_size
        self.is_remote = bool(cache.scheme)

    def build(self, extract: nn.Module, task: str, listen: Listener, others: Sequence["Other"] = ()) -> None:
        """Compute the records that are missing, shared among the ranks.

        `others` are other streams of the dataset. While a video is decoded, they get the central views that they lack.
        """
        context = self._context
        store = self._store
        self._extract = extract
        picture_keys = self.index.picture_keys
        crop_apart = self._clips.crop_apart
        keys = np.concatenate([view_keys(picture_keys, view, crop_apart) for view in range(self._views)])
        if context.is_main:
            store.mark_used()
        places = context.on_main(partial(store.locate, keys))
        missing = np.flatnonzero(places["shard"] == ABSENT)
        if len(missing):
            missing = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])  # Copies share their records.
            self._fill(keys, missing, task, listen, others)
            places = context.on_main(partial(store.locate, keys))
        self._records = Records(store, keys, places)
        # Only the main rank reads it, so that no more than one mends it.
        self._first_record = np.load(io.BytesIO(context.on_main(lambda: self._read(np.arange(1))[0])))
        self.pass_size = min(max(_BYTES_A_PASS // self._first_record.nbytes, 1), 64)

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        views = np.zeros_like(rows)
        if seeds is not None:
            views = (uniform(seeds, "view", 1)[:, 0] * self._views).astype(np.int64)
        records = self._read(views.astype(np.int64) * len(self.index) + rows)
        values = bytearray().join(memoryview(record)[-self._first_record.nbytes :] for record in records)
        features = np.frombuffer(values, self._first_record.dtype).reshape(-1, *self._first_record.shape)
        inputs = to_device(features, self._context.device).float()
        return Loaded(inputs, LazyViews(partial(self._views_of, rows, views)), features.nbytes)

    def _read(self, positions: Positions) -> list[bytes]:
        return self._records.read(positions, lambda lost: list(self._computed(self._records.keys, lost)))

    def _views_of(self, rows: Rows, views: Rows) -> Views:
        """Return the frames, crops and flips of the cached view whose number `views` gives for each row."""
        planned = self._clips.views(rows, self._seeds(rows, views))
        central = self._clips.views(rows, None)
        for mixed, replacement in zip(vars(planned).values(), vars(central).values(), strict=True):
            mixed[views == 0] = (replacement[:, None] if mixed.ndim > replacement.ndim else replacement)[views == 0]
        return planned

    def _seeds(self, rows: Rows, views: Rows | int) -> Seeds:
        return derive(self.index.content_ids[rows], "cached view", views)

    def _fill(self, keys: Keys, missing: Positions, task: str, listen: Listener, others: Sequence["Other"]) -> None:
        """Compute and store the records at the `missing` positions. The ranks take turns by shard."""
        candidates = [cache._as_companion(extract) for cache, extract in others]
        companions = [companion for companion in candidates if companion.is_missing.any()]
        context = self._context
        size = min(max(32, math.ceil(len(missing) / self._views / 512)), 512)
        shards = [missing[at : at + size] for at in range(0, len(missing), size)]
        if len(shards) > 1:
            self._check_room(len(missing) * len(next(self._computed(keys, missing[:1])).content), task, listen)
        for done in range(0, len(shards), context.world_size):  # In rounds, so that no collective times out.
            listen(Progress(task, done, len(shards), kept=done > 0))
            if done + context.rank < len(shards):
                self._store.add(self._computed(keys, shards[done + context.rank], ahead=True, companions=companions))
                for companion in companions:
                    companion.cache._store.add(companion.pending)
                    companion.pending.clear()
            context.barrier()
        for cache in (self, *(companion.cache for companion in companions)):
            cache._extract.cpu()
            if context.is_main:
                cache._store.merge(self._note_progress)
        listen(Progress(task, len(shards), len(shards)))

    def _as_companion(self, extract: nn.Module) -> "_Companion":
        """Prepare this cache to be filled while another cache's videos are decoded."""
        self._extract = extract
        keys = view_keys(self.index.picture_keys, 0)
        return _Companion(self, keys, self._context.on_main(lambda: self._store.locate(keys)["shard"] == ABSENT), [])

    def _check_room(self, needed: int, task: str, listen: Listener) -> None:
        free = self._context.broadcast(self._cache.free_bytes())
        if needed > free:
            raise UserError(
                f"cache: {needed / 1e9:.3g} GB are needed for the {task.lower()}, and {self._cache} has "
                f"{free / 1e9:.3g} GB free. Run `vda cache prune`, or choose another cache, or lower backbone.views, "
                "or freeze all of the backbone or none of it."
            )
        if needed > 1e9:
            listen(Note(f"{task} will take {needed / 1e9:.3g} GB."))

    def _computed(
        self, keys: Keys, positions: Positions, ahead: bool = False, companions: Sequence["_Companion"] = ()
    ) -> Iterator[Record]:
        """Yield the records at `positions`. With `ahead`, another thread decodes the next videos meanwhile."""

        def load(part: Positions) -> tuple[Positions, list[_Companion], list[Tensor]]:
            view = int(part[0]) // len(self.index)
            rows = part % len(self.index)
            served = [companion for companion in companions if not view and companion.is_missing[rows].all()]
            if served:
                readers = [self._clips, *(companion.cache._clips for companion in served)]
                return part, served, read_together(readers, rows)
            return part, [], [self._clips.read(rows, self._seeds(rows, view) if view else None).inputs]

        size = min(cache._clips.pass_size for cache in (self, *(companion.cache for companion in companions)))
        positions_by_view = np.split(positions, np.flatnonzero(np.diff(positions // len(self.index))) + 1)
        parts = [of_view[at : at + size] for of_view in positions_by_view for at in range(0, len(of_view), size)]
        for part, served, stream_clips in prefetch(load, parts, depth=1) if ahead else map(load, parts):
            main_clips, *companion_clips = stream_clips
            for companion, clips in zip(served, companion_clips, strict=True):
                companion.pending.extend(companion.cache._extracted(companion.keys, part, clips))
            yield from self._extracted(keys, part, main_clips)

    def _extracted(self, keys: Keys, part: Positions, clips: Tensor) -> Iterator[Record]:
        extract = self._extract.to(self._context.device)
        # Rounding depends on the size of a batch. A CPU is as fast on one video, so it takes them singly.
        batch_size = len(clips) if self._context.device.type == "cuda" else 1
        features = np.concatenate([extract(batch).cpu().contiguous().numpy() for batch in clips.split(batch_size)])
        self._note_progress()
        if not np.isfinite(features).all():
            raise VdaError("The frozen backbone gave features that are not finite. Check its weights.")
        owners = self.index.content_ids[part % len(self.index)].tolist()
        return map(Record, keys[part].tolist(), owners, map(npy, features))

    def _note_progress(self) -> None:
        self._context.heartbeat.batches += 1


Other = tuple[FeatureCache, nn.Module]  # A stream's cache, and its extractor


@dataclass(frozen=True)
class _Companion:
    """A cache that is filled along with another.

    `keys` and `is_missing` have an item for each row of the dataset. The `pending` records are not yet stored.
    """

    cache: FeatureCache
    keys: Keys
    is_missing: NDArray[np.bool_]
    pending: list[Record]
