"""Makes the data sets that the harder pairs need, from the real ones. Each is a folder of class folders.

python -m tests.benchmarks.made_sets DIR OUT [NAME ...]

`DIR` holds the real data sets. `OUT` gets the made ones and links to the real ones, so it can be a multirun's `root`.
"""

import csv
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np

from tests.benchmarks.backgrounds import compose
from tests.benchmarks.clips import read_frames, write_frames
from tests.benchmarks.idle_clips import make_idle

_FILMS_TO_INTERACTIONS = {"hit": "punch", "kick_ball": "kick", "push": "push"}
_FILMS_TO_FALLS = {"fall_floor": "fall", "walk": "other"}
_INTERACTIONS_OF_FILMS = {name: name for name in _FILMS_TO_INTERACTIONS.values()}
_CLIP_SECONDS = 3.0  # Of the clips that are cut from uncut recordings
_DARK_NOISE = 2.0  # Of the sensor, in grey levels


def _mapped(folder: str, class_map: dict[str, str], data: Path, out: Path) -> None:
    """Copy the classes that `class_map` names, under their new names."""
    for label, name in class_map.items():
        shutil.copytree(data / folder / label, out / name)


def _wall_camera(room: str, data: Path, out: Path) -> None:
    """Cut out every fall, and the latest clip that ends half a second before it, where the recording has room."""
    for row in _rows(data / "falls" / f"{room}.csv"):
        video = data / "falls" / room / row["path"]
        _cut_around(row, video, out / "fall")
        end = float(row["start"]) - 0.5
        if end >= _CLIP_SECONDS / 2:
            _cut(video, max(end - _CLIP_SECONDS, 0), end, out / "other")


def _ceiling_camera(data: Path, out: Path) -> None:
    """Cut out every fall, and every third of the other actions in which somebody moves."""
    rows = _rows(data / "falls/ceiling_actions.csv")
    falls = [row for row in rows if row["label"] == "fall"]
    others = [row for row in rows if row["label"] in ("walk", "sit_down", "stand_up", "lie_down")]
    for label, chosen in (("fall", falls), ("other", others[::3])):
        for row in chosen:
            _cut(data / "falls/ceiling" / row["path"], float(row["start"]), float(row["end"]), out / label)


def _rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text().splitlines()))


def _cut_around(row: dict[str, str], video: Path, folder: Path) -> None:
    with av.open(str(video)) as container:
        duration = container.duration / av.time_base
    middle = (float(row["start"]) + float(row["end"])) / 2
    start = max(min(middle - _CLIP_SECONDS / 2, duration - _CLIP_SECONDS), 0)
    _cut(video, start, start + _CLIP_SECONDS, folder)


def _cut(video: Path, start: float, end: float, folder: Path) -> None:
    write_frames(*read_frames(video, start, end), folder / f"{video.stem}_{start:06.2f}.mp4")


def _dark(folder: str, per_class: int, brightness: float, data: Path, out: Path) -> None:
    """Dim some clips of each class until their mean is `brightness` grey levels, and add a sensor's noise."""
    random = np.random.default_rng(0)
    for class_folder in sorted((data / folder).iterdir()):
        clips = sorted(class_folder.glob("*.mp4"))
        for place in np.linspace(0, len(clips) - 1, per_class).round().astype(int):
            frames, rate = read_frames(clips[place])
            gain = np.float32(min(brightness / frames[::8].mean(), 1))
            noise = _DARK_NOISE * random.standard_normal((*frames.shape[:3], 1), np.float32)
            dimmed = (gain * frames + noise).round().clip(0, 255).astype(np.uint8)
            write_frames(dimmed, rate, out / class_folder.name / clips[place].name)


def _on_scenes(people: str, draw: int, shuffled: bool, data: Path, out: Path) -> None:
    compose(data / "ut_interaction" / people, data, out, draw, shuffled)


def _idle(footage: str, data: Path, out: Path) -> None:
    make_idle(data / footage, out)


MAKERS: dict[str, Callable[[Path, Path], None]] = {
    "set2_tied": partial(_on_scenes, "set2", 0, False),
    "set1_shuffled": partial(_on_scenes, "set1", 0, True),
    "film_interactions": partial(_mapped, "hmdb10/day/train", _FILMS_TO_INTERACTIONS),
    "set1_interactions": partial(_mapped, "ut_interaction/set1", _INTERACTIONS_OF_FILMS),
    "set2_interactions": partial(_mapped, "ut_interaction/set2", _INTERACTIONS_OF_FILMS),
    "film_falls": partial(_mapped, "hmdb10/day/train", _FILMS_TO_FALLS),
    "coffee": partial(_wall_camera, "coffee"),
    "home": partial(_wall_camera, "home"),
    "ceiling": _ceiling_camera,
    "dark_set1": partial(_dark, "ut_interaction/set1", 10, 3.0),
    "dark_night": partial(_dark, "hmdb10/night/train", 15, 3.0),
    "set1_tied": partial(_on_scenes, "set1", 1, False),
    "set2_shuffled": partial(_on_scenes, "set2", 1, True),
    "idle_set1": partial(_idle, "ut_interaction/set1"),
    "idle_set2": partial(_idle, "ut_interaction/set2"),
    "idle_cctv": partial(_idle, "fights/cctv"),
    "idle_night_train": partial(_idle, "hmdb10/night/train"),
}


def made(name: str, data: Path, root: Path) -> Path:
    """Return the folder of a made data set under `root`, and make it if it is not there."""
    folder = root / "made" / name
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        MAKERS[name](data, unfinished)
        unfinished.rename(folder)
    return folder


def main(data: Path, root: Path, names: list[str]) -> None:
    for name in names or MAKERS:
        print(made(name, data, root), flush=True)
    for real in ("hmdb10", "ut_interaction", "fights"):
        if not (root / real).exists():
            (root / real).symlink_to((data / real).resolve())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
