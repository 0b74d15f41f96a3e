"""The commands and code of the guides, as they are written, on small videos with a small backbone."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import vda_dist
from tests.support import ROOT, VDA, metrics
from vda_dist.cli.main import app

SMALL = {"experiment": "demo", "backbone.frozen": "true", "train.steps": 12, "cluster.launcher": "inline"}


@pytest.fixture
def folder(videos, tmp_path, monkeypatch):
    for name, role in (("day", "source"), ("night", "target"), ("night_labelled", "test")):
        (tmp_path / name).symlink_to(videos / role)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "vda":
            small = [f"{key}={value}" for key, value in SMALL.items()] * (arguments[0] in ("train", "tune"))
            yield [*arguments, *small, *["search.trials=3"] * (arguments[0] == "tune")]


def test_the_guide_to_your_own_videos(folder):
    guide = list(commands("docs/guide.md"))
    assert [command for command in commands("README.md") if command not in guide] == []
    for command in guide:
        assert not app(command, standalone_mode=False), command
    assert all(
        (folder / name).stat().st_size for name in ("night.csv", "night.onnx", "night.html", "runs/first/report.html")
    )


def test_the_python_page(folder, monkeypatch, capsys):
    train = vda_dist.train
    monkeypatch.setattr(vda_dist, "train", lambda *places: train(*places[:3], places[3] | SMALL))
    exec(*blocks("docs/python.md", "python"), {})
    assert len(re.findall(r"\.mp4 0\.0 1\.0 (up|down|left|right) ", capsys.readouterr().out)) == 12


def test_the_guide_to_adding_a_method(folder):
    shutil.copytree(ROOT / "vda_dist", folder / "vda_dist")
    files = re.findall(
        r"^`(vda_dist/\S+)`.*\n\n```\w+\n((?s:.*?))```", (ROOT / "docs/new-method.md").read_text(), re.MULTILINE
    )
    for name, content in files:
        (folder / name).write_text(content)
    (command,) = commands("docs/new-method.md")
    subprocess.run([*VDA, *command], check=True)
    assert len(files) == 3 and metrics(folder / "runs/entropy/trials/002")[0]["loss/entropy"] > 0


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, vda_dist; sys.exit(bool({'torch', 'ray', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
