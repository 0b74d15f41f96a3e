"""What the cache holds, by the name of the data that it was made from."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import Claim, union
from vda_dist.data.cache.holds import live_holders
from vda_dist.data.cache.layout import INPUTS, CacheFile, cache_files
from vda_dist.data.cache.store import Keys, Store, among

_SHOWN_KINDS = ("videos", "features", "boxes")


@dataclass(frozen=True)
class CachedData:
    """The bytes cached for one input. `features` includes motion, flow and scores. A shared video counts in each."""

    name: str
    bytes: int
    videos: int
    features: int
    boxes: int
    last_used: str  # In ISO 8601
    in_use: bool


@dataclass(frozen=True)
class CacheContents:
    """A summary of the cache. `data` has the most recently used first. `leftovers` are the bytes that nothing uses."""

    location: str
    bytes: int
    limit: int
    data: list[CachedData]
    backbones: int
    leftovers: int


@dataclass(frozen=True)
class StoreSizes:
    """The owner of each record of a store, and its share of its shard's bytes."""

    store: Store
    owners: Keys
    sizes: NDArray[np.float64]

    def of(self, ascending: Keys) -> int:
        """Return the bytes of the records whose owners are among the `ascending` content ids."""
        return round(self.sizes[among(self.owners, ascending)].sum())


def store_sizes(cache: Location, files: list[CacheFile]) -> list[StoreSizes]:
    sizes = {cache / file.path: file.size for file in files if file.part == "records"}
    found = []
    for folder in dict.fromkeys(file.parent for file in sizes):
        owners = [np.empty(0, np.uint64)]
        shares = [np.empty(0)]
        store = Store(folder, read_only=True)
        for shard, table in store.tables():
            record_sizes = table["size"].to_numpy()
            owners.append(table["owner"].to_numpy())
            shard_size = sizes.get(folder / store.file_name(shard), 0)
            overhead = max(shard_size - int(record_sizes.sum()), 0)
            shares.append(record_sizes + overhead / len(record_sizes))
        found.append(StoreSizes(Store(folder), np.concatenate(owners), np.concatenate(shares)))
    return found


def input_sizes(files: list[CacheFile]) -> Counter[str]:
    """Return the bytes in each input's folder, by the folder's name."""
    sizes = Counter[str]()
    for file in files:
        if file.part == "inputs":
            sizes[PurePosixPath(file.path).relative_to(INPUTS).parts[0]] += file.size
    return sizes


def survey(cache: Location, limit: int) -> CacheContents:
    """Measure what the cache holds for each input."""
    files = cache_files(cache)
    stores = store_sizes(cache, files)
    folder_sizes = input_sizes(files)
    held = {name for holder in live_holders(cache).values() for name in holder.inputs}
    claims = {claim: claim.ids() for claim in Claim.every(cache)}
    data = []
    for claim, ids in claims.items():
        name, used = claim.name_and_last_use()
        kinds = Counter[str]()
        for sizes in stores:
            kind = sizes.store.folder.parent.name
            kinds[kind] += sizes.of(ids)
        size = kinds.total() + folder_sizes[claim.folder.name]
        when = datetime.fromtimestamp(used, UTC).isoformat()
        kinds["features"] += kinds.pop("flow", 0) + kinds.pop("scores", 0)
        videos, features, boxes = (kinds[kind] for kind in _SHOWN_KINDS)
        data.append(CachedData(name, size, videos, features, boxes, when, claim.folder.name in held))
    total = sum(file.size for file in files)
    backbones = sum(file.size for file in files if file.part == "backbones")
    claimed = union(*claims.values())
    unclaimed = sum(round(store.sizes.sum()) - store.of(claimed) for store in stores)
    leftovers = unclaimed + sum(file.size for file in files if file.part == "leftovers")
    data.sort(key=lambda cached: cached.last_used, reverse=True)
    return CacheContents(str(cache), total, limit, data, backbones, leftovers)
