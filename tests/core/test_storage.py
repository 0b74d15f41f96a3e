import pytest

from tests.support import (
    Interrupted,
    assert_same_weights,
    final_weights,
    pack_folder,
    train_inline,
    train_until,
    tune_inline,
)
from vda_dist.core import storage
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.inference.predictor import Predictor


def test_a_uri_keeps_its_options_below_it():
    child = Location.parse("s3://bucket/runs/?region=x") / "a b"
    assert str(child) == "s3://bucket/runs/a b?region=x"
    assert Location.parse(str(child)) == child
    assert Location.parse("file:///data/x") == Location.parse("/data/x")


@pytest.mark.parametrize("address", ["s3://key:se/cret@bucket/x", "s3://bucket/x?region=a&secret_key=secret@"])
def test_credentials_in_a_uri_are_refused_and_not_repeated(address):
    with pytest.raises(UserError, match="credentials") as error:
        Location.parse(address)
    assert "cret@" not in str(error.value)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    file = Location.parse(tmp_path / "file")
    file.write(b"old")
    with pytest.raises(KeyboardInterrupt), file.create() as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.slow
def test_a_whole_job_goes_through_a_bucket(settings, videos, remote, tmp_path):
    Location.parse(videos).copy_to(remote)
    settings = [*settings, "backbone.frozen=true", "train.checkpoint_every=2", "method=hctransformer", "model.hidden=8"]
    settings += ["method.mask_threshold=0.1", "sampling.size=32"]
    there = [*settings, *(f"{key}={remote / key}" for key in ("source", "target", "test", "cache"))]
    train_until(3, there, remote / "run")
    events = []
    result = train_inline(there, remote / "run", events.append)
    assert "Resuming from step 2 " in str(events)

    train_inline(settings, tmp_path / "local")
    (remote / "run").copy_to(Location.parse(tmp_path / "copy"))
    assert_same_weights(final_weights(tmp_path / "copy"), final_weights(tmp_path / "local"), tolerance=0)
    assert Predictor(str(remote / "run")).evaluate(str(remote / "test")).top1 == result["test"]["top1"]


@pytest.mark.slow
def test_a_search_in_gcs_finds_its_finished_trials(settings, gcs):
    settings, events = [*settings, "backbone.frozen=true", "search.trials=2"], []
    first = tune_inline(settings, gcs / "search")
    assert tune_inline(settings, gcs / "search", events.append)["search"] == first["search"]
    assert "StepReport" not in str(events)


def test_a_pack_into_a_bucket_resumes(videos, remote):
    def dying(function, items, gpu=False):
        function(items[0])
        raise Interrupted

    with pytest.raises(Interrupted):
        pack_folder(videos / "test", str(remote), run=dying)
    written = (remote / "shard-000000.tar").stamp()
    assert pack_folder(videos / "test", str(remote)).videos == 8
    assert written and (remote / "shard-000000.tar").stamp() == written


def test_transient_faults_are_retried_for_a_while_and_lasting_ones_are_not(s3, monkeypatch):
    (s3 / "file").write(b"content")
    real, faults = s3.filesystem, []

    class Flaky:
        get_file_info = real.get_file_info

        def open_input_file(self, path):
            if faults:
                raise faults.pop()
            return real.open_input_file(path)

    monkeypatch.setattr(storage, "_filesystem", lambda *_: Flaky())
    faults += [OSError("AWS Error SLOW_DOWN"), OSError("AWS Error NETWORK_CONNECTION")]
    assert (s3 / "file").read() == b"content"
    faults += [OSError("AWS Error SLOW_DOWN"), OSError("AWS Error ACCESS_DENIED")]
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        (s3 / "file").read()
    faults *= 10_000
    monkeypatch.setattr(storage, "RETRY_SECONDS", 0.5)
    with pytest.raises(OSError, match="SLOW_DOWN"):
        (s3 / "file").read()


def test_an_object_that_is_replaced_between_its_size_and_its_bytes_is_read_again(s3, monkeypatch):
    file, store = s3 / "state.json", s3.filesystem
    file.write_json({"step": 1000})

    class Replacing:
        get_file_info = store.get_file_info

        def open_input_file(self, path):
            opened = store.open_input_file(path)
            with store.open_output_stream(path) as replacement:
                replacement.write(b'{"step": 2}')
            return opened

    monkeypatch.setattr(Location, "filesystem", Replacing())
    assert file.read_json() == {"step": 2}
