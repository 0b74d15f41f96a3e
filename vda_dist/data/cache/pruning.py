"""Freeing the cache, beside the jobs that use it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.errors import UserError, suggest
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import NO_IDS, Claim, union
from vda_dist.data.cache.holds import EXPIRY_SECONDS, Hold, live_holders
from vda_dist.data.cache.layout import HOLDS, INPUTS, CacheFile, our_files
from vda_dist.data.cache.store import Keys, Store, among
from vda_dist.data.cache.survey import input_sizes, store_sizes
from vda_dist.data.dataset.dataset import INDEX, Dataset

_INDEXES_KEPT = 8  # Of one input: its subsets, and its earlier states
_WRITING_SECONDS = 60  # An unfinished file that is younger may be of a job that is only starting.
_PARTIAL_SECONDS = 24 * 3600  # Beside a running job, an unfinished file is stale after this long.


class Pruning:
    """One pass over a cache. `own` is the hold of the job that makes the pass as it ends, if one does."""

    def __init__(self, cache: Location, own: Hold | None = None) -> None:
        self._cache, self._own, self._files = cache, own, our_files(cache)
        self._others = [holder for name, holder in live_holders(cache).items() if not own or name != own.file.name]

    @property
    def size(self) -> int:
        """The bytes of our files."""
        return sum(file.size for file in self._files)

    def tidy(self) -> None:
        """Delete the files that dead jobs left, and each input's oldest indexes."""
        holds = (file for file in self._files if file.part == "holds")
        self._delete(file for file in holds if time.time() - file.modified > EXPIRY_SECONDS)
        partial = (file for file in self._files if _is_partial(file))
        self._delete(file for file in partial if time.time() - file.modified > _PARTIAL_SECONDS)
        indexes = defaultdict(list)
        for file in sorted(self._files, key=lambda file: -file.modified):
            if file.part == "inputs" and file.path.endswith(f"/{INDEX}"):
                indexes[file.path.split("/")[1]].append(os.path.dirname(file.path))
        held = {name for holder in self._others for name in holder.inputs}
        old = {folder for name, own in indexes.items() if name not in held for folder in own[_INDEXES_KEPT:]}
        self._delete(file for file in self._files if os.path.dirname(file.path) in old)

    def down_to(self, keep: int) -> None:
        """Free what nothing uses, and then what was used longest ago, until `keep` bytes are left or all is in use."""
        self._delete_leftovers()
        self._sweep_unclaimed()
        for step in (self._drop_idle, self._drop_former_videos, self._drop_former_settings):
            if self.size > keep:
                step(keep)

    def remove(self, data: Location) -> list[str]:
        """Delete all that was made from the videos of the inputs at or below `data`. Returns those inputs' names."""
        names = {claim: claim.name_and_last_use()[0] for claim in Claim.every(self._cache)}
        named = [claim for claim, name in names.items() if _is_within(name, data)]
        if not named and not any(file.part == "leftovers" for file in self._files):
            hint = suggest(str(data), names.values())
            raise UserError(f"{self._cache} holds nothing of {data}.{hint} `vda cache` lists the names.")
        doomed, held = union(*(claim.ids() for claim in named)), self._held()
        doomed = union(doomed, *(self._cut_from(doomed, claim) for claim in names if claim not in named))
        sharing = {claim: ids for claim in names if among(ids := claim.ids(), doomed).any()}
        if busy := [names[claim] for claim in {*named, *sharing} if claim.folder.name in held]:
            raise UserError(f"A running job uses these videos, through {busy[0]}. Wait for it to end, or stop it.")
        self._delete_leftovers()  # An earlier release's files do not say which data they are of.
        while self._sweep(lambda owners: among(owners, doomed)):
            pass  # Another job may have merged some of them into a new shard meanwhile.
        for claim in {*named, *sharing}:
            spared = claim not in named and not among(sharing[claim], doomed).all()
            self._delete(file for file in self._files_of(claim) if not spared or file.path.endswith(".jpg"))
        self._sweep_unclaimed()
        return sorted(names[claim] for claim in named)

    def _cut_from(self, originals: Keys, claim: Claim) -> Keys:
        """An input's videos that may be segments of `originals`: all that its indexes do not trace to others."""
        indexes = [self._cache / file.path for file in self._files_of(claim) if file.path.endswith(f"/{INDEX}")]
        if not indexes or not among(ids := claim.ids(), originals).any():
            return NO_IDS
        for index in indexes:
            with suppress(UserError):  # A damaged one traces nothing.
                if dataset := Dataset.find(index.parent):
                    table = dataset.table("original", "record", "content_id")
                    table = table.filter(~among(table["original"].to_numpy(), originals))
                    ids = ids[~among(ids, union(*(column.to_numpy() for column in table.columns)))]
        return ids

    def _delete_leftovers(self) -> None:
        """What was written since the oldest running job began may be that job's."""
        since = min((holder.began - 1 for holder in self._others), default=np.inf)
        stale = [file for file in self._files if file.part == "leftovers" and file.modified < since]
        self._delete(file for file in stale if not _is_partial(file) or time.time() - file.modified > _WRITING_SECONDS)
        live = {f"{HOLDS}/{name}" for name in live_holders(self._cache)}
        self._delete(file for file in self._files if file.part == "holds" and file.path not in live)

    def _drop_idle(self, keep: int) -> None:
        """Inputs that no job holds, and backbones, in order of last use."""
        held, since = self._held(), self._oldest_start()
        claims = {claim: claim.ids() for claim in Claim.every(self._cache)}
        idle: list[tuple[float, Claim | CacheFile]]
        idle = [(claim.name_and_last_use()[1], claim) for claim in claims if claim.folder.name not in held]
        idle += [(file.modified, file) for file in self._files if file.part == "backbones" and file.modified < since]
        stores, own, left = store_sizes(self._cache, self._files), input_sizes(self._files), self.size
        for _, oldest in sorted(idle, key=lambda each: each[0]):
            if left <= keep and keep:
                break
            if isinstance(oldest, CacheFile):
                left -= oldest.size
                self._delete([oldest])
            elif oldest.folder.name not in self._held():  # A job may have begun meanwhile.
                freed = claims.pop(oldest)
                for ids in claims.values():
                    freed = freed[~among(freed, ids)]
                left -= own[oldest.folder.name] + sum(each.of(freed) for each in stores)
                self._delete(self._files_of(oldest))
        self._sweep_unclaimed()

    def _drop_former_videos(self, keep: int) -> None:
        """Videos that this job's inputs once had, such as a camera's deleted recordings."""
        others = {name for holder in self._others for name in holder.inputs}
        for name, ids in self._own.ids.items() if self._own else ():
            if name not in others:
                Claim(self._cache / INPUTS / name).reduce_to(union(*ids))
        self._sweep_unclaimed()

    def _drop_former_settings(self, keep: int) -> None:
        """Features and boxes of a backbone or a detector that no running job has opened, in order of last use."""
        since = self._oldest_start()
        marks = [file for file in self._files if file.part == "records" and file.path.endswith("/used")]
        for mark in sorted(marks, key=lambda file: file.modified):
            if self.size > keep and mark.modified < since:
                self._delete(file for file in self._files if file.path.startswith(mark.path.removesuffix("used")))

    def _sweep_unclaimed(self) -> None:
        """A job claims videos before it writes their records, so the shards are listed before the claims are read."""
        self._files = our_files(self._cache)
        claimed = union(*(claim.ids() for claim in Claim.every(self._cache)))
        self._sweep(lambda owners: ~among(owners, claimed))

    def _sweep(self, is_doomed: Callable[[Keys], NDArray[np.bool_]]) -> bool:
        """Delete records by their owner, and say whether there were any. Shards that have others are written again."""
        listed, found = defaultdict[Location, set[str]](set), False
        for file in (self._cache / file.path for file in self._files if file.part == "records"):
            listed[file.parent].add(file.name)
        for folder, names in listed.items():
            store = Store(folder)
            for shard, table in store.tables():
                if store.file_name(shard) in names and (doomed := is_doomed(table["owner"].to_numpy())).any():
                    store.replace({shard: table.filter(~doomed)})
                    found = True
            store.merge()
            if not store.shards() and not self._others:
                (folder / "used").delete()
                self._delete_empty(folder)
        self._files = our_files(self._cache)
        return found

    def _held(self) -> set[str]:
        return {name for holder in live_holders(self._cache).values() for name in holder.inputs}

    def _oldest_start(self) -> float:
        """A second is taken off, as a file's time may be rounded down."""
        return min((holder.began - 1 for holder in live_holders(self._cache).values()), default=np.inf)

    def _files_of(self, claim: Claim) -> list[CacheFile]:
        folder = f"{INPUTS}/{claim.folder.name}/"
        return [file for file in self._files if file.path.startswith(folder)]

    def _delete(self, files: Iterable[CacheFile]) -> None:
        doomed = set(files)
        for file in doomed:
            (self._cache / file.path).delete()
        for folder in {(self._cache / file.path).parent for file in doomed}:
            self._delete_empty(folder)
        self._files = [file for file in self._files if file not in doomed]

    def _delete_empty(self, folder: Location) -> None:
        """Not beside a running job, which may be about to write there."""
        is_alone = not folder.scheme and live_holders(self._cache).keys() <= {self._own and self._own.file.name}
        while is_alone and folder != self._cache:
            with suppress(OSError):  # It is not empty.
                os.rmdir(folder.path)
            folder = folder.parent


def _is_partial(file: CacheFile) -> bool:
    return file.path.endswith((".partial", ".probe"))


def _is_within(name: str, data: Location) -> bool:
    """An address's options are not part of its name."""
    path = name.partition("?")[0] if data.scheme else name
    return f"{path}/".startswith(f"{data.scheme}://{data.path}/" if data.scheme else f"{data.path.rstrip('/')}/")
