"""What a backbone's frozen part makes of fixed views of each video, computed once and shared by runs.

View 0 is the central view. View v of a video is seeded by v and the video's content, so runs with other
seeds share it. Each view is a folder of WebDataset shards whose records have one size, which makes an
offset a product and an index needless. A shard appears whole or not at all, and every use lists them.
"""

import io
import math
import tarfile
from dataclasses import astuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from vda_dist.data.dataset import shard_name
from vda_dist.data.plan import Rows, Seeds, derive, uniform
from vda_dist.data.prefetch import prefetch
from vda_dist.data.readers import ClipReader, Loaded
from vda_dist.data.shards import padded, write_shard
from vda_dist.errors import VdaError
from vda_dist.events import Listener, Progress
from vda_dist.hashing import digest
from vda_dist.storage import Location, RangeReader
from vda_dist.team import Team

VERSION = 1  # Part of the key. Raise it when the layout, the plan or a decoder changes its output.
_BYTES_A_PASS = 1 << 24


def _npy(features: NDArray[np.floating]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, features)
    return buffer.getvalue()


class FeatureCache:
    """A `Reader` that picks among `views` cached views. `build` must finish before the first `read`."""

    def __init__(self, root: Location, clips: ClipReader, extractor_key: str, views: int, team: Team) -> None:
        self.index = clips.index
        self._clips, self._views, self._team = clips, views, team
        sampling = astuple(clips.sampling)
        self._folder = root / digest(VERSION, self.index.fingerprint, extractor_key, sampling, clips.decoder.name)
        self._shard_size = max(32, math.ceil(len(self.index) / 512))
        self._files = RangeReader(self._folder)
        self.pass_size = clips.pass_size

    def build(self, extract: nn.Module, task: str, listen: Listener) -> None:
        """Compute the shards that are missing, shared among the ranks."""
        missing = self._team.gather(self._missing() if self._team.leads else [])[0]
        mine = missing[self._team.rank :: self._team.size]
        for done, (view, number) in enumerate(mine):
            listen(Progress(task, done, len(mine)))
            self._write(view, number, extract.to(self._team.device))
        extract.cpu()
        self._team.barrier()
        if mine:
            listen(Progress(task, len(mine), len(mine)))
        self._measure_record()

    def read(self, rows: Rows, seeds: Seeds | None) -> Loaded:
        views = np.zeros_like(rows)
        if seeds is not None:
            views = (uniform(seeds, "view", 1)[:, 0] * self._views).astype(np.int64)
        features = np.empty((len(rows), *self._record.shape), self._record.dtype)
        for at, (row, view) in enumerate(zip(rows.tolist(), views.tolist(), strict=True)):
            number, place = divmod(row, self._shard_size)
            offset = self._first_offset + place * self._stride
            content = self._files.read(f"view-{view}/{shard_name(number)}", offset, self._record.nbytes)
            features[at] = np.frombuffer(content, self._record.dtype).reshape(self._record.shape)

        planned, central = self._clips.views(rows, self._seeds(rows, views)), self._clips.views(rows, None)
        for mixed, replacement in zip(vars(planned).values(), vars(central).values(), strict=True):
            mixed[views == 0] = replacement[views == 0]
        return Loaded(torch.from_numpy(features).to(self._team.device).float(), planned, features.nbytes)

    def _seeds(self, rows: Rows, views: Rows | int) -> Seeds:
        return derive(self.index.content_ids[rows], "cached view", views)

    def _missing(self) -> list[tuple[int, int]]:
        shards = range(math.ceil(len(self.index) / self._shard_size))
        present = [set((self._folder / f"view-{view}").names()) for view in range(self._views)]
        return [(view, n) for view, names in enumerate(present) for n in shards if shard_name(n) not in names]

    def _write(self, view: int, number: int, extract: nn.Module) -> None:
        def load(rows: Rows) -> tuple[Rows, Loaded]:
            return rows, self._clips.read(rows, self._seeds(rows, view) if view else None)

        rows = np.arange(number * self._shard_size, min((number + 1) * self._shard_size, len(self.index)))
        parts = np.array_split(rows, math.ceil(len(rows) / self._clips.pass_size))
        with write_shard(self._folder / f"view-{view}" / shard_name(number)) as shard:
            for part, loaded in prefetch(load, parts, depth=1):
                features = extract(loaded.inputs).cpu().contiguous().numpy()
                self._team.pulse.batches += 1
                if not np.isfinite(features).all():
                    raise VdaError("The frozen backbone gave features that are not finite. Check its weights.")
                for row, record in zip(part, features, strict=True):
                    shard.write(f"{row:09d}", {"npy": _npy(record)})

    def _measure_record(self) -> None:
        with (
            (self._folder / "view-0" / shard_name(0)).open() as file,
            tarfile.open(fileobj=file, mode="r|") as tar,
        ):
            first = tar.next()
        assert first is not None
        self._record = np.load(io.BytesIO(self._files.read(f"view-0/{shard_name(0)}", first.offset_data, first.size)))
        self._first_offset = first.offset_data + first.size - self._record.nbytes
        self._stride = first.offset_data + padded(first.size)
        self.pass_size = min(max(_BYTES_A_PASS // self._record.nbytes, 1), 64)
