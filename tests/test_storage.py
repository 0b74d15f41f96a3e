import pytest
from pyarrow import fs

from tests.support import assert_same_weights, final_weights, train_inline, train_until
from vda_dist import storage
from vda_dist.errors import UserError
from vda_dist.evaluation.predictor import Predictor
from vda_dist.storage import Location


def test_a_uri_keeps_its_options_below_it():
    child = Location.parse("s3://bucket/runs/?region=x") / "a b"
    assert str(child) == "s3://bucket/runs/a b?region=x"
    assert Location.parse(str(child)) == child
    assert Location.parse("file:///data/x") == Location.parse("/data/x")


def test_credentials_in_a_uri_are_refused_and_not_repeated():
    with pytest.raises(UserError, match="credentials") as error:
        Location.parse("s3://key:se/cret@bucket/x")
    assert "cret@" not in str(error.value)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file = Location.parse(tmp_path / "file")
    file.write(b"old")
    with pytest.raises(KeyboardInterrupt), file.create() as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_a_whole_job_goes_through_uris(settings, videos, tmp_path, monkeypatch):
    """The bucket is a PyArrow file system whose paths mean nothing to the operating system."""
    store = tmp_path / "store"
    (store / "bucket").mkdir(parents=True)
    fs.copy_files(str(videos), str(store / "bucket"), use_threads=False)

    class Bucket(fs.SubTreeFileSystem):
        def open_output_stream(self, path, **options):
            self.create_dir(path.rpartition("/")[0])  # An object store needs no folders.
            return super().open_output_stream(path, **options)

    bucket, local = Bucket(str(store), fs.LocalFileSystem()), fs.LocalFileSystem()
    monkeypatch.setattr(storage, "_filesystem", lambda scheme, *_: bucket if scheme else local)
    settings = [*settings, "backbone.frozen=true", "train.checkpoint_every=2"]
    remote = [*settings, *(f"{key}=s3://bucket/{key}" for key in ("source", "target", "test", "cache"))]
    train_until(3, remote, "s3://bucket/run")
    result = train_inline(remote, "s3://bucket/run")

    train_inline(settings, tmp_path / "local")
    assert_same_weights(final_weights(store / "bucket/run"), final_weights(tmp_path / "local"), tolerance=0)
    assert Predictor("s3://bucket/run").evaluate("s3://bucket/test").top1 == result["test"]["top1"]
