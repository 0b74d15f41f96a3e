"""Choosing videos into a list, continuing it, and reading it back as data."""

import csv
import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

import vda_dist
from tests.support import pack_folder
from tests.web.serving import recording, remuxed
from vda_dist import UserError
from vda_dist.cli.main import app
from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Selection
from vda_dist.inference.labelling.task import AnsweredElsewhere, LabellingTask
from vda_dist.inference.predictions_csv import predictions_csv
from vda_dist.jobs import label as job


@pytest.fixture
def night(videos, tmp_path):
    """The twelve target videos, with nothing in their names to tell their classes by."""
    (folder := tmp_path / "night").mkdir()
    for number, file in enumerate(sorted((videos / "target").rglob("*.mp4"))):
        shutil.copy(file, folder / f"{number:02}.mp4")
    return folder


@pytest.fixture
def file(tmp_path):
    return tmp_path / "elsewhere" / "labels.csv"


@pytest.fixture
def label(finished_run, file):
    return lambda videos, count=None, output=file, **options: vda_dist.label(
        finished_run, videos, output, count, **options
    )


def rows(file, **options):
    with open(file, newline="", encoding="utf-8-sig") as text:
        return list(csv.DictReader(text, **options))


def answer_all(task, label="up"):
    for item in task.items():
        task.answer(item, label)
    return task.items()


def contents(folder, task):
    return [(folder / item.path).read_bytes() for item in task.items()]


def test_the_command_writes_guesses_beside_empty_labels_and_names_what_to_run(finished_run, night, file, capsys):
    command = ["label", str(finished_run), str(night), "--count", "5", "--output", str(file), "--no-page"]
    assert not app([*command, "--new-camera"], standalone_mode=False)
    predicted = {each.path: each.label for each in vda_dist.load(finished_run).predict(night)}
    assert file.read_text().startswith("path,label,") and len({row["path"] for row in rows(file)}) == 5
    assert all(row["label"] == "" and row["guess"] == predicted[row["path"]] for row in rows(file))
    printed = capsys.readouterr().out
    assert f"vda train init={finished_run} " in printed and f",{night}]' target_labels={file} output=" in printed


@pytest.mark.parametrize("sample", [4000, 6])
def test_names_order_and_copies_do_not_change_the_choice(label, night, tmp_path, monkeypatch, sample):
    monkeypatch.setattr(job, "_MIN_SAMPLE", sample)
    monkeypatch.setattr(job, "_SAMPLED_PER_CHOICE", 1)
    for number, video in enumerate(sorted(night.iterdir(), reverse=True)):
        (folder := tmp_path / "mixed" / f"class {number % 5}").mkdir(parents=True, exist_ok=True)
        for copy in range(1 + 3 * (number == 4)):
            shutil.copy(video, folder / f"{number}-{copy}.mp4")
    mixed = label(tmp_path / "mixed", 4, tmp_path / "mixed.csv")
    assert sorted(contents(tmp_path / "mixed", mixed)) == sorted(contents(night, label(night, 4)))


def test_a_video_that_was_encoded_again_is_not_chosen_twice(label, night):
    label(night, 4)
    for video in sorted(night.iterdir()):
        video.with_suffix(".mkv").write_bytes(remuxed(video.read_bytes(), "matroska"))
    assert sorted(item.path[:2] for item in label(night, 30).items()) == [f"{number:02}" for number in range(12)]


def test_a_mostly_idle_recording_gives_only_its_moving_windows(label, finished_run, tmp_path, file):
    (video := tmp_path / "day.mp4").write_bytes(recording(*[None] * 10, 0, 1, 2, 3, *[None] * 16, 3, 0, *[None] * 8))
    label(video, 2)
    task = label(video, 30)
    assert sorted((row["start"], row["end"]) for row in rows(file)) == [
        ("10.00", "12.00"),
        ("12.00", "14.00"),
        ("30.00", "32.00"),
    ]
    assert len(label(video, 30, window=1).items()) == 3  # Every shorter window that moves overlaps one of them.
    answer_all(task)
    assert vda_dist.load(finished_run).evaluate(file).videos == 3

    (black := tmp_path / "black.mp4").write_bytes(recording(*[None] * 4))
    with pytest.raises(UserError, match="nothing moves"):
        label(black, output=tmp_path / "black.csv")
    assert not (tmp_path / "black.csv").exists()


def test_overlapping_segments_of_a_list_are_not_both_chosen(label, tmp_path):
    (tmp_path / "day.mp4").write_bytes(recording(0, 1, 2, 3))
    (tmp_path / "parts.csv").write_text("path,start,end\nday.mp4,0,2\nday.mp4,1,3\nday.mp4,2,4\n")
    assert sorted(item.span.start for item in label(tmp_path / "parts.csv").items()) == [0, 2]


def as_frames(night, folder):
    for video in sorted(night.iterdir())[::3]:
        (folder / video.stem).mkdir(parents=True)
        with av.open(video) as container:
            for number, frame in enumerate(container.decode(video=0)):
                frame.to_image().save(folder / video.stem / f"{number}.png")
    return folder


def as_dataset(night, folder):
    pack_folder(night, folder)
    return folder


def as_packed_segments(night, folder):
    (night / "day.mp4").write_bytes(recording(0, 1, 2, 3))
    (night / "parts.csv").write_text("path,start,end\nday.mp4,0,1.004\nday.mp4,1.004,2\nday.mp4,3,4\n")
    return as_dataset(night / "parts.csv", folder)


def as_shard(night, folder):
    return shutil.copy(as_dataset(night, folder) / "shard-000000.tar", night)


@pytest.mark.parametrize("form", [lambda night, _: night, as_frames, as_dataset, as_packed_segments, as_shard])
def test_the_list_leads_to_the_chosen_videos_of_every_form(label, finished_run, night, tmp_path, file, form):
    given, model = form(night, tmp_path / "given"), vda_dist.load(finished_run)
    answer_all(label(given, 2))
    items = answer_all(label(given, 3))
    direct = [(each.path, pytest.approx(each.probabilities, abs=0.02)) for each in model.predict(given)]
    assert all((each.path, each.probabilities) in direct for each in model.predict(file))
    assert sorted(item.path for item in items) == sorted(
        entry.path for entry in DataInput.find("test", str(file), Packing()).content.entries
    )
    assert len(items) == model.evaluate(file).videos == 3


def test_answers_outlast_other_counts_other_videos_and_a_video_that_has_gone(label, night, videos, tmp_path, file):
    task = label(night, 3)
    first, second, third = task.items()
    task.answer(first, "left")
    task.answer(second, "", skipped=True)
    task.answer(third, "none of these")
    answered = rows(file)
    assert [(row["label"], row["skipped"]) for row in answered] == [("left", ""), ("", "yes"), ("none of these", "")]
    assert len(label(night).items()) == len(label(night, 1).items()) == 3 and rows(file) == answered
    assert len({item.path for item in label(night, 5).items()}) == 5

    # Another camera has the same names, and copies of the listed videos.
    other = shutil.copytree(night, tmp_path / "other")
    for name, video in zip(sorted(night.iterdir()), sorted((videos / "test").rglob("*.mp4")), strict=False):
        shutil.move(other / name.name, other / f"copy of {name.name}")
        shutil.copy(video, other / name.name)
    own, others = contents(night, task), contents(other, label(other, 30))
    assert len(set(own + others)) == len(own + others) == 12 + 8
    answer_all(label(other), "down")
    found = DataInput.find("test", str(file), Packing()).content
    assert [each.label for each in found.entries if each.path == f"night/{first.path}"] == ["left"]
    assert sum(each.path.startswith("other/") and each.label == "down" for each in found.entries) == 15

    (night / first.path).unlink()
    assert first.path not in [item.path for item in label(night, 5).items()]
    assert rows(file)[:3] == answered and len(rows(file)) == 20


def test_moved_videos_are_not_taken_for_new_ones(label, night, file):
    items = answer_all(label(night, 3))
    moved, before = night.rename(night.with_name("moved")), file.read_text()
    for attempt in (lambda: label(moved), lambda: DataInput.find("test", str(file), Packing())):
        with pytest.raises(UserError, match="videos_folder"):
            attempt()
    assert len(DataInput.find("test", str(moved), Packing(), Selection(str(file))).content.entries) == 3
    assert file.read_text() == before
    file.write_text(before.replace(str(night), str(moved)))
    assert [(each.path, each.label) for each in label(moved).items()] == [(each.path, "up") for each in items]


def test_what_a_spreadsheet_has_changed_is_kept(label, night, file):
    task = label(night, 2)
    first, second = task.items()
    added = min({video.name for video in night.iterdir()} - {first.path, second.path})
    lines = ["My labels;;;", "Note;Label;Path;videos_folder", f'"dark;\n=1+1";;{second.path};{night}']
    lines += [f"é;left;{first.path};{night}", ";;;", f";;{added};"]
    file.write_text("\n".join(lines), "utf-8-sig")
    task.answer(second, "down")
    assert [(item.path, item.label) for item in label(night, 4).items()][:3] == [
        (second.path, "down"),
        (first.path, "left"),
        (added, ""),
    ]
    title, _, rest = file.read_bytes().partition(b"\r\n")
    assert title == "My labels;;;".encode("utf-8-sig")
    assert [row["Note"] for row in csv.DictReader(rest.decode().splitlines(True), delimiter=";")][:2] == [
        "dark;\n=1+1",
        "é",
    ]


def test_new_windows_get_the_decimal_mark_of_the_old(label, tmp_path):
    (tmp_path / "day.mp4").write_bytes(recording(0, 1, 2, 3))
    (file := tmp_path / "labels.csv").write_text("path;label;start;end\nday.mp4;up;0,5;2\n")
    label(tmp_path / "day.mp4", 2, file, window=2)
    assert [(row["label"], row["start"]) for row in rows(file, delimiter=";")] == [("up", "0,5"), ("", "2,00")]


def test_names_stay_text_in_a_spreadsheet_and_read_back(label, night, file):
    names = ["=cmd().mp4", "a;=b.mp4", " space.mp4", 'é, "x".mp4', "'-a.mp4"]
    for video, name in zip(sorted(night.iterdir()), [*names, "back\\slash.mp4", *[None] * 6], strict=True):
        video.rename(night / name) if name else video.unlink()
    task = label(night)
    answer_all(LabellingTask(task.file, task.catalogue, ["=1+1;@x"]), "=1+1;@x")
    cells = [part for row in rows(file) for cell in row.values() for part in cell.split(";")]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
    found = DataInput.find("test", str(file), Packing()).content
    assert {(each.path, each.label) for each in found.entries} == {(name, "=1+1;@x") for name in names}


def test_two_writers_lose_nothing(label, night, file):
    tasks = [label(night, 12), label(night)]
    items = tasks[0].items()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: tasks[number % 2].answer(items[number], "up"), range(12)))
    with pytest.raises(AnsweredElsewhere):
        tasks[1].answer(items[0], "down")
    assert [row["label"] for row in rows(file)] == ["up"] * 12


def test_a_full_disk_leaves_the_earlier_answers(label, night, file, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    task = label(night, 2)
    first, second = task.items()
    task.answer(first, "up")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full)
        task.answer(second, "down")
    assert [item.label for item in task.items()] == ["up", ""]


def test_a_file_of_another_kind_is_refused(label, finished_run, night, tmp_path):
    others = {
        "predicted.csv": predictions_csv(vda_dist.load(finished_run).predict(night)).encode(),
        "budget.csv": b"month,euros\nMay,3\n",
        "source.csv": b"path,label\nday/a.mp4,up\n",
        "video.csv": (night / "00.mp4").read_bytes(),
        "labels.json": b"{}",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UserError, match=name):
            label(night, 3, tmp_path / name)
        assert (tmp_path / name).read_bytes() == content
    with pytest.raises(UserError, match="--count"):
        label(night, 0)


@pytest.mark.slow
def test_the_videos_and_the_list_may_be_in_a_bucket(label, night, s3):
    Location.parse(night).copy_to(s3 / "night")
    answer_all(label(str(s3 / "night"), 2, str(s3 / "lists/labels.csv")))
    found = DataInput.find("test", str(s3 / "lists/labels.csv"), Packing()).content
    assert found.root == s3 / "night" and [entry.label for entry in found.entries] == ["up"] * 2
    with pytest.raises(UserError, match="different stores"):
        label(night, 2, str(s3 / "lists/labels.csv"))
