"""Makes short videos in which nothing happens, from a domain's own footage."""

from pathlib import Path

import numpy as np

from tests.benchmarks.clips import read_frames, write_frames

CLIPS = 25
FRAMES = 40
RATE = 25
NOISE = 3.0  # Of the sensor, in grey levels


def still(video: Path, number: int) -> np.ndarray:
    """One in eight is black. The others are by turns the video's temporal median and its first frame."""
    frames, _ = read_frames(video)
    if number % 8 == 7:
        return np.zeros_like(frames[0])
    return frames[0] if number % 2 else np.median(frames[:: max(len(frames) // 15, 1)], 0)


def write(picture: np.ndarray, file: Path, random: np.random.Generator) -> None:
    height, width = (side // 2 * 2 for side in picture.shape[:2])
    noise = NOISE * random.standard_normal((FRAMES, height, width, 1), np.float32)
    write_frames((picture[:height, :width] + noise).clip(0, 255).astype(np.uint8), RATE, file)


def make_idle(footage: Path, out: Path) -> None:
    random = np.random.default_rng(0)
    videos = sorted(footage.rglob("*.mp4"))
    for number, row in enumerate(random.permutation(len(videos))[:CLIPS]):
        write(still(videos[row], number), out / "idle" / f"{number:02}.mp4", random)
