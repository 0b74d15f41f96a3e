"""Measuring an upload without decoding it. The process that decodes videos imports this, so it does without torch."""

import io
from dataclasses import dataclass

from vda_dist.video.reading.container import Tick, VideoFile
from vda_dist.video.reading.video_reader import reading


@dataclass(frozen=True)
class Extent:
    """A video's length and size, to compare with the server's limits."""

    seconds: float
    side: int  # Pixels of the picture's longer side


def extent_of(content: bytes, tick: Tick) -> Extent:
    """Measure a video file. Its header may understate the length, so the packets are counted too."""
    with reading(VideoFile(io.BytesIO(content)), tick, None) as reader:
        side = max(reader.stream.width, reader.stream.height)
        seconds = max(survey.end - survey.start for survey in (reader.survey, reader.scanned()))
        return Extent(seconds, side)
