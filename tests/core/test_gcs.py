"""Where PyArrow's client for gs:// differs from that for s3://."""

import os
import threading

import psutil
import pytest

from tests.servers import free_port
from vda_dist.core import storage
from vda_dist.core.ranges import RangeReader
from vda_dist.core.storage import Location


def test_folders_without_marker_objects_are_listed_and_deleted(gcs):
    for path in ("a/deep/one", "a/two", "ab", "b c/three", ".hidden/four"):
        (gcs / path).write(b"")
    assert (gcs.names(), (gcs / "a").names(), (gcs / "none").names()) == (["a", "ab", "b c"], ["deep", "two"], [])
    (gcs / "a").delete()
    assert list(gcs.walk()) == ["ab", "b c/three"]


def test_open_objects_hold_no_connections(gcs):
    content, reader = os.urandom(1 << 20), RangeReader(gcs)
    for name in range(40):
        (gcs / str(name)).write(content)
    before = psutil.Process().num_fds()
    for name in range(40):
        assert reader.read([(str(name), 1000, 10)]) == [content[1000:1010]]
    assert psutil.Process().num_fds() - before < 30


def test_a_reader_outlasts_a_second_upload_of_its_object(gcs):
    (gcs / "shard").write(b"content")
    reader = RangeReader(gcs)
    assert reader.read([("shard", 0, 3)]) == [b"con"]
    (gcs / "shard").write(b"content")
    assert reader.read([("shard", 3, 4)]) == [b"tent"]


def test_an_object_is_read_whole_while_it_is_renewed(gcs):
    file, versions = gcs / "lease", [b"x" * size for size in range(1, 60)]
    file.write(versions[0])
    renewing = threading.Thread(target=lambda: list(map(file.write, versions)))
    renewing.start()
    seen = {file.read() for _ in range(100)}
    renewing.join()
    assert seen <= set(versions)


def test_a_server_that_is_down_is_given_up_on(monkeypatch):
    address = f"gs://bucket/file?scheme=http&endpoint_override=127.0.0.1:{free_port()}"
    options = Location.parse(address).filesystem.__reduce__()[1][0]
    assert options["anonymous"] and options["retry_time_limit"].total_seconds() == 5
    monkeypatch.setattr(storage, "RETRY_SECONDS", 0)
    with pytest.raises(OSError, match="UNAVAILABLE"):
        Location.parse(f"{address}&retry_limit_seconds=0.1").read()
