"""Generated surveillance footage: a large still scene, into which small things are drawn, as a recorder stores it."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

RATE = 15
NOISE = 3.0  # Of the sensor, in grey levels
_NOISE_STARTS = 100_000  # Drawing noise is slow, so each frame's starts at one of so many places in one field.


def scene(lines, seed=0, colour=(110, 120, 100)):
    """A picture of 16:9 with texture at every scale, as floats [lines, columns, 3]."""
    random = np.random.default_rng(seed)
    size = lines * 16 // 9 // 2 * 2, lines
    octaves = (random.normal(0, 7, (rows, 2 * rows)).astype(np.float32) for rows in (3, 9, 27, 81, 243))
    texture = sum(np.asarray(Image.fromarray(octave).resize(size, Image.Resampling.BICUBIC)) for octave in octaves)
    return texture[..., None] + np.array(colour, np.float32)


def with_walker(picture, seconds, height=20, at=(0.3, 0.6), contrast=-50):
    """A figure that starts with its head `at` that part of the width and the height, and walks right at 1.4 m/s."""
    picture = picture.copy()
    left = round(at[0] * picture.shape[1] + 0.8 * height * seconds)
    top = round(at[1] * len(picture))
    picture[top : top + height, left : left + round(0.3 * height)] += contrast
    return picture


def with_clock(picture, seconds, at=(0.02, 0.02), height=0.05, decimals=0):
    """The time of day is burnt in. The minute changes after a second and a half."""
    text = Image.new("L", (picture.shape[1] // 2, round(1.5 * height * len(picture))))
    minutes, seconds = divmod(58.5 + seconds, 60)
    digits = f"{seconds:06.3f}"[: 2 + (decimals and decimals + 1)]
    font = ImageFont.load_default(height * len(picture))
    ImageDraw.Draw(text).text((0, 0), f"12:{9 + minutes:02.0f}:{digits}", 255, font)
    picture = picture.copy()
    behind = picture[round(at[1] * len(picture)) :, round(at[0] * picture.shape[1]) :][: text.height, : text.width]
    behind += np.asarray(text)[..., None] / 255 * (255 - behind)
    return picture


def in_infrared(picture, seconds):
    """The scene `seconds` after the switch. Surfaces reflect differently, and the exposure settles from too bright."""
    rows, columns = np.ogrid[-1 : 1 : len(picture) * 1j, -1 : 1 : picture.shape[1] * 1j]
    lamp = 0.3 + 1.2 * np.exp(-2 * (rows**2 + columns**2))
    reflectance = 1 + 0.3 * np.sign(np.sin(9 * rows) * np.sin(13 * columns))
    exposure = 1 + 1.2 * np.exp(-3 * seconds)
    return (picture[..., 1] * (lamp * reflectance * exposure).astype(np.float32))[..., None].repeat(3, -1)


def noisy(pictures: Iterable[np.ndarray], noise=NOISE) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    field = None
    for picture in pictures:
        if field is None:
            field = (noise * random.standard_normal(picture.size // 3 + _NOISE_STARTS, np.float32)).repeat(3)
        start = 3 * random.integers(_NOISE_STARTS)
        frame = picture + field[start : start + picture.size].reshape(picture.shape)
        yield frame.clip(0, 255, out=frame).astype(np.uint8)


def recorded(
    pictures: Iterable[np.ndarray], rate=RATE, noise=NOISE, crf=26, container="mp4", preset="superfast"
) -> bytes:
    """The `pictures` with the sensor's noise, in H.264 with a key frame every second."""
    frames = noisy(pictures, noise)
    first = next(frames)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as output:
        options = {"preset": preset, "crf": str(crf), "g": str(rate), "bf": "0", "threads": "1"}
        stream = output.add_stream("libx264", rate, options | {"x264-params": "cpu-independent=1"})
        stream.height, stream.width = first.shape[:2]
        for frame in chain([first], frames):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())
    return buffer.getvalue()
