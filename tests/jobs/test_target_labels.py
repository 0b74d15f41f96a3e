"""Training on a few labelled target videos."""

import shutil

import numpy as np
import pytest

import vda_dist
from tests.default_on_features import Attempt
from tests.planted import LAYOUT, World
from tests.support import choosing, metrics, pack_folder, train_inline, tune_inline, without
from vda_dist.core.errors import UserError
from vda_dist.methods.vda.linear_map import LinearMap
from vda_dist.methods.vda.target_labels import TargetLabels

TURNED = {"up": "left", "left": "down", "down": "right", "right": "up"}


def listed(file, rows, header="path,label"):
    file.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return file


def test_the_correction_carries_over_to_other_videos():
    world = World(0, classes=3, signal=0.3)
    source, labelled, others = world.videos([20] * 3, shifted=False), world.videos([5] * 3), world.videos([30] * 3)
    blank = LinearMap(np.zeros((source.features.shape[1], 3)), np.zeros(3))
    labels = TargetLabels(labelled.features, labelled.labels.astype(int), others.features, source.features, LAYOUT)
    assert np.mean(labels.correct(blank)(others.features).argmax(1) == others.labels.astype(int)) > 0.8


def test_a_model_that_is_already_sure_and_right_is_left_alone():
    world = World(0, classes=3, signal=1.0)
    task = world.task()
    labelled = world.videos([5] * 3, shifted=False)
    sure = Attempt(task, labelled.features, labelled).run().network.source.load().uncalibrated()
    labels = TargetLabels(
        labelled.features, labelled.labels.astype(int), labelled.features, task.source.features, LAYOUT
    )
    np.testing.assert_allclose(labels.correct(sure)(labelled.features), sure(labelled.features), atol=0.05)


@pytest.mark.parametrize("method", ["baseline", "vda", "dann", "sava", "hctransformer"])
def test_any_method_learns_from_them(default, videos, tmp_path, method):
    """Labels that contradict the source show that they are trained on."""
    rows = [(file, TURNED[file.parent.name]) for file in sorted((videos / "target").rglob("*.mp4"))]
    relative = [(file.relative_to(videos / "target"), label) for file, label in rows]
    labels = listed(
        tmp_path / "labels.csv", [(*row, videos / "target") for row in relative], "path,label,videos_folder"
    )
    own = [*default, *choosing(method), "train.steps=24", "train.log_every=1"]
    own += ["method.align_lr_scale=3"] * (method == "sava")  # Only its short stages of alignment take the labels.

    def belief(run):
        by_path = {each.path: each.probabilities for each in vda_dist.load(run).predict(videos / "target")}
        return np.mean([np.log(by_path[f"{file.parent.name}/{file.name}"][label]) for file, label in rows])

    train_inline(own, tmp_path / "without")
    result = train_inline([*own, f"target_labels={labels}", "parts.label_weight=10"], tmp_path / "with")
    assert result["videos"]["target_labels"] == 12
    assert belief(tmp_path / "with") > belief(tmp_path / "without")


def test_a_model_without_its_source_learns_from_them(finished_run, videos, yard, tmp_path):
    train_inline([f"init={finished_run}", f"target={yard}", f"target_labels={videos / 'yard_test'}"], tmp_path)
    assert [line["stage"] for line in metrics(tmp_path) if "target_label_accuracy" in line] == ["target_labels"]


def test_each_camera_learns_from_its_own(default, videos, yard, tmp_path):
    rows = [(yard / "up/0012.mp4", "up"), (videos / "yard_test/up/0006.mp4", "up"), (videos / "test/up/0006.mp4", "up")]
    more = [f"target=[{videos / 'target'},{yard}]", f"target_labels={listed(tmp_path / 'labels.csv', rows)}"]
    assert [row["labelled"] for row in train_inline([*default, *more], tmp_path / "run")["domains"]] == [0, 1, 2]


def test_unanswered_rows_are_left_out_and_none_of_these_no_longer_fits(default, videos, tmp_path):
    def fits(run):
        return {videos / "target" / each.path: each.fits for each in vda_dist.load(run).predict(videos / "target")}

    train_inline(default, tmp_path / "before")
    nothing, action, blank = [file for file, fit in fits(tmp_path / "before").items() if fit][:3]
    labels = listed(tmp_path / "labels.csv", [(nothing, "None of these"), (action, action.parent.name), (blank, "")])
    events = []
    result = train_inline([*default, f"target_labels={labels}"], tmp_path / "after", events.append)
    assert result["videos"]["target_labels"] == 1 and "1 rows have no label yet" in str(events)
    assert [fits(tmp_path / "after")[file] for file in (nothing, action)] == [False, True]

    score = vda_dist.load(tmp_path / "before").evaluate(labels)
    assert (score.videos, score.open_set.unknown_videos) == (1, 1)
    searched = tune_inline([*default, "search.trials=2", f"validation={labels}", f"test={labels}"], tmp_path / "search")
    assert "Of 1 labelled videos" in searched["search"]["explanation"] and searched["test"]["videos"] == 1


def test_they_need_no_unlabelled_target(default, videos, tmp_path):
    result = train_inline([*without("target", default), f"target_labels={videos / 'test'}"], tmp_path)
    assert result["videos"]["target_labels"] == 8


def test_an_overlap_with_what_is_scored_is_refused(default, videos, tmp_path):
    video, test = videos / "test/up/0006.mp4", f"test={videos / 'test'}"
    shutil.copy(video, tmp_path / "copy.mp4")
    copy = listed(tmp_path / "copy.csv", [("copy.mp4", "up")])
    early, late, across = (
        listed(tmp_path / f"{start}.csv", [(video, "up", start, end)], "path,label,start,end")
        for start, end in ((0, 0.5), (0.5, 1), (0.3, 0.8))
    )
    for labels, scored in ((copy, test), (early, test), (early, f"test={across}")):
        with pytest.raises(UserError, match="test: 1 of its videos are also in target_labels"):
            train_inline([*default, f"target_labels={labels}", scored], tmp_path / "refused")
    with pytest.raises(UserError, match="validation: 1 of its videos"):
        tune_inline([*default, f"target_labels={copy}", f"validation={videos / 'test'}"], tmp_path / "refused")
    assert train_inline([*default, f"target_labels={early}", f"test={late}"], tmp_path / "adjoining")["test"]

    train_inline([*default, f"target_labels={copy}"], tmp_path / "taught")
    pack_folder(videos / "test", tmp_path / "packed")
    for data in (videos / "test", tmp_path / "packed"):
        score = vda_dist.load(tmp_path / "taught").evaluate(data)
        assert (score.videos, [each.path for each in score.skipped]) == (7, ["up/0006.mp4"])
    with pytest.raises(UserError, match="that init has learned from"):
        train_inline([f"init={tmp_path / 'taught'}", f"target={videos / 'target'}", test], tmp_path / "refused")


def test_an_overlapping_stretch_is_known_in_a_copy_in_a_packed_dataset_and_later(default, videos, tmp_path):
    video, header = videos / "test/up/0006.mp4", "path,label,start,end"
    copy = shutil.copy(video, tmp_path / "copy.mp4")
    early = listed(tmp_path / "early.csv", [(video, "up", 0, 0.5)], header)
    scored = listed(tmp_path / "scored.csv", [(copy, "up", 0.3, 0.8), (copy, "up", 0.5, 1)], header)
    pack_folder(scored, tmp_path / "packed")
    train_inline([*default, f"target_labels={early}"], taught := tmp_path / "taught")
    for test in (scored, tmp_path / "packed"):
        for settings in ([*default, f"target_labels={early}"], [f"init={taught}", f"target={videos / 'target'}"]):
            with pytest.raises(UserError, match="test: 1 of its videos"):
                train_inline([*settings, f"test={test}"], tmp_path / "refused")
        score = vda_dist.load(taught).evaluate(test)
        assert (score.videos, len(score.skipped)) == (1, 1)


@pytest.mark.parametrize("times", [("", ""), (0.2, 0.7)])
def test_a_labelled_video_of_a_packed_dataset_is_known_as_its_original(default, videos, tmp_path, times):
    pack_folder(videos / "test", packed := tmp_path / "packed")
    labels = listed(tmp_path / "l.csv", [("up/0006.mp4", "up", *times, packed)], "path,label,start,end,videos_folder")
    for test in (packed, videos / "test"):
        with pytest.raises(UserError, match=r"test: 1 of its videos .* up/0006"):
            train_inline([*default, f"target_labels={labels}", f"test={test}"], tmp_path / "refused")


def test_a_labelled_window_counts_for_the_camera_that_holds_its_recording(default, videos, tmp_path):
    """The two cameras look alike, and the second has a stretch that is the nearest to the labelled one."""
    video, header = videos / "test/up/0006.mp4", "path,label,start,end"
    (twin := tmp_path / "twin.mp4").write_bytes(video.read_bytes() + b"\0\0\0\x08free")
    cameras = [listed(tmp_path / "a.csv", [(video, "", 0, 0.6)], header)]
    cameras += [listed(tmp_path / "b.csv", [(twin, "", 0.4, 1)], header)]
    labels = listed(tmp_path / "labels.csv", [(video, "up", 0.4, 1)], header)
    more = [f"target=[{cameras[0]},{cameras[1]}]", f"target_labels={labels}"]
    assert [row["labelled"] for row in train_inline([*default, *more], tmp_path / "run")["domains"]] == [0, 1, 0]


def test_labels_that_are_all_none_of_these_need_no_source(finished_run, yard, tmp_path):
    labels = listed(tmp_path / "labels.csv", [(yard / "up/0012.mp4", "none of these")])
    train_inline([f"init={finished_run}", f"target={yard}", f"target_labels={labels}"], tmp_path / "run")
    assert [each.fits for each in vda_dist.load(tmp_path / "run").predict(yard / "up/0012.mp4")] == [False]


def test_changed_labels_are_a_different_run(default, videos, tmp_path):
    video, labels = videos / "test/up/0006.mp4", tmp_path / "labels.csv"
    train_inline([*default, f"target_labels={listed(labels, [(video, 'up')])}"], tmp_path / "run")
    with pytest.raises(UserError, match="target_labels has changed"):
        train_inline([*default, f"target_labels={listed(labels, [(video, 'down')])}"], tmp_path / "run")


@pytest.mark.parametrize(
    ("label", "more", "cause"),
    [
        ("", [], "has a label yet"),
        ("jump", [], "classes that the source lacks: jump"),
        ("up", ["target_classes=[left,down]"], "rules out"),
    ],
)
def test_labels_that_cannot_be_used(default, videos, tmp_path, label, more, cause):
    labels = listed(tmp_path / "labels.csv", [(videos / "test/up/0006.mp4", label)])
    with pytest.raises(UserError, match=cause):
        train_inline([*default, f"target_labels={labels}", *more], tmp_path / "run")
