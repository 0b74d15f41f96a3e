"""Puts UT-Interaction's people in front of other scenes, to make a shift in which the background misleads.

In the source every class has a scene of its own. In the target the same scenes are shuffled, so they say nothing about
the class. Source and target show different people, from the data set's two sets.
"""

from pathlib import Path

import cv2
import numpy as np

from tests.benchmarks.clips import read_frames, write_frames

SCENES = ("falls/coffee", "falls/home", "falls/lecture", "falls/ceiling", "falls/bedroom", "fights/hockey/nofight")
_COLOUR_DISTANCE = 3.5  # In deviations of the ground's colours
_CHANGE = 14  # In levels of CIELAB, from the video's temporal median
_SMALLEST_PERSON = 0.01  # As a share of the picture


def compose(people: Path, data: Path, out: Path, draw: int, shuffled: bool) -> None:
    """Write the clips of the folder `people` to `out`. The `draw` decides which scene belongs to which class."""
    scene_of_class = np.random.default_rng(draw).permutation(len(SCENES))
    random = np.random.default_rng([draw, shuffled])
    for number, folder in enumerate(sorted(people.iterdir())):
        clips = sorted(folder.glob("*.mp4"))
        scenes = np.full(len(clips), scene_of_class[number])
        if shuffled:  # Every class meets every scene about equally often.
            scenes = random.permutation((number * len(clips) + np.arange(len(clips))) % len(SCENES))
        for clip, scene in zip(clips, scenes, strict=True):
            frames, rate = read_frames(clip)
            backdrop = _backdrop(data / SCENES[scene], frames.shape[1:3], random)
            mixed = [
                cv2.blendLinear(frame, backdrop, matte, 1 - matte)
                for frame, matte in zip(frames, _mattes(frames, _ground_colours(clip)), strict=True)
            ]
            write_frames(mixed, rate, out / folder.name / clip.name)


def _backdrop(folder: Path, size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Return a random part of the temporal median of a random video, which leaves out most people who move in it."""
    videos = sorted(folder.rglob("*.mp4"))
    frames, _ = read_frames(videos[random.integers(len(videos))], end=6)
    picture = np.median(frames[:: max(len(frames) // 7, 1)], 0).astype(np.uint8)
    height, width = (int(side * random.uniform(0.6, 0.9)) for side in picture.shape[:2])
    top = random.integers(picture.shape[0] - height)
    left = random.integers(picture.shape[1] - width)
    return cv2.resize(picture[top : top + height, left : left + width], size[::-1])


def _mattes(frames: np.ndarray, ground: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """Return each frame's opacity. A person is what differs from the temporal median or the ground's colours."""
    height, width = frames.shape[1:3]
    colours = np.stack([_colours(frame) for frame in frames])
    median = np.median(colours[::4], 0)
    centre, whitening = ground
    # Where somebody stands for most of the video, the median shows that person and not the ground.
    median_is_ground = np.linalg.norm((median - centre) @ whitening, axis=-1) < _COLOUR_DISTANCE
    mattes = []
    for colour in colours:
        is_unlike_ground = np.linalg.norm((colour - centre) @ whitening, axis=-1) > _COLOUR_DISTANCE
        has_changed = np.linalg.norm(colour - median, axis=-1) > _CHANGE
        mask = _large_blobs(is_unlike_ground | (has_changed & median_is_ground))
        mattes.append(cv2.resize(cv2.blur(mask, (2, 2)), (width, height)))
    return mattes


def _colours(frame: np.ndarray) -> np.ndarray:
    halved = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(cv2.blur(halved, (3, 3)), cv2.COLOR_RGB2LAB).astype("f4")


def _ground_colours(clip: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the whitening matrix of a Gaussian that is fitted to the commonest colours round a clip.

    One person can fill a clip, so it is fitted to all clips of that recording, whose number is in their names.
    """
    neighbours = sorted(clip.parent.parent.glob(f"*/*_{clip.stem.split('_')[1]}_*.mp4"))
    colours = np.concatenate([_colours(read_frames(video, end=0.2)[0][0]).reshape(-1, 3) for video in neighbours])
    kept = colours
    for _ in range(4):
        centre = kept.mean(0)
        whitening = np.linalg.cholesky(np.linalg.inv(np.cov(kept.T) + np.eye(3))).astype("f4")
        kept = colours[np.linalg.norm((colours - centre) @ whitening, axis=1) < 2.8]
    return centre, whitening


def _large_blobs(mask: np.ndarray) -> np.ndarray:
    opened = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    closed = cv2.morphologyEx(opened, cv2.MORPH_CLOSE, np.ones((7, 5), np.uint8))
    _, blobs, statistics, _ = cv2.connectedComponentsWithStats(closed)
    is_large = statistics[:, cv2.CC_STAT_AREA] > _SMALLEST_PERSON * mask.size
    is_large[0] = False  # The first blob is all that the mask leaves out.
    return is_large[blobs].astype("f4")
