"""DALI's checks, where it is installed. A GPU decodes both codecs, and the CPU only VP9."""

import json
from functools import partial

import numpy as np
import torch

from tests.gpu_check.running import Check
from vda_dist.data.decoding.check import compare_on_a_generated_video, generated_videos
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder, choose_decoder
from vda_dist.video.views import Views


def is_installed():
    return choose_decoder("auto", gpu=True, codecs=set()) == "dali"


def pixels(setting, codec):
    """They must be near PyAV's, or the comparison raises. The frames of an encoded and a copied video must be right."""
    difference = compare_on_a_generated_video(setting.device, codec)
    settings = DecodeSettings(64, (0.0,) * 3, (1.0,) * 3, setting.device, 2)
    dali = build_decoder("dali", settings)
    pyav = build_decoder("pyav", settings)
    passed = all(gives_the_right_frames(dali, pyav, video) for video in generated_videos(codec))
    return {"passed": passed, "apart_from_pyav_of_255": difference}


def gives_the_right_frames(decoder, reference, video):
    """Each frame must be nearest to the same one of the `reference`, and leaving packets out must change no pixel."""

    def decoded(decode, frames):
        views = Views(np.array([[frames]]), np.array([[0.0, 0, 1, 1]]), np.zeros(1, bool))
        return decode([video.content], views)[0, 0].flatten(1)

    every = decoded(decoder, range(video.frames))
    nearest = torch.cdist(every, decoded(reference, range(video.frames))).argmin(1)
    selections = [0], [9], [20, 2, 2, 17], [7, 8, 23]
    is_in_order = nearest.tolist() == list(range(video.frames))
    return is_in_order and all(torch.equal(decoded(decoder, frames), every[frames]) for frames in selections)


def training(setting, codec):
    """Here DALI decodes in a thread of its own, beside torch's stream."""
    keys, losses = {"method": "dann", "pack.codec": codec, "train.log_every": 1}, {}
    for name in ("dali", "pyav"):
        lines = (setting.train(name, keys | {"loader.decoder": name}) / "metrics.jsonl").read_text().splitlines()
        losses[name] = np.array([line["loss"] for line in map(json.loads, lines) if "loss" in line])
    apart = float(np.abs(losses["dali"] / losses["pyav"] - 1).mean())
    return {"passed": apart < 0.05, "losses_apart": apart}


def checks(setting):
    missing = None if is_installed() else "DALI is not installed."
    codecs = ("h264", "vp9") if setting.on_gpu else ("vp9",)
    for codec in codecs:
        yield Check(f"DALI's pixels of {codec}", partial(pixels, setting, codec), skipped_because=missing)
    if not setting.quick:
        yield Check("training through DALI", partial(training, setting, codecs[0]), skipped_because=missing)
