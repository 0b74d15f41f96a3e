"""What is read often from a bucket comes from this machine's disk."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import pack_folder, train_inline
from vda_dist.core.errors import UserError
from vda_dist.core.ranges import RangeReader
from vda_dist.data.cache.records import Records
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import Store
from vda_dist.data.dataset.dataset import Dataset


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    """A disk with room, however full the real one is."""
    usage = SimpleNamespace(total=10**11, free=10**11)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


@pytest.fixture
def requests(monkeypatch):
    """The ranges that are asked of a bucket."""
    asked, read = [], RangeReader._read

    def counted(reader, *place):
        asked.extend([place] * bool(reader.folder.scheme))
        return read(reader, *place)

    monkeypatch.setattr(RangeReader, "_read", counted)
    return asked


@pytest.mark.slow
def test_further_steps_on_cached_features_make_no_requests(method_alone, s3, requests, tmp_path):
    settings, counts = [*method_alone, "backbone.frozen=true", f"cache={s3}"], []
    for steps in (1, 10, 60):
        requests.clear()
        train_inline([*settings, f"train.steps={steps}"], tmp_path / str(steps))
        counts.append(len(requests))
    assert counts[2] - counts[1] < 200  # The further steps read 500 records. Some requests race with the first copy.


def test_a_damaged_copy_of_a_shard_or_of_records_is_fetched_again(videos, remote, requests, tmp_path):
    local = pack_folder(videos / "test", tmp_path / "packed")
    local.location.copy_to(remote / "packed")
    index, store = Dataset.find(remote / "packed").index(), Store(remote / "store")
    store.add(Record(key, key, b"record %d" % key) for key in range(8))
    records = Records(store, keys := np.arange(8, dtype=np.uint64), store.locate(keys))
    for files, read, expected in (
        (index.files, lambda: index.read(range(8)), local.index().read(range(8))),
        (records.files, lambda: records.read(np.arange(8), None), [b"record %d" % key for key in range(8)]),
    ):
        assert read() == expected
        requests.clear()
        assert read() == expected and not requests
        os.pwrite(files._copies._descriptor, bytes(files._copies.bytes), 0)
        assert read() == expected and requests


@pytest.mark.parametrize(("limit", "free"), [("0", 10**11), ("8GB", 10**10)])
def test_nothing_is_copied_past_the_limit_or_onto_a_full_disk(s3, requests, disk, monkeypatch, limit, free):
    (s3 / "shard").write(b"content")
    monkeypatch.setenv("VDA_LOCAL_LIMIT", limit)
    monkeypatch.setattr("vda_dist.core.local_copies._MAX_MEMORY_BYTES", 6)
    disk.free, reader = free, RangeReader(s3, keeps_copies=True)
    assert [reader.read([("shard", 1, 2)]) for _ in range(5)] == [[b"on"]] * 5
    assert requests == [("shard", 1, 2)] * 5


def test_a_full_disk_leaves_small_copies_to_the_memory(s3, requests, disk):
    (s3 / "shard").write(b"content")
    disk.free, reader = 0, RangeReader(s3, keeps_copies=True)
    assert [reader.read([("shard", 1, 2)]) for _ in range(5)] == [[b"on"]] * 5
    assert requests == [("shard", 1, 2), ("shard", 1, 2), ("shard", 0, 7)]
    assert "memfd" in os.readlink(f"/proc/self/fd/{reader._copies._descriptor}")


def test_copies_have_no_name_and_go_with_their_reader(s3):
    (s3 / "shard").write(b"content")
    reader = RangeReader(s3, keeps_copies=True)
    reader.read([("shard", 0, 1)] * 2)
    assert os.fstat(reader._copies._descriptor).st_nlink == 0


@pytest.mark.parametrize("limit", ["plenty", "1,5GB", "50%", "-1"])
def test_a_limit_that_is_no_size_is_refused_before_anything_is_read(s3, monkeypatch, limit):
    monkeypatch.setenv("VDA_LOCAL_LIMIT", limit)
    with pytest.raises(UserError, match=f"VDA_LOCAL_LIMIT: '{limit}' is not a size"):
        RangeReader(s3, keeps_copies=True)
