"""Which pictures are frames, of which video, and in what order."""

import random

import numpy as np
import pytest
from PIL import Image

from tests.data.sources.test_folders import labels, skips
from tests.data.sources.test_lists import touch, write
from tests.support import pack_folder
from tests.video.test_originals import levels
from vda_dist.core.errors import UserError
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.data.sources.listing import list_videos
from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.reading.frame_order import frames_in_order

NAMINGS = {
    "bare": lambda n: f"{n}.png",
    "padded": lambda n: f"img_{n:05d}.JPG",
    "bitmap": lambda n: f"frame{n}.bmp",
    "mixed endings": lambda n: f"{n}.{('tif', 'webp')[n % 2]}",
    "seconds": lambda n: f"{round(99 + n / 20, 2)}.png",
    "seconds within one": lambda n: f"t{round(100 + n / 200, 3)}s.png",
    "whole seconds too": lambda n: f"{n / 4:g}.png",
    "decimal comma": lambda n: f"{n / 4:g}.png".replace(".", ",", n % 4 > 0),
    "epoch": lambda n: f"{1700000000.9 + n / 30:.6f}.png",
    "seconds and nanoseconds": lambda n: f"{1700000000 + n // 5}_{n % 5 * 200_000_000}.png",
    "after a point": lambda n: f"clip1.{n}.jpg",
    "shot": lambda n: f"shot010.{n:04d}.jpg",
    "clock": lambda n: f"cam1_2024-05-01_12-{n // 60:02d}-{n % 60:02d}.jpg",
    "dotted clock": lambda n: f"2024.05.01 12.{n // 60:02d}.{n % 60:02d}.jpg",
    "clock with fractions": lambda n: f"20240501T12{n // 40:02d}{n % 40 / 4:05.2f}.jpg",
    "clock and count": lambda n: f"01-202405011200{n // 10:02d}-{n % 10:02d}.jpg",
    "count and time": lambda n: f"frame_{n}_{n / 8}.jpg",
    "count and hash": lambda n: f"f{n}_jpg.rf.{random.Random(n).getrandbits(32):x}.jpg",
    "minutes and seconds": lambda n: f"{n // 120:02d}m{n // 2 % 60:02d}s{n % 2 * 500:03d}.jpg",
    "windows": lambda n: f"clip ({n}).jpg",
    "ucf": lambda n: f"v_run_g01_c02-{n:04d}.jpg",
}
STRAYS = [
    "Folder.jpg",
    "cover.png",
    "thumb_1.jpg",
    "AlbumArt_{B5}_Large.jpg",
    "flow_x_00001.jpg",
    "notes1.txt",
    "2024-05-01 party.jpg",
]


@pytest.mark.parametrize("naming", NAMINGS)
def test_frames_come_in_order_without_strays(naming):
    for seed in range(20):
        chance = random.Random(seed)
        first = chance.randrange(70)
        frames = [NAMINGS[naming](n) for n in range(first, first + chance.randrange(4, 60))]
        names = frames + chance.sample(STRAYS, chance.randrange(len(STRAYS)))
        assert frames_in_order(chance.sample(names, len(names))) == frames


@pytest.mark.parametrize(
    "other", ["img_{}_mask.png", "mask_{}.png", "img_{}.png", "img_{}_edges.jpg", "img_{} (2).jpg"]
)
def test_masks_and_copies_are_no_frames(other):
    frames = [f"img_{n}.jpg" for n in range(12)]
    assert frames_in_order([other.format(n) for n in range(12)] + frames) == frames


@pytest.mark.parametrize(
    "name",
    [
        "v_run_g0{v}_c01-{n:04d}.jpg",
        "{v}_{n}.jpg",
        "{word}_{n}.jpg",
        "{n}_{word}.jpg",
        "{n}_cam{v}.jpg",
        "shot0{v}0.{n:04d}.jpg",
        "20240501_1{v}0000_{n:04d}.jpg",
        "cam{v}_20240501_12000{n}.jpg",
        "20240501_12000{n}_cam{v}.jpg",
    ],
)
def test_several_videos_frames_are_never_joined(name):
    names = [name.format(v=v, word=word, n=n) for v, word in enumerate(("left", "right"), 1) for n in range(1, 6)]
    with pytest.raises(UnreadableVideo, match="more than one video"):
        frames_in_order(names)


def test_a_folder_of_several_videos_frames_is_refused_by_name(tmp_path):
    touch(tmp_path, *(f"run/v{video}-{n}.jpg" for video in (1, 2) for n in (1, 2, 3)))
    with pytest.raises(UserError, match=r"run cannot be read.* such as v1-1\.jpg and v2-1\.jpg"):
        labels(tmp_path)


def test_frames_named_by_time_are_packed_in_order_without_the_folders_picture(tmp_path):
    (folder := tmp_path / "in/walk/clip").mkdir(parents=True)
    for n in range(12):
        Image.new("L", (64, 48), 20 * n).save(folder / f"{round(100 + n / 20, 2)}.png")
    Image.new("L", (64, 48), 255).save(folder / "Folder.jpg")
    dataset = pack_folder(tmp_path / "in", tmp_path / "out")
    np.testing.assert_allclose(levels(dataset.index().read([0])[0]), np.arange(0, 240, 20), atol=4)
    assert [skip.path for skip in dataset.skipped] == ["walk/clip/Folder.jpg"]


def frames(*folders):
    return [f"{folder}/{n}.jpg" for folder in folders for n in (1, 2, 3)]


def test_frame_folders_count_beside_videos_and_stills_do_not(tmp_path):
    stills = frames("walk", "walk/a", "walk/a_frames", "walk/thumbs", "frames/walk/a", "snapshots/may", "walk/x/jpg")
    touch(tmp_path, "walk/a.mp4", "run/1.mp4", *frames("sit/1", "stand still/2", "run/b"), *stills)
    assert labels(tmp_path) == {
        "walk/a.mp4": "walk",
        "run/1.mp4": "run",
        "sit/1": "sit",
        "stand still/2": "stand still",
        "run/b": "run",
    }
    assert skips(tmp_path).keys() == set(stills[::3])


def test_folders_of_masks_and_lone_pictures_are_no_videos(tmp_path):
    clips = ("walk/a", "walk/b/rgb", "mask/1", "mask/2", "run/pose", "run/other")
    touch(tmp_path, *frames(*clips, "walk/a/masks", "walk/b/depth"), "walk/Folder.jpg", "sheet1.jpg")
    assert labels(tmp_path).keys() == set(clips)


def test_a_list_may_name_any_folder_of_frames(tmp_path):
    touch(tmp_path, "a.mp4", *frames("101", "102"), "other/a1.jpg", "other/a2.jpg", "other/b1.jpg", "other/b2.jpg")
    assert labels(write(tmp_path, "101;Wave Left\n102;Point Up\n")) == {"101": "Wave Left", "102": "Point Up"}


def test_a_stray_picture_does_not_displace_frames_that_are_named_like_stills():
    names = [f"snapshot_{number}.jpg" for number in range(12)]
    assert frames_in_order([*names, "logo1.png"]) == names


def test_a_folder_has_the_stamp_under_which_version_1_packed_it(tmp_path):
    touch(tmp_path, "a/9.jpg", "a/10.jpg")
    root = Location.parse(tmp_path)
    assert list_videos(root).entries[0].stamp == digest(list(root.walk().items()))
