"""A project folder that holds its data, its outputs and its cache is renamed or copied."""

import shutil

import pytest

import vda_dist
from tests.support import as_settings, assert_same_weights, final_weights, train_inline, train_until, tune_inline
from vda_dist.core.errors import UserError
from vda_dist.core.events import StepReport, TrialEvent

PLACES = ["source=data/source", "target=data/target", "cache=cache"]


@pytest.fixture
def rename(videos, tmp_path, monkeypatch):
    """The test starts in a project folder, and this moves it and follows it."""

    def move(how=shutil.move):
        monkeypatch.chdir(how(tmp_path / "project", tmp_path / "archive/renamed"))

    (tmp_path / "archive").mkdir()
    monkeypatch.chdir(shutil.copytree(videos, tmp_path / "project/data").parent)
    return move


def steps(events):
    return [event.step for event in events if isinstance(event, StepReport)]


@pytest.mark.parametrize("by", ["command", "config"])
def test_a_run_resumes(settings, finished_run, rename, tmp_path, by):
    settings, events = [*settings, *PLACES, "train.checkpoint_every=2"], []
    train_until(5, settings, "run")
    rename()
    if by == "command":
        train_inline([*settings, "train.log_every=1"], "run", events.append)
    else:
        vda_dist.train(config="run/config.yaml", listen=events.append)
    assert steps(events) == [5, 6, 7, 8]  # The last two are closed forms.
    assert_same_weights(final_weights("run"), final_weights(finished_run), tolerance=0)
    assert not (tmp_path / "project").exists()


def test_other_videos_are_still_refused(settings, finished_run, videos, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    with pytest.raises(UserError, match="the target has changed"):
        train_inline([*settings, f"target={videos / 'test'}"], run)
    (run / "inputs.json").unlink()
    with pytest.raises(UserError, match="holds a different run, with target="):
        train_inline([*settings, f"target={videos / 'test'}"], run)


def test_a_search_grows(method_alone, rename):
    settings, events = [*method_alone, *PLACES, "backbone.frozen=true", "validation=data/test"], []
    tune_inline([*settings, "search.trials=2"], "search")
    rename()
    tune_inline([*settings, "search.trials=3"], "search", events.append)
    assert {event.number for event in events if isinstance(event, TrialEvent)} == {2}
    with pytest.raises(UserError, match="the target has changed"):
        tune_inline([*settings, "search.trials=3", "target=data/test"], "search")


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_multirun_finds_each_of_its_runs(method_alone, rename, how):
    given = as_settings([*method_alone, *PLACES, "target=data/target,data/test", "cluster.launcher=inline"])
    before, events = vda_dist.multirun(output="runs", settings=given), []
    rename(how)
    assert vda_dist.multirun(output="runs", settings=given, listen=events.append).rows == before.rows
    assert steps(events) == []
