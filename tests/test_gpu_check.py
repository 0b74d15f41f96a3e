"""`make gpu-check` and `make gpu-bundle`, without a GPU or a network."""

import io
import json
import os
import time
import zipfile
from dataclasses import replace
from functools import partial

import av
import numpy as np
import pytest
import torch

from tests.gpu_check import agreement, bundle, decoding, running
from tests.gpu_check.__main__ import main
from tests.gpu_check.running import Check, only, run_checks
from tests.gpu_check.setting import Setting
from vda_dist.data.decoding.check import generated_videos
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder


@pytest.mark.slow
def test_the_rehearsal_passes_and_names_no_card(tmp_path):
    status = main(["--device", "cpu", "--quick", "--output", str(tmp_path / "result.json")])
    result = json.loads((tmp_path / "result.json").read_text())
    assert [check.get("error") for check in result["checks"]] == [None] * 5
    assert (status, result["finished"], result["card"]) == (0, True, "none: a rehearsal on the CPU")
    assert result["counts"] == {"passed": 5, "failed": 0, "skipped": 0}


def test_other_weights_than_the_references_fail(tmp_path):
    setting = Setting.generated(tmp_path, torch.device("cpu"), quick=True)
    keys = agreement.keys_of("dann")
    assert agreement.reference(setting, "dann", keys)["passed"]
    found = agreement.judge(setting, setting.train("too fast", keys | {"train.lr": 0.024}), "dann")
    assert not found["passed"] and found["weights_apart"] > agreement.LIMITS["fp32"][0]


def test_a_decoder_that_gives_a_copys_frames_in_their_stored_order_fails():
    pyav = build_decoder("pyav", DecodeSettings(64, (0.0,) * 3, (1.0,) * 3, torch.device("cpu"), 1))
    encoded, copied = generated_videos("h264")

    def in_stored_order(videos, views):
        with av.open(io.BytesIO(videos[0])) as container:
            times = [packet.pts for packet in container.demux(video=0) if packet.size]
        numbers = np.argsort(np.argsort(times))
        return pyav(videos, replace(views, frames=numbers[views.frames]))

    assert decoding.gives_the_right_frames(pyav, pyav, copied)
    assert decoding.gives_the_right_frames(in_stored_order, pyav, encoded)
    assert not decoding.gives_the_right_frames(in_stored_order, pyav, copied)


def test_it_goes_on_after_any_failure_and_calls_no_skipped_check_passed(monkeypatch):
    monkeypatch.setattr(running, "_PRELOADED", [])
    good = partial(dict, passed=True)
    checks = [
        Check("raises", partial(divmod, 1, 0)),
        Check("crashes", partial(os._exit, 9)),
        Check("needs a failed one", good, after="raises"),
        Check("lacks a program", good, skipped_because="It is not installed."),
        Check("is not chosen", good),
        Check("is timed", good, is_timed=True),
    ]
    chosen = only(checks, ["crashes", "needs", "lacks", "timed"])
    results = {result["name"]: result for result in run_checks(chosen, parallel=1, seconds=300)}
    statuses = [results[check.name]["status"] for check in checks]
    assert statuses == ["failed"] * 2 + ["skipped"] * 3 + ["passed"]
    assert "ZeroDivisionError" in results["raises"]["error"]
    assert "exit code 9" in results["crashes"]["error"]
    (hung,) = run_checks([Check("hangs", partial(time.sleep, 600))], parallel=1, seconds=1)
    assert hung["status"] == "failed" and "within 1 seconds" in hung["error"]


@pytest.mark.parametrize("output", ["result.json", "."])
def test_it_replaces_no_other_file(tmp_path, output):
    (tmp_path / "result.json").write_text("{}")
    with pytest.raises(SystemExit):
        main(["--device", "cpu", "--output", str(tmp_path / output)])
    assert (tmp_path / "result.json").read_text() == "{}"


def test_the_bundle_deletes_no_wheels_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "collect", lambda *_: None)
    (tmp_path / "mine-1-py3-none-any.whl").write_text("")
    with pytest.raises(SystemExit):
        bundle.main(["--output", str(tmp_path)])
    assert (tmp_path / "mine-1-py3-none-any.whl").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_it_does_not_pass_without_a_gpu(tmp_path):
    with pytest.raises(SystemExit) as ended:
        main(["--output", str(tmp_path / "result.json")])
    assert ended.value.code == 2


def test_the_bundle_follows_the_other_machines_requirements(tmp_path):
    requirements = [
        "plain>=2",
        'old; python_version < "3.12"',
        'optional; extra == "docs"',
        'arm; platform_machine == "aarch64"',
    ]
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr("a-1.dist-info/METADATA", "".join(f"Requires-Dist: {line}\n" for line in requirements))
    assert [needed.name for needed in bundle.requirements_of(tmp_path / "a.whl", "3.12", "aarch64")] == ["plain", "arm"]
    listing = "Torch==2.11.0\r\nscikit_learn @ file:///tmp/x\n# a comment\nPyYAML   6.0\n"
    assert bundle.installed_names(listing) == {"torch", "scikit-learn", "pyyaml"}
