import csv
import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.support import snapshot
from vda_dist.cli.main import main
from vda_dist.runtime import ray_start


@pytest.fixture
def vda(monkeypatch, capsys):
    """Runs the command in this process, where starting Ray is a failure."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vda", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    monkeypatch.setattr(ray_start, "connect", lambda: pytest.fail("a cluster was started"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return run


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("source={tmp}/nothing", "source: There is no file or folder"),
        ("target={tmp}/empty", "target: {tmp}/empty holds no videos"),
        ("target=null", "target is not set"),
        ("source={videos}/source/up", "has no label"),
        ("source={tmp}/odd", "only the class 'jump'"),
        ("test={tmp}/odd", "classes that the source lacks: jump"),
        ("train.colour=red", "Unknown key 'train.colour'"),
        ("loader.decoder=ffmpeg", "loader.decoder=ffmpeg is not allowed"),
        ("backbone=resnet81", "Unknown backbone 'resnet81'"),
        ("backbone.frozen=layer9", "one of: block1, block2, block3"),
        ("backbone.weights={tmp}/no.pth", "there is no file"),
        ("cluster.workers=9999", "cluster.workers=9999 needs"),
        ("cluster.launcher=inline cluster.workers=2", "torchrun"),
        ("output={run} seed=1", "holds a different run, with seed=0 and not 1"),
        ("output={run} method=source_only", "with method.name=dann"),
        ("output={tmp}/odd", "holds files that are not a run's"),
        ("output={run}/result.json", "cannot write"),
        ("output=foo://bucket/run", "Cannot open foo://bucket"),
        ("metrics.port={port}", "metrics.port={port}"),
    ],
)
def test_a_mistake_is_named_before_a_cluster_starts(vda, settings, videos, finished_run, tmp_path, mistake, message):
    (tmp_path / "empty").mkdir()
    shutil.copytree(videos / "test/up", tmp_path / "odd/jump")
    before = snapshot(tmp_path), snapshot(finished_run)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        places = {"tmp": tmp_path, "videos": videos, "run": finished_run, "port": taken.getsockname()[1]}
        code, out, error = vda("train", *settings, f"output={tmp_path / 'run'}", *mistake.format(**places).split())
    assert (code, out) == (2, "")
    assert message.format(**places) in error
    assert (snapshot(tmp_path), snapshot(finished_run)) == before


def test_pack_and_inspect_from_a_list(vda, videos, tmp_path):
    rows = "path;label\nup/0006.mp4;[red]a\nup/0007.mp4;[red]a\nleft/0002.mp4;b\ndown/0000.mp4;c\nno.mp4;b"
    (tmp_path / "list.csv").write_text(rows)
    (tmp_path / "classes.txt").write_text("b\n[red]a\n")
    command = [
        "pack",
        videos / "test",
        tmp_path / "out",
        "--launcher",
        "inline",
        "--list",
        tmp_path / "list.csv",
    ]
    for _ in range(2):
        code, out, _ = vda(*command, "--classes", tmp_path / "classes.txt")
        assert code == 0 and "[red]a" in out

    summary = json.loads(vda("inspect", tmp_path / "out", "--json")[1])
    assert (summary["videos"], summary["classes"]) == (3, ["b", "[red]a"])
    assert summary["skipped"] == [{"path": "no.mp4", "reason": "there is no such file"}]
    before = snapshot(tmp_path)
    assert "holds a different dataset" in vda(*command)[2]
    assert "already holds other files" in vda("pack", videos / "test", tmp_path)[2]
    assert snapshot(tmp_path) == before


def test_evaluate_prints_one_json_object(vda, finished_run, videos):
    code, out, _ = vda("evaluate", finished_run, videos / "test", "--json")
    expected = json.loads((finished_run / "result.json").read_text())["test"]
    assert code == 0
    assert json.loads(out) | {"fingerprint": expected["fingerprint"]} == expected
    assert "95% interval" in vda("evaluate", finished_run, videos / "test")[1]


def test_predict_reports_bad_files_and_overwrites_only_predictions(vda, finished_run, videos, tmp_path):
    folder = shutil.copytree(videos / "test/up", tmp_path / "in")
    (folder / "\x1b[2Jbad.mp4").write_text("hello")
    for _ in range(2):
        code, _, error = vda("predict", finished_run, folder, "--output", tmp_path / "out.csv")
        assert code == 0 and "[2Jbad.mp4: it is damaged" in error and "\x1b" not in error
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row["path"] for row in csv.DictReader(file)] == ["0006.mp4", "0007.mp4"]

    (tmp_path / "labels.csv").write_text("path,label\n")
    assert vda("predict", finished_run, folder, "--output", tmp_path / "labels.csv")[0] == 2
    assert (tmp_path / "labels.csv").read_text() == "path,label\n"


def heavy_imports(*arguments):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import vda_dist.__main__"
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split()) & {"torch", "pyarrow", "ray", "deepspeed"}


def test_commands_load_only_what_they_need(settings, finished_run, videos, tmp_path):
    assert heavy_imports("--help") == set()
    assert heavy_imports("predict", finished_run, videos / "test") == {"torch", "pyarrow"}
    assert "ray" not in heavy_imports("train", *settings, "cluster.launcher=inline", f"output={tmp_path}")
