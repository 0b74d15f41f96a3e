"""A packed dataset's videos, as members of its shards under their original names."""

from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.video_index import shard_name
from vda_dist.video.entries import Entry, Member, Span


def packed_videos(location: Location) -> list[Entry] | None:
    """Return the videos of the dataset at `location`, or None if none is there.

    An entry's `span` says which stretch of its original the member holds.
    """
    dataset = Dataset.find(location)
    if not dataset:
        return None
    return [
        Entry(
            row["path"],
            row["checksum"],
            span=None if row["start"] is None else Span(row["start"], row["end"]),
            member=Member(shard_name(row["shard"]), row["offset"], row["size"]),
        )
        for batch in dataset.batches("path", "checksum", "start", "end", "shard", "offset", "size")
        for row in batch.to_pylist()
    ]
