"""Decoding videos once for several samplings."""

from collections.abc import Sequence

from torch import Tensor

from vda_dist.data.decoding.decoder import Decoder
from vda_dist.video.views import Views


def decode_together(videos: Sequence[bytes], wanted: Sequence[tuple[Decoder, Views]]) -> list[Tensor]:
    """Return what each decoder gives for its views. All must be of one kind, and the first does the work."""
    first_decoder, _ = wanted[0]
    return first_decoder.together(videos, wanted)
