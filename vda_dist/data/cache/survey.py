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
from vda_dist.data.cache.layout import INPUTS, CacheFile, our_files
from vda_dist.data.cache.store import Keys, Store, among

_SHOWN_KINDS = ("videos", "features", "boxes")


@dataclass(frozen=True)
class CachedData:
    """What is held of one input, in bytes. `features` includes motion and flow. A shared video counts in each."""

    name: str
    bytes: int
    videos: int
    features: int
    boxes: int
    last_used: str  # In ISO 8601
    in_use: bool


@dataclass(frozen=True)
class CacheContents:
    """`data` starts with the latest. `leftovers` are the bytes that nothing uses, such as an earlier release's."""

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
        return round(self.sizes[among(self.owners, ascending)].sum())


def store_sizes(cache: Location, files: list[CacheFile]) -> list[StoreSizes]:
    sizes, found = {cache / file.path: file.size for file in files if file.part == "records"}, []
    for folder in dict.fromkeys(file.parent for file in sizes):
        owners, shares = [np.empty(0, np.uint64)], [np.empty(0)]
        store = Store(folder, read_only=True)
        for shard, table in store.tables():
            own = table["size"].to_numpy()
            owners.append(table["owner"].to_numpy())
            shares.append(own + max(sizes.get(folder / store.file_name(shard), 0) - int(own.sum()), 0) / len(own))
        found.append(StoreSizes(Store(folder), np.concatenate(owners), np.concatenate(shares)))
    return found


def input_sizes(files: list[CacheFile]) -> Counter[str]:
    """The bytes in each input's own folder, by the folder's name."""
    sizes = Counter[str]()
    for file in files:
        if file.part == "inputs":
            sizes[PurePosixPath(file.path).relative_to(INPUTS).parts[0]] += file.size
    return sizes


def survey(cache: Location, limit: int) -> CacheContents:
    files = our_files(cache)
    stores, own = store_sizes(cache, files), input_sizes(files)
    held = {name for holder in live_holders(cache).values() for name in holder.inputs}
    claims, data = {claim: claim.ids() for claim in Claim.every(cache)}, []
    for claim, ids in claims.items():
        (name, used), kinds = claim.name_and_last_use(), Counter[str]()
        for each in stores:
            kinds[each.store.folder.parent.name] += each.of(ids)
        size, when = kinds.total() + own[claim.folder.name], datetime.fromtimestamp(used, UTC).isoformat()
        kinds["features"] += kinds.pop("flow", 0)
        videos, features, boxes = (kinds[kind] for kind in _SHOWN_KINDS)
        data.append(CachedData(name, size, videos, features, boxes, when, claim.folder.name in held))
    total, backbones = sum(file.size for file in files), sum(file.size for file in files if file.part == "backbones")
    claimed = union(*claims.values())
    unclaimed = sum(round(each.sizes.sum()) - each.of(claimed) for each in stores)
    leftovers = unclaimed + sum(file.size for file in files if file.part == "leftovers")
    data.sort(key=lambda each: each.last_used, reverse=True)
    return CacheContents(str(cache), total, limit, data, backbones, leftovers)
