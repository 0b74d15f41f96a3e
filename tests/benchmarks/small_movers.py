"""Finding and classifying small movers, and what the test for stillness costs.

python -m tests.benchmarks.small_movers accuracy UT_INTERACTION WORK    # --every 2 takes every other test clip.
python -m tests.benchmarks.small_movers adapted UT_INTERACTION WORK     # --no-zoom gives the figures to compare with.
python -m tests.benchmarks.small_movers cost
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import typer
from PIL import Image

import vda_dist
from tests.benchmarks.clips import read_frames
from tests.scenes import RATE, recorded, scene, with_clock
from vda_dist.config.schema import Packing
from vda_dist.video.entries import Entry
from vda_dist.video.originals import Original
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.windows import stillness
from vda_dist.video.windows.window_reader import Cut, WindowReader

PERSON = 0.85  # About this share of a clip's height
FEATHER = 0.06  # A clip blends into the scene over this share of its height.
app = typer.Typer()


def in_a_scene(frames: np.ndarray, person: int, lines: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the `frames` at a random place in a scene of their colour, with people of about `person` pixels."""
    random = np.random.default_rng(seed)
    picture = scene(lines, seed, np.median(frames[0], (0, 1)))
    height = round(person / PERSON)
    width = round(height * frames.shape[2] / frames.shape[1])
    top = random.integers(len(picture) - height)
    left = random.integers(picture.shape[1] - width)
    part = picture[top : top + height, left : left + width]
    behind = part.copy()
    to_the_edge = (np.minimum(np.arange(side), np.arange(side)[::-1]) + 1 for side in (height, width))
    opacity = np.minimum(np.minimum.outer(*to_the_edge) / (FEATHER * height), 1)[..., None]
    for frame in frames:
        small = np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))
        part[:] = behind + opacity * (small - behind)
        yield picture


def make_set(clips: list[Path], person: int, lines: int, folder: Path) -> str:
    """Return a list that names all of each video as a segment, which is read as one window of a recording is."""
    listed = folder / "segments.csv"
    if not listed.exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = ["path,start,end,label"]
        for number, clip in enumerate(clips):
            frames, rate = read_frames(clip)
            pictures = in_a_scene(frames, person, lines, number)
            (folder / clip.name).write_bytes(recorded(pictures, round(rate), preset="ultrafast"))
            rows.append(f"{clip.name},0,{float(len(frames) / rate)},{clip.parent.name}")
        listed.write_text("\n".join(rows))
    return str(listed)


def sets(ut_interaction: Path, work: Path, every: int, lines: int) -> Iterator[tuple[int, Path, str]]:
    """Yield each height of a person, with the folder and the list of set2's clips at that height."""
    clips = sorted((ut_interaction / "set2").rglob("*.mp4"))[::every]
    for person in (20, 40, 80):
        folder = work / f"{person}-of-{lines}-every-{every}"
        yield person, folder, make_set(clips, person, lines, folder)


@app.command()
def accuracy(ut_interaction: Path, work: Path, every: int = 1, lines: int = 480) -> None:
    """The source is set1 at its full size, and nothing is adapted."""
    vda_dist.train(str(ut_interaction / "set1"), None, str(work / "run"), {"report": False})
    model = vda_dist.load(work / "run")
    zoom = model.zoom
    model.samplings |= stillness.samplings_for([], None, version=1)
    for person, folder, listed in sets(ut_interaction, work, every, lines):
        for model.zoom in (None, zoom):
            rows = []
            for window in model.prepare(folder, video_list=listed):
                older = {name: pixels for name, pixels in window.pixels.items() if name != stillness.THUMBNAILS}
                (prediction,) = model.classify([replace(window, is_still=False)])
                moved_before = not stillness.is_still(older, window.frames)
                is_right = prediction.label == window.label
                rows.append((moved_before, not window.is_still, bool(window.zoom_box), is_right))
            before, moving, zoomed, top1 = map(mean, zip(*rows, strict=True))
            found = f"{zoomed:.0%} are zoomed" if model.zoom else f"{moving:.0%} move ({before:.0%} in version 1)"
            print(f"{person} pixels, zoom={bool(model.zoom)}: {found}, and top-1 is {top1:.1%}", flush=True)
    clips = sorted((ut_interaction / "set2").rglob("*.mp4"))[::every]
    top1 = mean(model.predict(clip)[0].label == clip.parent.name for clip in clips)
    print(f"At their full size, the top-1 of these {len(clips)} clips is {top1:.1%}")


@app.command()
def adapted(ut_interaction: Path, work: Path, every: int = 1, lines: int = 480, zoom: bool = True) -> None:
    """The source is set1 at its full size, and the small clips are both the unlabelled target and the test."""
    for person, folder, listed in sets(ut_interaction, work, every, lines):
        settings = {"report": False, "zoom": zoom, "test": str(folder), "lists.target": listed, "lists.test": listed}
        result = vda_dist.train(str(ut_interaction / "set1"), str(folder), f"{folder}-zoom-{zoom}", settings)
        print(f"{person} pixels, {zoom=}, adapted: top-1 is {result['test']['top1']}", flush=True)


@app.command()
def cost(seconds: int = 12) -> None:
    """Decode and judge an idle scene with a clock, in this process, as a target's windows of two seconds."""
    cut = Cut(seconds // 2, length=2, hop=2)
    for lines in (240, 720):
        picture = scene(lines)
        pictures = (with_clock(picture, number / RATE) for number in range(seconds * RATE))
        original = Original(recorded(pictures), Entry("idle.mp4", ""))
        for version in (1, 2):
            reader = WindowReader(stillness.samplings_for([], None, version), Packing(), None)
            began = time.process_time()
            still = [window.is_still for window in reader._windows(original, "", cut, range(cut.count), no_tick)]
            spent = 60 * (time.process_time() - began) / seconds
            print(f"{lines} lines, version {version}: {spent:.2f} CPU seconds a minute, {mean(still):.0%} still")


if __name__ == "__main__":
    app()
