"""`ray job submit` to a real head on loopback, with token authentication."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support import ROOT, assert_same_weights, final_weights, train_inline
from vda_dist.runtime.ray_start import private_environment

RAY = str(Path(sys.executable).with_name("ray"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def submit():
    with TemporaryDirectory(prefix="vda-", dir="/tmp", ignore_cleanup_errors=True) as home:
        environment, port = os.environ | private_environment(Path(home)), free_port()
        options = {
            "node-ip-address": "127.0.0.1",
            "dashboard-host": "127.0.0.1",
            "dashboard-port": port,
            "port": free_port(),
            "dashboard-agent-listen-port": free_port(),
            "num-cpus": 2,
            "object-store-memory": 100 << 20,
            "temp-dir": home,
        }
        command = [
            RAY,
            "start",
            "--head",
            "--block",
            *(f"--{name}={value}" for name, value in options.items()),
        ]
        log = Path(home) / "head.log"
        with open(log, "w") as file:
            head = psutil.Popen(command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file)

        def run(*arguments):
            job = [RAY, "job", "submit", f"--address=http://127.0.0.1:{port}", "--working-dir", ".", "--"]
            job += [sys.executable, "-m", "vda_dist", *map(str, arguments)]
            return subprocess.run(job, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)

        try:
            deadline = time.monotonic() + 180
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield run
        finally:
            for process in [*head.children(recursive=True), head]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()


def test_submitted_jobs_pack_and_train(submit, settings, videos, tmp_path):
    done = submit("pack", videos / "source", tmp_path / "packed")
    assert done.returncode == 0, done.stdout + done.stderr
    settings = [*settings, f"source={tmp_path / 'packed'}", "model.dropout=0", "train.optimizer=sgd"]
    done = submit("train", *settings, "cluster.workers=2", "engine.zero=3", f"output={tmp_path / 'job'}")
    assert done.returncode == 0, done.stdout + done.stderr

    assert json.loads((tmp_path / "job/result.json").read_text()) == train_inline(settings, tmp_path / "inline")
    assert_same_weights(final_weights(tmp_path / "job"), final_weights(tmp_path / "inline"))


def test_an_output_that_ray_would_delete_is_refused(submit, settings):
    done = submit("train", *settings, "output=runs/lost")
    assert done.returncode != 0
    assert "output: a relative path lies in Ray's temporary copy" in done.stdout
