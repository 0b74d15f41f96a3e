"""Encoding one video file, or a segment of it, into the packed form."""

from typing import BinaryIO

from vda_dist.config.schema import Packing
from vda_dist.video.entries import Box, Span
from vda_dist.video.packed.encoding import PackedVideo, encode
from vda_dist.video.reading.container import Tick, VideoFile
from vda_dist.video.reading.timeline import MAX_SECONDS, no_tick, open_timeline


def transcode(
    file: BinaryIO | VideoFile,
    packing: Packing,
    span: Span | None = None,
    tick: Tick = no_tick,
    stamp: str = "",
    box: Box | None = None,
) -> PackedVideo:
    """Encode a file, or the `span` of it, or a `box` of that.

    `tick` is called at every frame. `stamp` identifies the file, so that its next segment can reuse the reader.
    """
    source = file if isinstance(file, VideoFile) else VideoFile(file)
    with open_timeline(source, span, tick, MAX_SECONDS, stamp) as timeline:
        return encode(timeline.frames, timeline.rate, timeline.pixel_shape, packing, tick, box)
