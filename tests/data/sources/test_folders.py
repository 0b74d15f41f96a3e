"""Which files of a folder are videos, and which of its folders are classes."""

import io
import os
import random
import shutil
import wave

import av
import numpy as np
import pytest
from PIL import Image

from tests.data.sources.test_lists import touch, write
from tests.support import configure, pack_folder
from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import EVERYTHING, Selection, list_videos
from vda_dist.jobs.job_data import find_data
from vda_dist.video.probing import why_no_video

KEY = "0123456789abcdef" * 2


def video(container="mp4", codec="libx264"):
    content = io.BytesIO()
    with av.open(content, "w", container) as file:
        stream = file.add_stream(codec, rate=25, width=64, height=48)
        for level in range(10):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 20 * level, np.uint8))))
        file.mux(stream.encode())
    return content.getvalue()


def labels(root, selection=EVERYTHING):
    return {entry.path: entry.label for entry in list_videos(Location.parse(str(root)), selection).entries}


def skips(root):
    return {skip.path: skip.reason for skip in list_videos(Location.parse(str(root))).skipped}


def test_a_file_with_any_ending_or_none_is_a_video_if_it_holds_one(tmp_path):
    contents = {"a.264": video("h264"), "b": video(), "c.cam": video("mpegts"), "d.2024": video("avi", "mpeg4")}
    (folder := tmp_path / "in/walk").mkdir(parents=True)
    for name, content in contents.items():
        write(folder, content, name)
    dataset = pack_folder(folder.parent, tmp_path / "out")
    assert sorted(dataset.column("path")) == [f"walk/{name}" for name in contents]
    assert dataset.column("frames") == [10] * 4 and not dataset.skipped
    assert labels(write(tmp_path / "in", "walk/c.cam run\nwalk/a.264 run\n", "list.txt")) == {
        "walk/a.264": "run",
        "walk/c.cam": "run",
    }
    assert labels(write(tmp_path, f"path\n{folder}/b\nc\n")).keys() == {f"{folder}/b", "in/walk/c.cam"}


def test_text_pictures_sound_playlists_and_copies_are_no_videos(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "picture", "JPEG")
    with wave.open(str(tmp_path / "sound"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    others = {
        "README": b"The videos of May.\n" * 50,
        "joined": f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n".encode(),
        "playlist": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{tmp_path}/a.mp4\n#EXT-X-ENDLIST\n".encode(),
        "empty": b"",
        **dict.fromkeys(("a.LRV", "b.mp4.part", "a.mp4~"), video()),
    }
    for name, content in {"a.mp4": video(), **others}.items():
        write(tmp_path, content, name)
    assert labels(tmp_path) == {"a.mp4": None}
    assert skips(tmp_path).keys() == {"picture", "sound", *others}


def test_a_stream_of_jpeg_pictures_is_a_video_and_noise_is_not(tmp_path):
    root, picture, chance = Location.parse(tmp_path), io.BytesIO(), np.random.default_rng(0)
    Image.new("RGB", (64, 48)).save(picture, "JPEG")
    write(tmp_path, picture.getvalue() * 10, "camera")
    assert why_no_video(root, "camera") is None
    for _ in range(20):
        for kind in (np.uint8, np.int16, np.int32, np.float32):
            write(tmp_path, chance.integers(0, chance.choice([2, 40, 256]), 20_000).astype(kind).tobytes(), "noise.bin")
            assert why_no_video(root, "noise.bin") == "it is not a video"


def test_probing_survives_damaged_files(tmp_path):
    chance, root = random.Random(0), Location.parse(tmp_path)
    whole = [video(), video("matroska"), video("avi", "mpeg4"), video("mpegts"), video("flv")]
    answers = set()
    for _ in range(300):
        content = bytearray(chance.choice(whole))
        for _ in range(chance.randrange(40)):
            content[chance.randrange(len(content))] = chance.choice((0, 127, 255, chance.randrange(256)))
        (tmp_path / "file").write_bytes(content[: chance.randrange(1, 2 * len(content))])
        answers.add(why_no_video(root, "file"))
    assert answers == {None, "it is not a video"}


def test_a_systems_own_folders_are_neither_classes_nor_videos(tmp_path):
    kept = ("walk/a.mp4", "recycled/b.mp4", "trash/c.mp4", "#1/d.mp4")
    system = ("#recycle", "#snapshot", "$RECYCLE.BIN/S-1", "$Recycle.Bin", "@Recycle", "walk/@eaDir/a.mp4", "RECYCLER")
    system += ("lost+found", "System Volume Information", "@Recently-Snapshot", ".Trash-1000")
    touch(tmp_path, *kept, *(f"{folder}/x.mp4" for folder in system), "walk/Thumbs.db", "desktop.ini", "~$list.xlsx")
    (tmp_path / "lost+found").chmod(0)
    assert (set(labels(tmp_path)), skips(tmp_path)) == (set(kept), {})
    (tmp_path / "lost+found").chmod(0o700)


def test_links_that_lead_in_a_circle_add_nothing(tmp_path):
    touch(tmp_path, "source/run/a.mp4", "source/walk/b.mp4", "target/c.mp4")
    for link, target in {"run/self": "self", "run/up": "../..", "run/w": "../walk", "walk/r": "../run"}.items():
        os.symlink(target, tmp_path / "source" / link)
    assert labels(tmp_path / "source") == {"run/a.mp4": "run", "walk/b.mp4": "walk"}
    assert list(skips(tmp_path / "source")) == ["run/self"]


@pytest.mark.parametrize("cache", ["cache", "."])
def test_our_cache_inside_a_target_is_no_part_of_it(tmp_path, cache):
    for number in range(3):
        (tmp_path / "clip").mkdir(exist_ok=True)
        Image.new("RGB", (64, 48)).save(tmp_path / f"clip/{number}.png")
    DataInput.find("target", str(tmp_path), Packing()).open(Location.parse(tmp_path / cache), thread_map, ignore)
    assert (labels(tmp_path), skips(tmp_path)) == ({"clip": None}, {})


def test_old_caches_runs_exports_and_packed_datasets_are_no_data(tmp_path):
    touch(tmp_path, "in/walk/a/1.jpg", "in/walk/a/2.jpg", "in/model.onnx", "in/predictions.csv")
    touch(tmp_path / "in/old", f"datasets/{KEY}/shard-000000.tar", f"sheets/{KEY}.jpg", f"features/{KEY}/view-0/s.tar")
    touch(tmp_path / "in/runs/first", "config.yaml", "inputs.json", "tensorboard/events.1", "clips/a.mp4")
    touch(tmp_path / "in", "tagged/CACHEDIR.TAG", "tagged/a.mp4", f"half/unfinished/{KEY}/started", "half/shard-0.tar")
    (tmp_path / "other").mkdir()
    write(tmp_path / "other", video(), "a.mp4")
    pack_folder(tmp_path / "other", tmp_path / "in/packed")
    assert labels(tmp_path / "in") == {"walk/a": "walk"}
    assert list(skips(tmp_path / "in")) == ["half", "packed", "tagged"]


def test_a_bucket_is_listed_as_a_disk_is(s3):
    for path in ("walk/a", "#recycle/b.mp4", "walk/@eaDir/c.mp4", "cache/deep/d.mp4"):
        (s3 / path).write(video())
    (s3 / "cache/CACHEDIR.TAG").write(b"# A cache of vda_dist")
    (s3 / "walk/README").write(b"Filmed in May.")
    assert (labels(s3), list(skips(s3))) == ({"walk/a": "walk"}, ["walk/README"])


def source(root, classes=None):
    selection = Selection(classes=ClassMap.of(classes))
    DataInput.find("source", str(root), Packing(), selection).require_labels()


@pytest.mark.parametrize(
    ("tops", "subfolders"),
    [
        ("train_256 val_256", "walk run sit"),
        ("lernen pruefen rest", "fight calm"),
        ("fold1 fold2 fold3 fold4 fold5 fold6", "fight calm"),
        ("a b", "videos/walk videos/run"),
        ("k_train k_val", "0 1 2"),
        ("a b", "monday tuesday"),
        ("train_256 val_256", "."),
    ],
)
def test_splits_are_told_by_the_subfolders_that_they_share(tmp_path, tops, subfolders):
    touch(tmp_path, *(f"{top}/{each}/1.mp4" for top in tops.split() for each in subfolders.split()))
    with pytest.raises(UserError, match="are splits, not classes"):
        source(tmp_path)
    source(tmp_path, f"[{tops.replace(' ', ',')}]")


@pytest.mark.parametrize(
    ("tops", "subfolders"),
    [
        ("walk run", "cam1 cam2"),
        ("walk run", "2024-05-01 2024-05-02"),
        ("walk run", "train test"),
        ("walk run", "videos"),
        ("fight normal", "day night"),
        ("fight normal", "color infrared dusk rainy"),
        ("walk run sit", "cam_front cam_side Indoor"),
        ("walk run sit hop wave fall", "indoor outdoor"),
        ("train bus", "."),
    ],
)
def test_classes_may_share_subfolders(tmp_path, tops, subfolders):
    touch(tmp_path, *(f"{top}/{each}/1.mp4" for top in tops.split() for each in subfolders.split()))
    source(tmp_path)
    assert set(labels(tmp_path).values()) == set(tops.split())


def test_a_stored_run_keeps_the_classes_that_it_began_with(tmp_path):
    touch(tmp_path / "in", *(f"{name}/{day}/1.mp4" for name in ("run", "walk") for day in ("monday", "tuesday")))
    config = configure([f"source={tmp_path / 'in'}", f"output={tmp_path / 'run'}"])
    with pytest.raises(UserError, match="are splits, not classes"):
        find_data(config, None)
    touch(tmp_path, "run/config.yaml")
    assert find_data(config, None)["source"].content.classes == ["run", "walk"]


def test_packed_splits_are_refused_too(tmp_path):
    touch(tmp_path / "in", "a/run/1.mp4", "a/walk/1.mp4")
    for file in tmp_path.glob("in/*/*/*"):
        file.write_bytes(video())
    shutil.copytree(tmp_path / "in/a", tmp_path / "in/b")
    with pytest.raises(UserError, match="share subfolders such as run and walk"):
        source(pack_folder(tmp_path / "in", tmp_path / "out").location)
