"""Converting a video to a form that browsers play. The decoding process imports this, so it must not import torch."""

from vda_dist.config.schema import Packing
from vda_dist.data.packing.encoding import encode
from vda_dist.data.packing.originals import Original, timeline_of
from vda_dist.data.packing.timeline import MAX_SECONDS, Tick

SHORT_SIDE = 480


def playable(original: Original, packing: Packing, tick: Tick) -> bytes:
    """Return an upright MP4 file of exactly the frames that training would get."""
    with timeline_of(original, packing, tick, MAX_SECONDS) as timeline:
        return encode(timeline.frames, timeline.rate, timeline.pixel_shape, packing, tick).content
