"""A packed dataset: WebDataset shards, a Parquet index and a manifest. docs/formats.md describes them."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from vda_dist.config import Packing
from vda_dist.data.listing import Skipped
from vda_dist.errors import UserError
from vda_dist.storage import Location, RangeReader, check_format

FORMAT = "vda_dist.dataset"
VERSION = 1
MANIFEST = "manifest.json"
INDEX = "index.parquet"
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "content_id": pa.uint64(),
        "checksum": pa.string(),
        "shard": pa.int32(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "frames": pa.int32(),
        "fps": pa.float64(),
        "width": pa.int32(),
        "height": pa.int32(),
        "aspect": pa.float64(),
        "label": pa.string(),
        "group": pa.string(),
        "path": pa.string(),
    }
)


def shard_name(number: int) -> str:
    return f"shard-{number:06d}.tar"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class VideoIndex:
    """The videos of a dataset in order of content, with no label, group or path to tell them by."""

    def __init__(self, location: Location, fingerprint: str, table: pa.Table) -> None:
        self.fingerprint = fingerprint
        self.content_ids: NDArray[np.uint64] = table["content_id"].to_numpy()
        self.frame_counts: NDArray[np.int32] = table["frames"].to_numpy()
        self.aspects: NDArray[np.float64] = table["aspect"].to_numpy()
        self._places = [table[column].to_numpy() for column in ("shard", "offset", "size")]
        self._checksums = table["checksum"]
        self._reader = RangeReader(location)

    def __len__(self) -> int:
        return len(self.content_ids)

    def read(self, row: int) -> bytes:
        shard, offset, size = (int(column[row]) for column in self._places)
        content = self._reader.read(shard_name(shard), offset, size)
        if checksum(content) != self._checksums[int(row)].as_py():
            raise UserError(f"{self._reader.folder / shard_name(shard)} is damaged. Copy or pack it again.")
        return content


@dataclass(frozen=True)
class Dataset:
    """`fingerprint` covers the packed pictures alone; `label_fingerprint` their labels and groups."""

    location: Location
    videos: int
    classes: list[str]
    first_unlabelled: str | None
    packing: Packing
    skipped: list[Skipped]
    signature: str
    fingerprint: str
    label_fingerprint: str

    @staticmethod
    def find(location: Location) -> "Dataset | None":
        """The dataset at `location`, or None if no finished one is there."""
        if not location.is_folder() or not (location / MANIFEST).is_file():
            return None
        content = (location / MANIFEST).read()
        if FORMAT.encode() not in content:  # A folder of videos may have a manifest of its own.
            return None
        try:
            manifest = (location / MANIFEST).read_json()
        except ValueError as error:
            raise UserError(f"{location / MANIFEST} is damaged ({error}). Copy or pack it again.") from error
        check_format(manifest.pop("version"), VERSION, location)
        del manifest["format"]
        if missing := {INDEX, *map(shard_name, range(manifest.pop("shards")))} - set(location.names()):
            raise UserError(f"The dataset {location} lacks {min(missing)}. Copy or pack it again.")
        manifest["packing"] = Packing(**manifest["packing"])
        manifest["skipped"] = [Skipped(**skipped) for skipped in manifest["skipped"]]
        return Dataset(location, **manifest)

    def table(self, *columns: str) -> pa.Table:
        try:
            with (self.location / INDEX).open() as file:
                return pq.ParquetFile(file).read(columns=list(columns))
        except pa.ArrowInvalid as error:
            raise UserError(f"{self.location / INDEX} is damaged. Copy or pack it again.") from error

    def column(self, name: str) -> list[Any]:
        return list(self.table(name)[name].to_pylist())

    def index(self) -> VideoIndex:
        table = self.table("content_id", "frames", "aspect", "shard", "offset", "size", "checksum")
        return VideoIndex(self.location, self.fingerprint, table)

    def labels(self, classes: list[str]) -> NDArray[np.int64]:
        """Each video's position in `classes`, matched by name."""
        positions = pc.index_in(self.table("label")["label"], value_set=pa.array(classes))
        return np.asarray(positions.to_numpy(), dtype=np.int64)

    def groups(self) -> NDArray[np.int64]:
        """A number for each video's group. Videos with no group share one only with their exact copies."""
        table = self.table("group", "content_id")
        names = pc.coalesce(table["group"], table["content_id"].cast(pa.string()))
        return np.asarray(names.combine_chunks().dictionary_encode().indices.to_numpy(), dtype=np.int64)
