"""Generated videos in which an actor's motion gives the class, and the background misleads.

In the demo's source, `DOWN_AT_DUSK`, the class "down" and no other is filmed in the red light of dusk. All of its
target, `DUSK`, is filmed in that light, so a model that has seen only the source calls every target video "down".

`DAY` and `NIGHT` are a milder pair. By day, the background's colour usually gives the class away. The night is filmed
under a dim red light, and red is the colour that goes with the first class.
"""

import colorsys
import io
from dataclasses import dataclass

import av
import numpy as np
from numpy.typing import NDArray

from vda_dist.core.storage import Location

MOTIONS = {"down": (0, 1), "left": (-1, 0), "right": (1, 0), "up": (0, -1)}
SIDE = 64
FRAMES = 24
_RATE = 24
_RADIUS = 9
_TRAVEL = 40
_RED_LIGHT = (0.3, 0.0, 0.0)
# Without cpu-independent, the same frames can give other bytes each time on a CPU with AVX-512. A video's bytes decide
# its place in the data order, so a run would then differ as if it had another seed.
_X264 = {"crf": "16", "preset": "veryfast", "threads": "1", "x264-params": "cpu-independent=1"}


@dataclass(frozen=True)
class World:
    """How the videos of a generated domain look.

    With the probability `telling`, a background has the colour of the class whose number is `shift` higher than the
    video's. Otherwise its colour is random.
    """

    telling: float
    shift: int = 0
    red_light: bool = False
    at_dusk: tuple[str, ...] = ()  # The classes that are filmed in a red light, a little brighter than the night's.


DAY = World(telling=0.6)
NIGHT = World(telling=0.0, red_light=True)
DOWN_AT_DUSK = World(telling=0.0, at_dusk=("down",))
DUSK = World(telling=0.0, at_dusk=tuple(MOTIONS))


def _background(colour: int, random: np.random.Generator) -> NDArray[np.float64]:
    hue = (colour + random.normal(0, 0.05)) / len(MOTIONS) % 1
    patches = np.kron(random.uniform(0.8, 1.2, (8, 8)), np.ones((SIDE // 8, SIDE // 8)))
    return patches[..., None] * np.array(colorsys.hsv_to_rgb(hue, 0.8, 0.4))


@dataclass(frozen=True)
class Scene:
    frames: NDArray[np.uint8]  # [FRAMES, SIDE, SIDE, 3]
    boxes: NDArray[np.float64]  # [FRAMES, 4]: the actor's left, top, right and bottom, as shares of the side


def draw(label: int, world: World, random: np.random.Generator, on_stage: range = range(FRAMES)) -> Scene:
    """Draw one video of the class `label`. The actor appears only in the frames `on_stage`."""
    shows_class = world.telling > 0 and random.random() < world.telling
    background = _background(label + world.shift if shows_class else int(random.integers(len(MOTIONS))), random)
    direction = np.array(list(MOTIONS.values())[label])
    middle = SIDE / 2 + random.uniform(-1, 1, 2) * np.where(direction, 4, SIDE / 2 - 2 * _RADIUS)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    frames = np.repeat(background[None], FRAMES, axis=0)
    boxes = np.zeros((FRAMES, 4))
    for time in on_stage:
        x, y = middle + direction * _TRAVEL * (time / (FRAMES - 1) - 0.5)
        cover = np.clip(_RADIUS - np.hypot(columns - x, rows - y), 0, 1)[..., None]
        frames[time] += cover * (0.95 - frames[time])
        boxes[time] = x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS
    if world.red_light:
        frames = 0.2 * frames.mean(-1, keepdims=True) + _RED_LIGHT
    elif list(MOTIONS)[label] in world.at_dusk:
        frames = 0.3 * frames.mean(-1, keepdims=True) + _RED_LIGHT
    return Scene((255 * frames.clip(0, 1)).astype(np.uint8), (boxes / SIDE).clip(0, 1))


def encode(frames: NDArray[np.uint8], rate: int = _RATE) -> bytes:
    """Return `frames` [T, H, W, 3] as an H.264 video in an MP4 file."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, _X264)
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def generate(folder: Location, world: World, videos_per_class: int, seed: int, labelled: bool = True) -> None:
    """Write videos of every class, in class folders if `labelled`, and then their true boxes as `boxes.csv`."""
    if (folder / "boxes.csv").is_file():
        return
    lines = ["path,time,left,top,right,bottom"]
    for label, name in enumerate(MOTIONS):
        for number in range(label * videos_per_class, (label + 1) * videos_per_class):
            path = f"{name}/{number:04d}.mp4" if labelled else f"{number:04d}.mp4"
            scene = draw(label, world, np.random.default_rng([seed, number]))
            (folder / path).write(encode(scene.frames))
            for time, box in enumerate(scene.boxes):
                lines.append(",".join([path, *(f"{value:.4f}" for value in (time / _RATE, *box))]))
    (folder / "boxes.csv").write("\n".join(lines).encode() + b"\n")
