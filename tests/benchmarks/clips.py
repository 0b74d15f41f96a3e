"""Reading and writing the short videos from which the benchmarks make their own data sets."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import takewhile
from pathlib import Path

import av
import numpy as np


def read_frames(video: Path, start: float = 0.0, end: float = float("inf")) -> tuple[np.ndarray, Fraction]:
    """Return the frames [n, height, width, 3] from the second `start` to `end`, and the frame rate."""
    with av.open(str(video)) as container:
        container.seek(int(start * av.time_base))
        frames = takewhile(lambda frame: frame.time < end, container.decode(video=0))
        pictures = np.stack([frame.to_ndarray(format="rgb24") for frame in frames if frame.time >= start])
        return pictures, container.streams.video[0].average_rate


def write_frames(frames: Sequence[np.ndarray], rate: Fraction | int, file: Path) -> None:
    """Encode `frames` with H.264. The same frames always give the same file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "ultrafast", "crf": "20", "threads": "1"})
        stream.height, stream.width = (side // 2 * 2 for side in frames[0].shape[:2])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame[: stream.height, : stream.width], "rgb24")))
        container.mux(stream.encode())
