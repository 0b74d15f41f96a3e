"""Which stretch of which recording a video shows, whatever its name and however it is listed or packed."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.events import Listener
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.cache.store import Keys
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.packing.cached_dataset import ENTRY, CachedDataset
from vda_dist.data.packing.content_ids import content_id_of, hashes_of
from vda_dist.data.sources.listing import Listing
from vda_dist.data.sources.named_folders import ROUNDING
from vda_dist.video.entries import Entry, Span

_WHOLE = Span(0.0, math.inf)
_ROW = np.dtype([("content_id", np.uint64), ("original", np.uint64), ("span", np.float64, 2)])
_Row = tuple[int, int, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Footage:
    """Each video's content id, the hash of its original, and its start and end in the original, [videos, 2]."""

    content_ids: Keys
    originals: Keys
    spans: NDArray[np.float64]

    @staticmethod
    def of(videos: Dataset | Listing, listen: Listener) -> "Footage":
        """Return the footage of `videos`, in their order. The files of a listing are read to hash them."""
        if isinstance(videos, Listing):
            hashes = hashes_of(videos.root, videos.entries, None, thread_map, listen)
            readable = (0 if isinstance(hashed, str) else hashed for hashed in hashes)
            rows = _listed(videos.root, zip(readable, videos.entries, strict=True))
        elif isinstance(videos, CachedDataset):
            stored = _values(videos, "original", "entry")
            rows = _listed(videos.root, ((hashed, ENTRY.validate_json(entry)) for hashed, entry in stored))
        else:
            rows = _packed(videos)
        table = np.fromiter(rows, _ROW)
        return Footage(*(table[name].copy() for name in _ROW.names or ()))

    @staticmethod
    def joined(parts: Sequence["Footage"]) -> "Footage":
        """Join `parts`, with each video once, in an order that depends only on the videos."""
        ids, originals, spans = map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True))
        rows = np.unique(ids, return_index=True)[1]
        return Footage(ids[rows], originals[rows], spans[rows])

    def among(self, other: "Footage") -> NDArray[np.bool_]:
        """Return whether each video is one of `other`, or shares frames with one."""
        found = np.isin(self.content_ids, other.content_ids)
        rows_by_original = defaultdict[int, list[int]](list)
        for row in np.flatnonzero(np.isin(other.originals, self.originals)).tolist():
            rows_by_original[int(other.originals[row])].append(row)
        spans = {original: other.spans[rows].T for original, rows in rows_by_original.items()}
        for row in np.flatnonzero(~found & np.isin(self.originals, other.originals)).tolist():
            start, end = self.spans[row]
            starts, ends = spans[int(self.originals[row])]
            found[row] = (np.minimum(ends, end) - np.maximum(starts, start) > ROUNDING).any()
        return found


def _listed(root: Location, videos: Iterable[tuple[int, Entry]]) -> Iterator[_Row]:
    """Yield a row for each pair of hash and entry. A member of a packed dataset counts as its original."""
    members: dict[str, dict[int, _Row]] = {}
    for hashed, entry in videos:
        original = hashed
        span = entry.span or _WHOLE
        if entry.member:
            folder = os.path.dirname(entry.member.archive)
            if folder not in members:
                members[folder] = _by_packed_hash(root / folder if folder else root)
            if packed := members[folder].get(hashed):
                if not entry.span:
                    yield packed
                    continue
                original = packed[1]
        yield content_id_of(original, entry), original, (span.start, span.end)


def _by_packed_hash(folder: Location) -> dict[int, _Row]:
    """Return the rows of the dataset in `folder`, if there is one, by the hash of each packed video."""
    if not (dataset := Dataset.find(folder)):
        return {}
    return dict(zip(dataset.packed_hashes().tolist(), _packed(dataset), strict=True))


def _packed(dataset: Dataset) -> Iterator[_Row]:
    """Yield a row for each video. A segment packed by release 0.1.0 names no original, so it counts as one."""
    for content_id, original, start, end in _values(dataset, "content_id", "original", "start", "end"):
        if original is None or start is None:
            yield content_id, content_id, (_WHOLE.start, _WHOLE.end)
        else:
            yield content_id, original, (start, end)


def _values(dataset: Dataset, *columns: str) -> Iterator[tuple[Any, ...]]:
    for batch in dataset.batches(*columns):
        yield from zip(*batch.to_pydict().values(), strict=True)
