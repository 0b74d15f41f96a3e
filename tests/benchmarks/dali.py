"""The rows of `speed` that time DALI's CPU backend against the decoder of the first release, by CPU time."""

import statistics
import subprocess
import time
from types import ModuleType

import numpy as np
import torch

from tests.support import ROOT, pack_folder
from vda_dist.config.schema import Sampling
from vda_dist.core.distributed import CPU
from vda_dist.core.seeds import derive
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.video.packed.excerpts import excerpt
from vda_dist.video.view_plan import plan_views

RELEASE = "370790b"
# Each has its sampling, the most frames that a video has, and the target.
CASES = {
    "8 spread frames of a 10 s clip": (Sampling(clips=8), 300, 3),
    "4 overlapping clips of 16, of 46 frames": (Sampling(clips=4, frames=16), 46, 8),
}


def released_decoder(settings):
    """Its file is taken from Git, and given the two types that it imports from where they are now."""
    source = subprocess.check_output(["git", "show", f"{RELEASE}:vda_dist/data/decode_dali.py"], cwd=ROOT, text=True)
    source = source.replace("data.decode import", "data.decoding.decoder import")
    module = ModuleType("released")
    exec(source.replace("data.plan import", "video.views import"), vars(module))
    return module.DaliDecoder(settings)


def dali(data, scratch, rounds=3):
    index = pack_folder(data / "kinetics", scratch, "vp9").index()
    settings, rows = DecodeSettings(224, (0.45,) * 3, (0.23,) * 3, CPU, 1), np.arange(len(index))
    sides = build_decoder("dali", settings), released_decoder(settings)
    for title, (sampling, length, target) in CASES.items():
        counts, seconds = np.minimum(index.frame_counts, length), ([], [])
        videos = [excerpt(video, range(count))[0] for video, count in zip(index.read(rows), counts, strict=True)]
        for number in range(rounds + 1):  # The first warms both up.
            views, clips = plan_views(counts, index.aspects, sampling, derive(number, rows)), []
            for decoder, own in zip(sides, seconds, strict=True):
                began = time.process_time()
                clips.append(decoder(videos, views))
                own.append(time.process_time() - began)
            assert torch.equal(*clips), "The pixels differ from the release's."
        yield (
            f"DALI, {title}",
            f"commit {RELEASE}",
            *(len(rows) / statistics.median(own[1:]) for own in seconds),
            target,
        )
