import shutil

import numpy as np
import pytest

import vda_dist
from tests.support import train_inline
from vda_dist.cli.main import app
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.inference.report.data import ReportData


@pytest.fixture(scope="module")
def frozen_run(settings, tmp_path_factory):
    """Its cache holds only the means of its maps."""
    output = tmp_path_factory.mktemp("frozen") / "<i>run"
    train_inline([*settings, "backbone.frozen=true", "sampling.size=32", "sampling.clips=3", "report=true"], output)
    return output


def test_each_run_shows_its_own_prediction_and_its_reports_map(frozen_run, finished_run, videos, tmp_path):
    shown = vda_dist.activations(frozen_run, finished_run, videos / "target", tmp_path / "maps.html")
    for place, run in enumerate((frozen_run, finished_run)):
        expected, found = vda_dist.load(run).predict(videos / "target"), [each.runs[place].prediction for each in shown]
        assert [each.path for each in found] == [each.path for each in expected]
        assert [each.confidence for each in found] == pytest.approx([each.confidence for each in expected], abs=1e-4)
    assert all(each.label == each.runs[0].prediction.path.partition("/")[0] for each in shown)

    report = ReportData.load(Location.parse(frozen_run / "portrait.npz")).shown
    maps = {each.runs[0].prediction.path: each.runs[0].activation for each in shown}
    assert report.activation.shape[-1] > 1
    np.testing.assert_allclose([maps[path] for path in report.paths], report.activation, atol=1e-4)
    page = (tmp_path / "maps.html").read_text()
    assert page.count("<img") == 12 * (3 + 2) and "&lt;i&gt;run" in page and "<i>" not in page
    assert page.count(">Right<") == sum(run.prediction.label == each.label for each in shown for run in each.runs)


def test_the_command_spreads_its_choice_and_replaces_its_own_page(frozen_run, two_cameras, videos, tmp_path):
    command = ["activations", frozen_run, two_cameras, videos / "test", "--output", tmp_path / "maps.html", "--count"]
    for count in (1, 4):
        app(list(map(str, [*command, count])), standalone_mode=False)
    page = (tmp_path / "maps.html").read_text()
    assert [page.count(f"True class: {name}") for name in ("down", "left", "right", "up")] == [1] * 4


def test_runs_with_flow_show_frames_of_the_video(method_alone, videos, tmp_path):
    own = [*method_alone, "backbone.frozen=true", "sampling.size=32", "sampling.clips=3", "flow.size=32"]
    train_inline([*own, "streams=[flow]"], tmp_path / "flow")
    train_inline([*own, "streams=[rgb,flow]", "flow.fusion=scores"], tmp_path / "both")
    (shown,) = vda_dist.activations(tmp_path / "flow", tmp_path / "both", videos / "test", tmp_path / "maps.html", 1)
    flow, both = shown.runs
    assert flow.activation.shape == both.activation.shape == (3, 4, 4)
    assert np.abs(flow.frames.astype(int) - both.frames).mean() < 5


def test_segments_that_start_together_are_both_shown(frozen_run, videos, tmp_path):
    shutil.copy(videos / "test/up/0007.mp4", tmp_path / "a.mp4")
    (tmp_path / "list.csv").write_text("path,label,start,end\na.mp4,down,0,0.5\na.mp4,up,0,1\n")
    shown = vda_dist.activations(frozen_run, frozen_run, tmp_path / "list.csv", tmp_path / "maps.html")
    assert {each.label: each.runs[1].prediction.end for each in shown} == pytest.approx({"down": 0.5, "up": 1})
    assert "a.mp4, from 0.0 to 0.5 s" in (tmp_path / "maps.html").read_text()


def test_a_video_that_cannot_be_read_is_named_and_left_out(frozen_run, videos, tmp_path):
    shutil.copy(videos / "test/up/0007.mp4", tmp_path / "good.mp4")
    (tmp_path / "bad.mp4").write_text("not a video")
    events = []
    (shown,) = vda_dist.activations(frozen_run, frozen_run, tmp_path, tmp_path / "maps.html", listen=events.append)
    assert (shown.label, shown.runs[1].prediction.path) == (None, "good.mp4") and "Skipped bad.mp4" in str(events)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "mine.html"}, "is not a page of activation maps"),
        ({"output": "maps.png"}, "ends in .html"),
        ({"count": 0}, "from 1 to 200"),
        ({"second": "nowhere"}, "nowhere"),
        ({"videos": "nothing"}, "There is no file or folder"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(finished_run, videos, tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("<!doctype html>mine")
    arguments = {"first": finished_run, "second": finished_run, "videos": videos / "test", "output": "maps.html"}
    with pytest.raises(UserError, match=message):
        vda_dist.activations(**arguments | change)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.html": "<!doctype html>mine"}
