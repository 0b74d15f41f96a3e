import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import train_inline, train_until
from vda_dist.core.storage import Location
from vda_dist.core.temporary import scratch_folder

KILLED = """
import os, signal, sys
from vda_dist.core.temporary import partial_file, scratch_folder
with partial_file(sys.argv[1]), scratch_folder(sys.argv[1]) as folder, partial_file(folder):
    os.kill(os.getpid(), signal.SIGKILL)
"""
OF_ANOTHER_MACHINE, OF_THE_FIRST_RELEASE = f".{'0' * 32}.partial", f".{'0' * 32}.probe"


def killed_in(folder):
    assert subprocess.run([sys.executable, "-c", KILLED, folder]).returncode == -signal.SIGKILL


@pytest.mark.parametrize("clear", [Location.clear_leftovers, lambda folder: (folder / "file").write(b"")])
def test_what_a_killed_process_left_is_cleared(tmp_path, clear):
    killed_in(tmp_path)
    assert len(os.listdir(tmp_path)) == 2
    clear(Location.parse(tmp_path))
    assert set(os.listdir(tmp_path)) <= {"file"}


def test_what_is_in_use_or_is_not_ours_stays(tmp_path):
    theirs = {".notes.partial", "video.partial", "vda-results", OF_ANOTHER_MACHINE, OF_THE_FIRST_RELEASE}
    for name in theirs:
        (tmp_path / name).touch()
    with Location.parse(tmp_path / "file").create() as stream, scratch_folder(str(tmp_path)) as scratch:
        stream.write(b"whole")
        killed_in(tmp_path)  # It clears the folder first.
        Location.parse(tmp_path).clear_leftovers()
        assert Path(scratch).is_dir()
    assert (tmp_path / "file").read_bytes() == b"whole"
    assert set(os.listdir(tmp_path)) == theirs | {"file"}
    for name in theirs:
        os.utime(tmp_path / name, (0, 0))
    Location.parse(tmp_path).clear_leftovers()
    assert set(os.listdir(tmp_path)) == {".notes.partial", "video.partial", "vda-results", "file"}


def test_a_job_clears_its_output_and_its_cache(method_alone, tmp_path):
    settings, run = [*method_alone, "train.checkpoint_every=2", f"cache={tmp_path / 'cache'}"], tmp_path / "run"
    train_until(3, settings, run)
    Location.parse(run / "checkpoints/step-000000009/weights.safetensors").write(b"half")
    (run / "tensorboard" / OF_ANOTHER_MACHINE).touch()
    (run / OF_THE_FIRST_RELEASE).touch()
    (tmp_path / "cache/other").mkdir()
    killed_in(tmp_path / "cache/other")
    train_inline(settings, run)
    assert [*tmp_path.rglob(".*.p*"), *tmp_path.rglob("vda-*"), *run.rglob("step-000000009")] == []


@pytest.mark.slow
def test_a_probe_in_a_bucket_is_cleared(s3):
    for name in (OF_THE_FIRST_RELEASE, "file"):
        (s3 / name).write(b"")
    s3.clear_leftovers()
    assert not (s3 / OF_THE_FIRST_RELEASE).is_file() and (s3 / "file").is_file()
