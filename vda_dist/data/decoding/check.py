"""Trying DALI before it is relied on.

In a container without the driver's `video` capability it cannot decode. A wrong driver or colour range gives wrong
pixels, and no error.
"""

from dataclasses import replace
from functools import cache
from io import BytesIO

import numpy as np
import torch

from vda_dist.config.schema import Codec, Packing
from vda_dist.core.errors import VdaError
from vda_dist.core.events import Listener, warning
from vda_dist.data.decoding.decoder import DecodeSettings, WantedDecoder
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.synthetic import DAY, draw, encode
from vda_dist.video.packed.copying import copy_packets
from vda_dist.video.packed.encoding import PackedVideo
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.reading.container import VideoFile
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.views import DecoderName, Views

TOLERANCE = 4.0  # Of 255. Two right decoders differ by about 1, in how they scale and upsample colour.


class DaliFault(VdaError):
    """DALI cannot decode here, or gives other frames than PyAV."""


def compare_with_pyav(settings: DecodeSettings, videos: list[bytes], views: Views) -> float:
    """Return the mean difference of DALI's pixels from PyAV's, out of 255, in the video where it is largest.

    It tries both of DALI's pipelines: that of one stream, and the one that several streams share.
    """
    reference = build_decoder("pyav", replace(settings, threads=1))(videos, views)
    last_clips = Views(views.frames[:, -1:], views.boxes, views.flips)
    try:
        decoder = build_decoder("dali", settings)
        outputs = [decoder(videos, views), *decoder.together(videos, [(decoder, views), (decoder, last_clips)])]
    except (RuntimeError, ImportError, OSError) as error:
        raise DaliFault(
            f"DALI cannot decode on {settings.device} ({_cause(error)}). In a container, it needs `video` among the "
            "NVIDIA_DRIVER_CAPABILITIES."
        ) from error
    scale = 255 * reference.new_tensor(settings.std)[:, None, None]
    differences = [
        (scale * (clips - expected).abs()).flatten(1).mean(1)
        for clips, expected in zip(outputs, [reference, reference, reference[:, -1:]], strict=True)
    ]
    difference = float(torch.cat(differences).max())
    if not difference <= TOLERANCE:
        raise DaliFault(
            f"DALI's frames on {settings.device} differ from PyAV's by {difference:.1f} of 255, where "
            f"{TOLERANCE:g} is allowed. Update the NVIDIA driver."
        )
    return difference


def compare_on_a_generated_video(device: torch.device, codec: Codec) -> float:
    """Run `compare_with_pyav` on a view that skips some frames and repeats others."""
    videos = [video.content for video in generated_videos(codec)]
    frames = np.array([[[1, 2, 3], [2, 3, 4], [17, 18, 20]]] * len(videos))
    boxes = np.array([[0.1, 0.1, 0.9, 0.9]] * len(videos))
    views = Views(frames, boxes, np.ones(len(videos), bool))
    return compare_with_pyav(DecodeSettings(224, (0.0,) * 3, (1.0,) * 3, device, 1), videos, views)


def instead_of_dali(fault: str, wanted: WantedDecoder, key: str, listen: Listener) -> DecoderName:
    """Warn of DALI's `fault` and fall back to PyAV. If the user asked for DALI with `key`, raise instead."""
    if wanted == "dali":
        raise DaliFault(f"{fault} Or use {key}=pyav.")
    listen(warning(f"PyAV decodes on the CPU, in place of DALI. {fault}"))
    return "pyav"


@cache
def generated_videos(codec: Codec) -> list[PackedVideo]:
    """Return one generated video in its encoded form and, for H.264, also as a copy, which has B-frames."""
    frames = draw(0, DAY, np.random.default_rng(0)).frames.repeat(4, 1).repeat(4, 2)
    original = encode(frames)
    encoded = transcode(BytesIO(original), Packing(codec))
    copied = copy_packets(VideoFile(BytesIO(original)), Packing(codec), None, no_tick)
    return [encoded, copied] if copied else [encoded]


def _cause(error: Exception) -> str:
    """Return the one line of a DALI error that names its cause.

    DALI puts the operator and its call stack before the word "encountered", and a native stack after the cause.
    """
    lines = str(error).rpartition("encountered:")[2].strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
