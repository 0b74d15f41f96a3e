"""Converting a video to a form that browsers play. The decoding process imports this, so it must not import torch."""

from vda_dist.config.schema import Packing
from vda_dist.video.originals import Original, timeline_of
from vda_dist.video.packed.encoding import encode
from vda_dist.video.reading.container import Tick
from vda_dist.video.reading.timeline import MAX_SECONDS

SHORT_SIDE = 480


def playable(original: Original, packing: Packing, tick: Tick) -> bytes:
    """Return an upright MP4 file of exactly the frames that training would get."""
    with timeline_of(original, packing, tick, MAX_SECONDS) as timeline:
        return encode(timeline.frames, timeline.rate, timeline.pixel_shape, packing, tick).content
