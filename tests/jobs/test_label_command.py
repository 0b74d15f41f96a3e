"""The command that `vda label` suggests."""

import shlex
import shutil

import pytest

import vda_dist
from tests.methods.vda.test_class_names import published, small  # noqa: F401
from tests.support import as_settings, configure, train_inline, without
from tests.web.serving import recording
from vda_dist import UserError
from vda_dist.config.schema import each_of
from vda_dist.core.storage import Location
from vda_dist.jobs.label_command import LabelOptions, check_known_camera, training_command
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.thresholds import store_threshold


def suggested(run, videos, labels, camera=None, label="up", is_new_camera=False, **options):
    """Labels two videos, and returns the command's settings and the notes that go with it."""
    task = vda_dist.label(run, videos, labels, 2, **options)
    for item in task.items():
        task.answer(item, label)
    label_options = LabelOptions(options.get("split"), options.get("window"), camera, is_new_camera)
    next_step = training_command(str(run), task, label_options)
    return shlex.split(next_step.command())[2:], " ".join(next_step.notes)


def trained(arguments):
    """Runs the command as it stands, and returns the new run's config and its numbers of videos."""
    settings = as_settings([*arguments, "cluster.launcher=inline", "report=false"])
    result = vda_dist.train(settings=settings)
    return RunFolder(Location.parse(settings["output"])).config(), result["videos"]


def names_in(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*.mp4"))


def test_a_new_camera_joins_the_targets_and_labels_with_their_lists_splits_and_keys(default, videos, yard, tmp_path):
    parts = tmp_path / "parts.csv"
    rows = [f"{name},{'train' if number % 3 else 'test'}\n" for number, name in enumerate(names_in(videos / "target"))]
    parts.write_text("path,split\n" + "".join(rows))
    earlier = tmp_path / "first, by day.csv"
    earlier.write_text("path,label\n" + "".join(f"{file},up\n" for file in (videos / "target/up").iterdir()))
    lists = [
        f"lists.target={parts}",
        "lists.target_split=train",
        f"target_labels={earlier}",
        "lists.labels_per_class=1",
    ]
    keys = ["target_classes=[up,down]", "target_shares=even", "target_window=3", "seed=4"]
    train_inline([*default, *lists, *keys], tmp_path / "run")

    (few := tmp_path / "few.csv").write_text("path\n" + "\n".join(names_in(yard)[:3]))
    arguments, notes = suggested(
        tmp_path / "run", yard, tmp_path / "new.csv", label="left", video_list=str(few), window=2
    )
    config, counts = trained(arguments)
    assert config.target == (str(videos / "target"), str(yard)) and f"{yard} becomes a new camera" in notes
    assert (counts["target"], counts["target_labels"]) == (8 + 16, 1 + 2)
    assert (config.target_classes, config.target_shares, config.target_window) == (("down", "left", "up"), "even", 3)

    # A second round, in the same list, keeps all of that.
    arguments, notes = suggested(config.output, yard, tmp_path / "new.csv")
    assert trained(arguments)[1] == counts and not notes
    assert as_settings(arguments)["output"] == str(tmp_path / "run-labelled-2")


def test_a_part_or_a_copy_of_a_target_changes_no_target(two_cameras, videos, yard, tmp_path):
    (segments := tmp_path / "alarms.csv").write_text(f"path,start,end\n{yard / 'up/0012.mp4'},0,0.9\n")
    copy = shutil.copytree(yard / "left", tmp_path / "copy")
    parts = [(yard / "up", {}), (yard / "up/0012.mp4", {}), (segments, {}), (yard, {"video_list": str(segments)})]
    for number, (given, options) in enumerate([*parts, (copy, {}), (videos / "yard_test", {"camera": "yard"})]):
        arguments, notes = suggested(two_cameras, given, tmp_path / f"{number}.csv", **options)
        config = configure(arguments)
        assert config.target == (str(videos / "target"), str(yard)) and not config.lists.target and not notes
    with pytest.raises(UserError, match="Choose from: target, yard"):
        check_known_camera(str(two_cameras), "door")


def test_other_videos_join_the_camera_that_they_look_like(two_cameras, videos, yard, tmp_path):
    arguments, notes = suggested(two_cameras, videos / "yard_test", tmp_path / "labels.csv")
    assert configure(arguments).target == (str(videos / "target"), str(yard)) and "like the camera 'yard'" in notes
    arguments, notes = suggested(two_cameras, videos / "yard_test", tmp_path / "labels.csv", is_new_camera=True)
    assert configure(arguments).target[2:] == (str(videos / "yard_test"),) and not notes


def test_a_model_with_no_target_gets_the_whole_recordings_of_a_list_of_segments(default, yard, tmp_path):
    train_inline([*without("target", default), "method=baseline"], tmp_path / "run")
    rows = [f"{yard / name},0,0.9\n" for name in names_in(yard)[::8]]
    (tmp_path / "alarms.csv").write_text("path,start,end\n" + "".join(rows))
    config, counts = trained(suggested(tmp_path / "run", tmp_path / "alarms.csv", tmp_path / "labels.csv")[0])
    assert config.target == str(yard) and (counts["target"], counts["target_labels"]) == (16, 2)


def test_what_is_gone_is_left_out_and_named_as_is_a_calibrated_threshold(default, videos, yard, tmp_path):
    old = shutil.copytree(videos / "target", tmp_path / "old")
    (few := tmp_path / "few.csv").write_text("path\n" + "\n".join(names_in(yard)[:9]))
    inputs = [f"target=[{old},{yard}]", f"lists.target=[null,{few}]", f"target_labels={old}"]
    assert train_inline([*default, *inputs], tmp_path / "run")["videos"]["target"] == 12 + 9
    store_threshold(Location.parse(tmp_path / "run"), "yard", 0.7)
    shutil.rmtree(old)
    few.unlink()

    arguments, notes = suggested(tmp_path / "run", yard, tmp_path / "labels.csv")
    config, counts = trained(arguments)
    assert each_of(config.target) == (str(yard),) and (counts["target"], counts["target_labels"]) == (16, 2)
    for words in ("lose the camera 'old'", "few.csv is gone", "forget earlier labels", "`vda calibrate`"):
        assert words in notes


def learns_from_a_review(run, recordings, tmp_path):
    """One round in which the only alarm is wrong, and a second with a missed event. Each command must run."""
    background = vda_dist.load(run).background
    (action,) = set(vda_dist.load(run).classes) - {background}
    (events := tmp_path / "events.csv").write_text(f"path,label,confidence,start,end\nday.mp4,{action},0.9,2,4\n")
    task = vda_dist.label(run, recordings, tmp_path / "labels.csv", events=events)
    task.answer(task.items()[0], task.wrong_label)
    assert task.wrong_label == background
    first, counts = trained(shlex.split(training_command(str(run), task).command())[2:])

    task.add("day.mp4", 0, 2, action)
    second, more_counts = trained(shlex.split(training_command(first.output, task).command())[2:])
    assert (second.target, second.background) == (str(recordings), background)
    assert more_counts["target"] == counts["target"] and more_counts["target_labels"] > counts["target_labels"] > 0


@pytest.fixture
def recordings(tmp_path):
    (folder := tmp_path / "door").mkdir()
    (folder / "day.mp4").write_bytes(recording(0, 0, 1, 1, 2, 2, 3, 3, 1, 1, 0, 0, 2, 2, 3, 3))
    return folder


def test_a_model_from_a_timed_list_learns_from_a_review(default, recordings, tmp_path):
    (timed := tmp_path / "timed.csv").write_text("path,label,start,end\nday.mp4,rise,0,2\nday.mp4,rise,10,12\n")
    inputs = [f"source={recordings}", f"lists.source={timed}", f"target={recordings}"]
    train_inline([*default, *inputs], tmp_path / "run")
    learns_from_a_review(tmp_path / "run", recordings, tmp_path)

    # A later recording of that camera must teach that camera, and not a second one.
    (later := tmp_path / "later.mp4").write_bytes(recording(2, 2, 1, 1, 3, 3, 0, 0, 2, 2))
    (events := tmp_path / "later.csv").write_text("path,label,confidence,start,end\nlater.mp4,rise,0.9,2,4\n")
    task = vda_dist.label(tmp_path / "run", later, tmp_path / "answers.csv", events=events)
    assert configure(shlex.split(training_command(str(tmp_path / "run"), task).command())[2:]).target == str(recordings)


def test_a_model_from_one_phrase_learns_from_a_review(small, recordings, tmp_path):  # noqa: F811
    train_inline([*small, "classes=[a ball rises]", f"target={recordings}"], tmp_path / "run")
    learns_from_a_review(tmp_path / "run", recordings, tmp_path)


def test_a_released_model_is_given_only_the_part_of_its_source_that_it_had(finished_run, videos, tmp_path):
    """The rest of that folder may be a test set."""
    run = shutil.copytree(finished_run, tmp_path / "run")
    lines = (run / "config.yaml").read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if not line.startswith(("# checksum", "format_version")))
    (run / "config.yaml").write_text(text.replace("  source: null", "  source: /lists/train.txt"))
    config = configure(suggested(run, videos / "target", tmp_path / "labels.csv")[0])
    assert (config.source, config.lists.source) == (str(videos / "source"), "/lists/train.txt")
