"""`vda label --choose`, and a finished search that chooses again by the labels."""

import csv
import json
import shlex
import shutil

import pytest

import vda_dist
from tests.support import as_settings, pack_folder, snapshot, tune_inline
from tests.web.serving import recording
from vda_dist.cli.main import app
from vda_dist.core.errors import UserError
from vda_dist.core.events import Saved, TrialEvent
from vda_dist.runs.folder import RunFolder
from vda_dist.search import rescoring


@pytest.fixture(scope="module")
def command(default, tmp_path_factory):
    """A search whose last trial has no motion features, and so answers otherwise than the first two."""
    space = tmp_path_factory.mktemp("space") / "space.yaml"
    space.write_text("parts.motion: [0.0]")
    return [*default, f"search.space={space}", "search.trials=3"]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    output = tmp_path_factory.mktemp("search") / "run"
    tune_inline(command, output)
    return output


@pytest.fixture
def search(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def rows(file):
    with open(file, newline="") as text:
        return list(csv.DictReader(text))


def answer_as(trial, task, videos):
    """Answer as if `trial` made no mistakes."""
    answers = {prediction.path: prediction.label for prediction in vda_dist.load(trial).predict(videos)}
    for item in task.items():
        task.answer(item, answers[item.path])


def tune_without_training(search, *arguments):
    events = []
    result = vda_dist.tune(output=search, settings=as_settings(arguments), listen=events.append)
    assert not [event for event in events if isinstance(event, TrialEvent | Saved)]
    return result, events


def test_the_printed_command_ships_the_trial_that_the_labels_favour_and_more_labels_another(
    search, videos, tmp_path, capsys
):
    labels = tmp_path / "labels.csv"
    target = videos / "target"
    arguments = ["label", str(search), str(target), "--choose", "--output", str(labels), "--count", "5", "--no-page"]
    assert not app(arguments, standalone_mode=False)
    printed = shlex.split(capsys.readouterr().out.partition("run:\n")[2])
    assert printed == ["vda", "tune", f"output={search}", f"validation={labels}"]
    first = [row["path"] for row in rows(labels)]
    with pytest.raises(UserError, match="has a label yet"):
        tune_without_training(search, *printed[3:])

    answer_as(search / "trials/001", vda_dist.label(search, target, labels, choose=True), target)
    result, _ = tune_without_training(search, *printed[3:])
    assert result["search"]["chosen"] < 2
    assert "From 5 labelled videos, chosen" in result["search"]["explanation"]
    assert vda_dist.load(search).evaluate(labels).top1 == 1
    assert "already finished" in str(tune_without_training(search)[1])

    task = vda_dist.label(search, target, labels, 9, choose=True)
    paths = [item.path for item in task.items()]
    assert paths[:5] == first and len(set(paths)) == 9
    answer_as(search / "trials/002", task, target)
    result, _ = tune_without_training(search)
    assert result["search"]["chosen"] == 2 and "From 9 labelled" in result["search"]["explanation"]
    assert vda_dist.load(search).evaluate(labels).top1 == 1


def test_later_labels_choose_as_they_would_have_at_the_start_and_can_be_taken_back(search, command, videos, tmp_path):
    def outcome(result):
        board = [row | {"seconds": 0} for row in result["search"]["leaderboard"]]
        return result["search"] | {"leaderboard": board}

    before = json.loads((search / "result.json").read_text())
    validation = f"validation={videos / 'test'}"
    at_the_start = tune_inline([*command, validation], tmp_path / "at the start")
    assert "Of 8 labelled videos" in at_the_start["search"]["explanation"]  # A random sample gets the sign test.
    assert outcome(tune_without_training(search, validation)[0]) == outcome(at_the_start)
    assert outcome(tune_without_training(search, "validation=null")[0]) == outcome(before)


@pytest.mark.parametrize(("owner", "name"), [(rescoring.SearchFolder, "record"), (RunFolder, "write_result")])
def test_a_search_that_is_killed_while_it_chooses_again_goes_on(search, videos, monkeypatch, owner, name):
    original = getattr(owner, name)

    def die_afterwards(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, die_afterwards)
        tune_without_training(search, f"validation={videos / 'test'}")
    board = tune_without_training(search)[0]["search"]["leaderboard"]
    accuracy = vda_dist.load(search).evaluate(videos / "test").top1
    assert [row["validation_accuracy"] for row in board if row["chosen"]] == [accuracy]
    assert all("validation_accuracy" in row for row in board)


def test_other_videos_than_the_target_can_be_chosen_packed_or_in_windows(search, videos, tmp_path):
    packed = pack_folder(videos / "test", tmp_path / "packed").location
    assert len(vda_dist.label(search, str(packed), tmp_path / "packed.csv", choose=True).items()) == 8
    (tmp_path / "uncut").mkdir()
    (tmp_path / "uncut/gate.mp4").write_bytes(recording(0, 1, None, 2, 3, 0))
    task = vda_dist.label(search, tmp_path / "uncut", tmp_path / "labels.csv", 3, choose=True, window=1)
    for item in task.items():
        assert item.span.end - item.span.start == pytest.approx(1, abs=0.1) and task.original(item.id)
        task.answer(item, "up")
    result, _ = tune_without_training(search, f"validation={tmp_path / 'labels.csv'}")
    assert "From 3 labelled" in result["search"]["explanation"]


def test_what_cannot_be_chosen_for_is_refused_and_the_model_stays(search, finished_run, videos, tmp_path):
    def choose(run, count=None):
        vda_dist.label(run, videos / "target", tmp_path / "labels.csv", count, choose=True)

    with pytest.raises(UserError, match="--choose needs the output of `vda tune`"):
        choose(finished_run)
    with pytest.raises(UserError, match="from 1 to 200"):
        choose(search, 201)
    shutil.rmtree(search / "trials/002/checkpoints")
    before = snapshot(search)
    with pytest.raises(UserError, match="002/checkpoints is damaged or has been deleted"):
        tune_without_training(search, f"validation={videos / 'test'}")
    assert snapshot(search) == before
    (search / "result.json").unlink()
    with pytest.raises(UserError, match="has not finished"):
        choose(search)
