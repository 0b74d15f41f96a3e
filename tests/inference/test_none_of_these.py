"""Whether a video fits any class, in whole runs on generated videos."""

import csv
import io
import shutil

import av
import numpy as np
import pytest

import vda_dist
from tests.jobs.test_recordings import ACTIVE, recording
from tests.support import snapshot, train_inline, tune_inline
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, StepReport
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DAY, FRAMES, encode, generate
from vda_dist.inference.predictions_csv import predictions_csv
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import SavedModel


@pytest.fixture(scope="module")
def default(settings, videos):
    return [*settings, "method=vda", "backbone.frozen=true", f"target={videos / 'source'}"]


@pytest.fixture(scope="module")
def run(default, tmp_path_factory):
    train_inline(default, output := tmp_path_factory.mktemp("default") / "run")
    return output


@pytest.fixture(scope="module")
def with_unknown(videos, tmp_path_factory):
    """The source's videos, and a class of three in which coloured blocks flash."""
    folder = shutil.copytree(videos / "source", tmp_path_factory.mktemp("open") / "videos")
    (folder / "flashes").mkdir()
    for seed in range(3):
        blocks = np.random.default_rng(seed).integers(0, 256, (FRAMES, 4, 4, 3), np.uint8)
        (folder / f"flashes/{seed}.mp4").write_bytes(encode(blocks.repeat(16, 1).repeat(16, 2)))
    return folder


def rows(predictions):
    return list(csv.DictReader(io.StringIO(predictions_csv(predictions))))


def test_a_foreign_clip_keeps_its_best_class_and_does_not_fit(run, with_unknown):
    events = []
    model = vda_dist.load(run, listen=events.append)
    table = rows(model.predict(with_unknown))
    # The third flashes so steadily that it counts as idle.
    assert "2 of 23 videos or windows (0.03 minutes) could not be judged" in str(events)
    assert {row["label"] for row in table} <= set(model.classes)
    assert [row["fits"] for row in table if "flashes" in row["path"]] == ["false"] * 3
    assert sum(row["fits"] == "true" for row in table) >= 16


def test_the_idle_windows_of_a_recording_get_no_label_and_no_say(default, tmp_path):
    (tmp_path / "camera.mp4").write_bytes(recording(ACTIVE))
    events = []
    result = train_inline([*default, f"target={tmp_path / 'camera.mp4'}"], tmp_path / "run", events.append)
    use = result["target_use"]
    assert (use["videos"], use["idle"], use["kept"] + use["foreign"]) == (20, 15, 5) and use["kept"] >= 4
    assert result["verdict"] == "unclear"
    assert any(f"kept {use['kept']} of 20" in each.text for each in events if isinstance(each, Note))
    table = rows(vda_dist.load(tmp_path / "run", sensitivity=0.9).predict(tmp_path / "camera.mp4"))
    assert tuple(place for place, row in enumerate(table) if row["label"]) == ACTIVE
    assert all((row["fits"] == "true") == bool(row["label"]) for row in table)


@pytest.mark.slow
def test_more_videos_fit_as_the_sensitivity_rises_also_in_fused_runs(run, finished_run, with_unknown):
    for runs in ([run], [finished_run], [run, finished_run]):
        models = (vda_dist.load(*runs, sensitivity=each) for each in (1e-4, 0.5, 1 - 1e-12))
        counts = [sum(each.fits for each in model.predict(with_unknown)) for model in models]
        assert counts[0] < counts[1] <= counts[2] == 23


@pytest.mark.parametrize("sensitivity", [0, 1, float("nan")])
def test_a_sensitivity_must_lie_between_0_and_1(run, sensitivity):
    with pytest.raises(UserError, match="above 0 and below 1"):
        vda_dist.load(run, sensitivity=sensitivity)


def test_unknown_classes_are_scored_only_when_asked(default, run, with_unknown, tmp_path):
    with pytest.raises(UserError, match=r"flashes.*--open-set"):
        vda_dist.load(run).evaluate(with_unknown)
    with pytest.raises(UserError, match=r"flashes.*open_set=true"):
        train_inline([*default, f"test={with_unknown}"], tmp_path)
    score = vda_dist.load(run).evaluate(with_unknown, open_set=True)
    assert (score.videos, score.open_set.unknown_videos, score.open_set.unk, score.unjudged) == (20, 3, 1, 2)
    tested = train_inline([*default, f"test={with_unknown}", "open_set=true"], tmp_path)["test"]
    assert (tested["videos"], tested["open_set"]["unk"]) == (20, 1)


@pytest.mark.parametrize("method", ["source_only", "vda"])
def test_the_test_score_is_that_of_evaluate_also_for_still_videos(default, videos, tmp_path, method):
    folder = shutil.copytree(videos / "source", tmp_path / "test")
    (folder / "frozen").mkdir()
    for label in ("up", "frozen"):
        for number, video in enumerate(sorted((folder / "left").iterdir())[:2]):
            with av.open(video) as container:
                picture = next(container.decode(video=0)).to_ndarray(format="rgb24")
            frames = picture[None].repeat(FRAMES + len(label), 0)
            (folder / label / f"still{number}.mp4").write_bytes(encode(frames))
    # At this sensitivity, nothing but the test for stillness rejects a video.
    changes = [f"method={method}", f"test={folder}", "open_set=true", "sensitivity=0.999999999999"]
    train_inline([*default, *changes], tmp_path / "run")
    tested = RunFolder(Location.parse(tmp_path / "run")).result().test
    assert (tested.videos, tested.fitting, tested.open_set.unk) == (22, 20, 1)
    assert tested == vda_dist.load(tmp_path / "run").evaluate(folder, open_set=True)


@pytest.mark.parametrize("command", [train_inline, tune_inline])
def test_a_finished_run_takes_a_background_class_without_training(default, videos, tmp_path, command):
    settings, events = [*default, f"test={videos / 'source'}", *["search.trials=2"] * (command is tune_inline)], []
    before, model = command(settings, tmp_path), (tmp_path / "model.safetensors").read_bytes()
    settings += ["background=up", "sensitivity=0.99"]
    after = command(settings, tmp_path, events.append)
    assert (tmp_path / "model.safetensors").read_bytes() == model
    assert not any(isinstance(event, StepReport) for event in events)
    predictions = vda_dist.load(tmp_path).predict(videos / "source")
    assert {(each.label == "up", each.fits) for each in predictions} == {(True, False), (False, True)}
    assert after["test"]["top1"] == before["test"]["top1"] and after["test"]["fitting"] < before["test"]["fitting"]
    files = snapshot(tmp_path)
    assert command(settings, tmp_path) == after and snapshot(tmp_path) == files


def test_a_background_must_be_one_of_the_classes(default, tmp_path):
    with pytest.raises(UserError, match="background: 'upp' is not one of the classes"):
        train_inline([*default, "background=upp"], tmp_path)


def test_a_model_that_has_learned_its_videos_by_heart_is_made_less_sure(settings, tmp_path):
    generate(Location.parse(tmp_path / "source"), DAY, 10, 0)
    for number, video in enumerate(sorted((tmp_path / "source").glob("*/*.mp4"))):  # Its labels become meaningless.
        video.rename(tmp_path / "source" / ("up", "down", "left", "right")[number % 4] / video.name)
    own = [f"source={tmp_path / 'source'}", "method=source_only", "backbone.frozen=true", "train.validation_share=0.5"]
    train_inline([*settings, *own, "train.steps=60", "train.lr=0.05", "model.hidden=64"], tmp_path / "run")
    assert SavedModel.load(Location.parse(tmp_path / "run/model.safetensors")).temperature > 2
    assert np.mean([each.confidence for each in vda_dist.load(tmp_path / "run").predict(tmp_path / "source")]) < 0.4


def test_labels_that_the_classes_leave_out_are_unknown(settings, videos, tmp_path):
    result = train_inline([*settings, "classes=[left,right]", f"test={videos / 'test'}", "open_set=true"], tmp_path)
    assert result["test"]["open_set"]["unknown_videos"] == 4
    assert vda_dist.load(tmp_path).evaluate(videos / "test", open_set=True).open_set.unknown_videos == 4
