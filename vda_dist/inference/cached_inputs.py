"""The features and boxes that training left in the cache, for prediction. It only reads, and needs no cache."""

import io
import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from vda_dist.config.schema import Config, default_cache
from vda_dist.core.storage import Location
from vda_dist.data.boxes.box_index import Boxes
from vda_dist.data.boxes.detection import box_store, unpacked
from vda_dist.data.cache.records import Lookup
from vda_dist.data.cache.store import Keys, Store
from vda_dist.data.loading.feature_cache import feature_store, view_keys
from vda_dist.data.loading.streams import Stream
from vda_dist.video.views import DecoderName
from vda_dist.video.windows.cutting import Window


def cache_of(config: Config) -> Location:
    """Return the run's cache if it is a folder on this machine, and otherwise the default cache.

    A remote one is never used, so that a stored config cannot make prediction contact an address.
    """
    cache = Location.parse(config.cache) if config.cache else None
    if cache and not cache.scheme and os.path.isdir(cache.path):
        return cache
    return Location.parse(default_cache())


class CachedInputs:
    """Looks windows up in the cache. Each method returns one value for each window, or None where there is none."""

    def __init__(self, cache: Location, config: Config) -> None:
        self._cache = cache
        self._config = config
        self._lookups: dict[str, Lookup] = {}

    def features(self, stream: Stream, windows: Sequence[Window], device: torch.device) -> list[Tensor | None]:
        """Return the features of each window's central view."""
        if stream.extractor is None:
            return [None] * len(windows)

        decoder: DecoderName = next((window.decoder for window in windows if window.picture_key is not None), "pyav")

        def open_store() -> Store:  # This is slow, because the store's key hashes the backbone's weights.
            return feature_store(self._cache, stream.cache_key(), stream.sampling, decoder)

        records = self._find(f"{stream.name}/{decoder}", open_store, windows, lambda keys: view_keys(keys, 0))
        return [
            torch.from_numpy(np.load(io.BytesIO(record))).to(device).float() if record else None for record in records
        ]

    def boxes(self, windows: Sequence[Window]) -> list[Boxes | None]:
        """Return each window's detected boxes, [1, key frames, MAX_BOXES, 5]."""
        records = self._find("boxes", lambda: box_store(self._cache, self._config.masks), windows, lambda keys: keys)
        return [unpacked([record]) if record else None for record in records]

    def _find(
        self, name: str, open_store: Callable[[], Store], windows: Sequence[Window], record_keys: Callable[[Keys], Keys]
    ) -> list[bytes | None]:
        """Return each window's record. `record_keys` turns the windows' picture keys into the store's keys.

        The store is opened when it is first needed, and is then kept under `name`.
        """
        picture_keys = [window.picture_key for window in windows if window.picture_key is not None]
        if not picture_keys:
            return [None] * len(windows)
        if name not in self._lookups:
            self._lookups[name] = Lookup(open_store().folder)
        keys = record_keys(np.array(picture_keys, np.uint64))
        records = iter(self._lookups[name].contents(keys.tolist()))
        return [None if window.picture_key is None else next(records) for window in windows]
