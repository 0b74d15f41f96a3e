"""Generated videos in which an actor's motion gives the class, and the background misleads.

In the source, the background's colour usually gives the class away. In the target, every background
is a brighter and busier form of the first class's colour.
"""

import colorsys
import io

import av
import numpy as np
from numpy.typing import NDArray

from vda_dist.data.batch import Domain
from vda_dist.storage import Location

MOTIONS = {"down": (0, 1), "left": (-1, 0), "right": (1, 0), "up": (0, -1)}
SIDE = 64
FRAMES = 24
_RADIUS = 9
_TRAVEL = 40
_TELLING = 0.75  # The chance that a source video is given its class's colour, and not a random one.


def _background(label: int, domain: Domain, random: np.random.Generator) -> NDArray[np.float64]:
    if domain == "source":
        colour = label if random.random() < _TELLING else random.integers(len(MOTIONS))
        brightness, contrast = 0.4, 0.2
    else:
        colour, brightness, contrast = 0, 0.7, 0.6
    hue = (colour + random.normal(0, 0.05)) / len(MOTIONS) % 1
    patches = np.kron(1 + contrast * random.uniform(-1, 1, (8, 8)), np.ones((SIDE // 8, SIDE // 8)))
    return patches[..., None] * np.array(colorsys.hsv_to_rgb(hue, 0.8, brightness))


def draw(
    label: int, domain: Domain, random: np.random.Generator, on_stage: range = range(FRAMES)
) -> NDArray[np.uint8]:
    """Frames [FRAMES, SIDE, SIDE, 3]. The actor is there only in the frames `on_stage`."""
    background = _background(label, domain, random)
    direction = np.array(list(MOTIONS.values())[label])
    middle = SIDE / 2 + random.uniform(-1, 1, 2) * np.where(direction, 4, SIDE / 2 - 2 * _RADIUS)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    frames = np.repeat(background[None], FRAMES, axis=0)
    for time in on_stage:
        x, y = middle + direction * _TRAVEL * (time / (FRAMES - 1) - 0.5)
        cover = np.clip(_RADIUS - np.hypot(columns - x, rows - y), 0, 1)[..., None]
        frames[time] += cover * (0.95 - frames[time])
    return (255 * frames.clip(0, 1)).astype(np.uint8)


def encode(frames: NDArray[np.uint8], rate: int = 24) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate, {"crf": "16", "preset": "veryfast", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def generate(folder: Location, domain: Domain, each: int, seed: int, labelled: bool = True) -> None:
    """Write `each` videos a class, in class folders if `labelled`. Files that exist are left as they are."""
    for label, name in enumerate(MOTIONS):
        for number in range(label * each, (label + 1) * each):
            file = (folder / name if labelled else folder) / f"{number:04d}.mp4"
            if not file.is_file():
                file.write(encode(draw(label, domain, np.random.default_rng([seed, number]))))
