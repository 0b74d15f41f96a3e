"""Logging to a real MLflow store in a folder, read back with MLflow's own client."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

import vda_dist
from tests.servers import free_port
from tests.support import as_settings, metrics, train_inline, train_until, tune_inline
from vda_dist.cli import resolved
from vda_dist.config.schema import Tracking
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, Saved
from vda_dist.jobs import mlflow_store, tracking


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow") / "a store"
    mlflow_store.open_store(Tracking(str(folder)))
    return folder


@pytest.fixture
def tracked(method_alone, store, request, monkeypatch):
    monkeypatch.setitem(tracking._LAST_ROUND_SECONDS, "FAILED", 600)
    return [*method_alone, f"tracking.uri={store}", f"tracking.experiment={request.node.name}"]


@pytest.fixture
def client(store):
    return MlflowClient(f"sqlite:///{store}/mlflow.db")


@pytest.fixture
def logged(client, request):
    def runs():
        found = client.search_runs([client.get_experiment_by_name(request.node.name).experiment_id])
        return sorted(found, key=lambda run: run.info.run_name)

    return runs


def losses(client, run):
    return sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, "loss"))


def losses_in(folder):
    return [(line["step"], line["loss"]) for line in metrics(folder) if "loss" in line]


def test_a_resumed_run_continues_its_mlflow_run(tracked, videos, client, logged, tmp_path):
    settings = [*tracked, f"test={videos / 'test'}", "train.checkpoint_every=2", "train.log_every=1"]
    train_until(4, settings, tmp_path / "run")
    (run,) = logged()
    assert (run.info.status, [step for step, _ in losses(client, run)]) == ("FAILED", [1, 2])

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    result = train_inline([*settings, "report=true"], moved)
    train_inline(settings, moved)
    (run,) = logged()
    assert (run.info.status, losses(client, run)) == ("FINISHED", losses_in(moved))
    assert (run.data.params["method.name"], run.data.params["train.steps"]) == ("dann", "6")
    assert run.data.metrics["test/top1"] == result["test"]["top1"]
    assert Path(run.info.artifact_uri, "report.html").read_bytes() == (moved / "report.html").read_bytes()


def test_a_store_that_fails_later_loses_no_run_and_catches_up(tracked, store, client, logged, tmp_path):
    def rename_table(old, new):
        with closing(sqlite3.connect(store / "mlflow.db", timeout=600)) as database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    events = []

    def break_the_store(event):
        if isinstance(event, Saved) and not any(isinstance(each, Saved) for each in events):
            rename_table("runs", "gone")
        events.append(event)

    settings = as_settings([*tracked, "cluster.launcher=inline", "seed=0,1", f"output={tmp_path}"])
    try:
        table = vda_dist.multirun(settings=settings, listen=break_the_store)
    finally:
        rename_table("gone", "runs")
    assert table.rows[0].seeds == [0, 1]
    assert sum(isinstance(each, Note) and "lacks part of this run" in each.text for each in events) == 2

    vda_dist.multirun(settings=settings)
    assert [(run.info.run_name, run.info.status, losses(client, run)) for run in logged()] == [
        (name, "FINISHED", losses_in(tmp_path / name)) for name in ("seed=0", "seed=1")
    ]


def test_a_run_whose_files_cannot_be_uploaded_still_ends(tracked, client, logged, request, tmp_path):
    (tmp_path / "not a folder").touch()
    client.create_experiment(request.node.name, str(tmp_path / "not a folder"))
    events = []
    train_inline(tracked, tmp_path / "run", events.append)
    (run,) = logged()
    assert (run.info.status, losses(client, run)) == ("FINISHED", losses_in(tmp_path / "run"))
    assert any(isinstance(event, Note) and "lacks part of this run" in event.text for event in events)


def test_a_search_is_a_run_with_one_below_it_for_each_trial(tracked, client, logged, tmp_path):
    result = tune_inline([*tracked, "backbone.frozen=true", "search.trials=2"], tmp_path / "search")
    parent, *trials = logged()
    assert [each.data.params["method.name"] for each in trials] == ["baseline", "dann"]
    assert {each.data.tags["mlflow.parentRunId"] for each in trials} == {parent.info.run_id}
    assert {each.info.status for each in logged()} == {"FINISHED"}
    assert losses(client, trials[1]) == losses_in(tmp_path / "search/trials/001")
    best = result["search"]["leaderboard"][0]
    assert trials[best["trial"]].data.metrics["score/referee"] == best["referee"]
    assert parent.data.tags["vda.chosen_trial"] == str(result["search"]["chosen"])
    assert "leaderboard.csv" in [each.path for each in client.list_artifacts(parent.info.run_id)]


def test_a_bad_address_or_a_missing_extra_is_refused_before_training(settings, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "notes").write_text("mine")
    for address, message in {
        f"http://127.0.0.1:{free_port()}": "cannot use MLflow at http://127.0.0.1",
        "127.0.0.1:5000": "is not a folder, an http",
        f"sqlite:///{tmp_path}/notes": "not an SQLite database",
        f"{tmp_path}/notes": "cannot write",
    }.items():
        with pytest.raises(UserError, match=message):
            train_inline([*settings, f"tracking.uri={address}"], tmp_path / "run")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r"pip install 'vda_dist\[mlflow\]'"):
        train_inline([*settings, f"tracking.uri={tmp_path}/store"], tmp_path / "run")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes", "mine")]


@pytest.mark.parametrize(
    "address",
    ["http://me:se,cret@127.0.0.1", "https://cret@127.0.0.1", "http://127.0.0.1/?token=cret", "me:cret@127.0.0.1"],
)
def test_credentials_are_refused_and_never_repeated(address, monkeypatch):
    monkeypatch.setenv("ADDRESS", address)
    for show in (
        lambda: resolved.of_training(as_settings([f"tracking.uri={address}"])),
        lambda: resolved.of_training({"tracking.uri": "${oc.env:ADDRESS}"}),
        lambda: resolved.of_training({"tracking.uri": [address]}),
        lambda: resolved.of_sweep({}, as_settings([f"tracking.uri={address}", "seed=0,1"])),
    ):
        with pytest.raises(UserError, match="holds credentials") as error:
            show()
        assert "cret" not in str(error.value)


@pytest.mark.slow
def test_telemetry_is_off_before_mlflow_is_imported(tmp_path):
    (tmp_path / "mlflow.py").write_text("import os; raise SystemExit(os.environ['MLFLOW_DISABLE_TELEMETRY'])")
    program = "from vda_dist.jobs.mlflow_store import Tracking, open_store; open_store(Tracking('store'))"
    environment = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "false"}
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
    assert ended.stderr.strip() == b"true"
