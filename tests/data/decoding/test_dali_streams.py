"""Streams that share one of DALI's pipelines."""

import io

import numpy as np
import pytest
import torch
from nvidia.dali import Pipeline

from tests.data.decoding.test_decoders import GPU, decoder
from vda_dist.config.schema import Packing, Sampling
from vda_dist.core.seeds import derive
from vda_dist.data.decoding import dali
from vda_dist.data.decoding.together import decode_together
from vda_dist.data.synthetic import encode
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.view_plan import plan_views

SHAPES = [(40, 160, 192), (7, 192, 160), (33, 160, 160)]  # Frames, height and width
SAMPLINGS = [Sampling(clips=3, size=48), Sampling(clips=2, frames=6, stride=2, size=16), Sampling(clips=1, size=32)]


@pytest.fixture(scope="module")
def noise():
    """No two frames are alike, so a wrong one shows."""
    random = np.random.default_rng(0)
    originals = [
        encode(
            random.integers(256, size=(frames, height // 16, width // 16, 3), dtype=np.uint8)
            .repeat(16, 1)
            .repeat(16, 2)
        )
        for frames, height, width in SHAPES
    ]
    return [transcode(io.BytesIO(original), Packing("vp9", short_side=160)).content for original in originals]


def streams(device):
    """Each has its own frames, crop, flip, size and normalisation."""
    counts = [frames for frames, _, _ in SHAPES]
    aspects = [width / height for _, height, width in SHAPES]
    return [
        (
            decoder("dali", sampling.size, device, mean=(0.1 * number,) * 3),
            plan_views(counts, aspects, sampling, derive(number, np.arange(len(SHAPES)))),
        )
        for number, sampling in enumerate(SAMPLINGS)
    ]


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_each_stream_gets_the_pixels_that_it_would_alone(noise, device, monkeypatch):
    alone = [stream_decoder(noise, views) for stream_decoder, views in streams(device)]
    torch.testing.assert_close(decode_together(noise, streams(device)), alone, rtol=0, atol=0)

    monkeypatch.setattr(dali, "_MAX_BATCH", 2)
    torch.testing.assert_close(decode_together(noise, streams(device)[::-1]), alone[::-1], rtol=0, atol=0)


def test_a_frame_is_decoded_once_for_all_streams(noise, monkeypatch):
    decoded, run = [], Pipeline.run

    def recording(pipeline, cuda_stream, **inputs):
        assert sum(getattr(operator._op, "schema_name", "") == "decoders__Video" for operator in pipeline._ops) == 1
        decoded.extend(map(len, inputs["frames"]))
        return run(pipeline, cuda_stream, **inputs)

    monkeypatch.setattr(Pipeline, "run", recording)
    decode_together(noise, streams("cpu"))

    needed = [{int(frame) for _, views in streams("cpu") for frame in views.frames[at].flat} for at in range(3)]
    assert decoded == [len(frames) for frames in needed]
