"""Which videos each named input has had. A record stays in the cache for as long as an input claims its video."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.data.cache import holds
from vda_dist.data.cache.layout import INPUTS, tag
from vda_dist.data.cache.store import Keys, among

NO_IDS: Keys = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Claim:
    """An input's folder in the cache. Each file of content ids in it is named after its own hash."""

    folder: Location

    @staticmethod
    def of(cache: Location, data: Location) -> "Claim":
        return Claim(cache / INPUTS / digest(str(data)))

    @staticmethod
    def every(cache: Location) -> list["Claim"]:
        folders = (cache / INPUTS / name for name in (cache / INPUTS).names())
        return [Claim(folder) for folder in folders if any(name.endswith(".ids") for name in folder.names())]

    def name_and_last_use(self) -> tuple[str, float]:
        """Return the input's name, and when it was last used, in seconds since 1970."""
        try:
            stored = (self.folder / "name.json").read_json()
            return str(stored["name"]), float(stored["used"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):  # The input's next use writes it again.
            return f"unnamed ({self.folder.name})", 0.0

    def ids(self) -> Keys:
        """Return the content ids that the input claims, in ascending order."""
        return union(*self._parts().values())

    def extend(self, ids: Keys) -> None:
        """Claim these `ids` too."""
        parts = self._parts()
        if not any(among(ids, part).all() for part in parts.values()):
            self._replace(list(parts), union(ids, *parts.values()))

    def reduce_to(self, ids: Keys) -> None:
        """Claim only these `ids`."""
        self._replace(list(self._parts()), ids)

    def _replace(self, names: list[str], ids: Keys) -> None:
        """Replace the files `names` with one file of `ids`. A file that another job has added meanwhile stays."""
        content = ids.tobytes()
        new_name = _name_of(content)
        (self.folder / new_name).write(content)
        for name in set(names) - {new_name}:
            (self.folder / name).delete()

    def _parts(self) -> dict[str, Keys]:
        """Return the ids in each file, by its name.

        A damaged file claims nothing. A file that vanishes has been replaced, so the folder is then read again.
        """
        while True:
            with suppress(FileNotFoundError):
                stored = {name: (self.folder / name).read() for name in self.folder.names() if name.endswith(".ids")}
                return {
                    name: np.frombuffer(content, np.uint64) if _name_of(content) == name else NO_IDS
                    for name, content in stored.items()
                }


def reserve(cache: Location, data: Location) -> None:
    """Keep what the input at `data` had before from being freed, while this job finds out what it has now."""
    if hold := holds.current.get():
        hold.add(Claim.of(cache, data).folder.name, NO_IDS)


def claim(cache: Location, data: Location, ids: Keys) -> None:
    """Note that the input at `data` has these videos and is in use. Call it before writing any record of them."""
    input_claim = Claim.of(cache, data)
    ids = union(ids)
    tag(cache)
    if hold := holds.current.get():
        hold.add(input_claim.folder.name, ids)
    (input_claim.folder / "name.json").write_json({"name": str(data), "used": time.time()})
    input_claim.extend(ids)


def union(*ids: Keys) -> Keys:
    """Return the distinct `ids` in ascending order. `np.unique` would take several times the memory."""
    joined = np.concatenate([NO_IDS, *ids])
    joined.sort(kind="stable")
    is_first = np.concatenate([np.ones(min(len(joined), 1), bool), joined[1:] != joined[:-1]])
    return joined[is_first]


def _name_of(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:32]}.ids"
