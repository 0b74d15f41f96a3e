"""Reports in a real browser."""

import csv
import json
import shutil

import pytest

from tests.browser import show, texts
from tests.support import train_inline, tune_inline
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.inference.report.data import ReportData
from vda_dist.inference.report.page import write_report
from vda_dist.runs.folder import RunFolder

HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1", "{{ 7*7 }} $\\oops$", '"走る" & é']


@pytest.mark.slow
def test_a_searchs_report_leads_with_its_verdict_and_keeps_names_as_text(browser, settings, videos, tmp_path):
    for role in ("source", "test"):
        for name, folder in zip(HOSTILE, sorted((videos / role).glob("*/")), strict=True):
            shutil.copytree(folder, tmp_path / role / name)
    own = [f"source={tmp_path / 'source'}", f"target={tmp_path / 'test'}", f"test={tmp_path / 'test'}", "report=true"]
    result = tune_inline([*settings, *own, "search.trials=3"], tmp_path / "<b>run")

    sections = show(browser, tmp_path / "<b>run/report.html")
    assert sections == ["verdict", "curves", "throughput", "features", "shares", "confusion", "leaderboard", "videos"]
    assert " ".join(texts(browser, "#verdict > *")).startswith(f"{result['search']['explanation']} What to do next:")
    assert texts(browser, "#shares tbody th") == texts(browser, "#confusion tbody th") == sorted(HOSTILE)
    assert all(path.rpartition("/")[0] in HOSTILE for path in texts(browser, "#videos h3"))
    cells = [int(cell or 0) for cell in texts(browser, "#confusion td")]
    assert (sum(cells), sum(cells[::5]) / 8) == (8, result["test"]["top1"])
    with open(tmp_path / "<b>run/leaderboard.csv", newline="") as file:
        assert texts(browser, "#leaderboard td:first-child") == [row["trial"] for row in csv.DictReader(file)]


@pytest.mark.parametrize(("method", "picture"), [("sava", "Clip attention"), ("hctransformer", "Human cells")])
@pytest.mark.slow
def test_the_papers_pictures_need_only_the_run_folder(browser, settings, tmp_path, method, picture):
    own = [
        f"method={method}",
        "sampling.clips=3",
        "sampling.size=32",
        "model.hidden=16",
        "backbone.frozen=true",
        "report=true",
    ]
    train_inline([*settings, *own, *["method.mask_threshold=0.1"] * (method == "hctransformer")], tmp_path / "run")
    run = RunFolder(Location.parse(shutil.move(tmp_path / "run", tmp_path / "moved")))
    run.model_file.delete()
    write_report(run, Location.parse(tmp_path / "page.html"))

    assert "confusion" not in show(browser, tmp_path / "page.html")
    assert texts(browser, "#videos th") == ["Frames", "Class activation", picture] * 4
    stages = [line.stage for line in run.metrics() if line.stage != "self_training"]  # That is solved in one step.
    assert texts(browser, "#curves h3") == list(dict.fromkeys(stages))
    shown = ReportData.load(run.report_data_file).shown
    assert shown.activation.shape == (4, 3, 4, 4) and shown.activation.std((2, 3)).all()
    if method == "hctransformer":  # The actor is the brightest thing in the frame.
        cells = shown.frames[..., 1].reshape(4, 3, 4, 28, 4, 28).mean((3, 5))
        assert cells[shown.masks].mean() > 1.3 * cells[~shown.masks].mean()


def test_a_report_replaces_no_other_file(finished_run, tmp_path):
    run = RunFolder(Location.parse(finished_run))
    for _ in range(2):
        assert 'id="verdict"' in write_report(run, Location.parse(tmp_path / "page.html")).read().decode()
    with pytest.raises(UserError, match="is not a report"):
        write_report(run, run.result_file)
    assert json.loads(run.result_file.read())["method"] == "dann"
