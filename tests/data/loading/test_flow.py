"""Optical flow, on videos whose motion is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models.optical_flow import raft_large

from tests.support import pack_folder
from vda_dist.config.schema import Flow, Sampling
from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.flow import estimation
from vda_dist.data.loading.flow.reader import FlowReader
from vda_dist.data.synthetic import encode
from vda_dist.models.flow_estimators import estimator, estimator_key
from vda_dist.video.view_plan import pairs_around

FLOW, SAMPLING = Flow(size=64, gap=2, steady=False, bound=32), Sampling(clips=2, frames=2, size=16)


def texture(height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 6, width // 6, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))


def packed(folder, *videos):
    for number, frames in enumerate(videos):
        Location.parse(folder / f"videos/{number}.mp4").write(encode(np.stack(frames)))
    return pack_folder(folder / "videos", folder / "packed")


@pytest.fixture(scope="module")
def sliding(tmp_path_factory):
    """A wide picture, 64 high, that moves 2 pixels to the right and 1 up in each frame."""
    return packed(
        tmp_path_factory.mktemp("sliding"), [np.roll(texture(64, 128), (-n, 2 * n), (0, 1)) for n in range(70)]
    )


def read(dataset, flow=FLOW, seeds=None, cache=None):
    decoder = build_decoder("pyav", DecodeSettings(SAMPLING.size, (0, 0, 0), (1, 1, 1), CPU, 1))
    rows = np.arange(dataset.videos) if seeds is None else np.zeros(len(seeds), np.int64)
    return FlowReader(dataset.index(), SAMPLING, decoder, False, flow, cache).read(rows, seeds)


def test_a_frames_pair_lies_around_it_and_inside_the_video():
    assert pairs_around(np.array([0, 5, 9]), 10, gap=4).tolist() == [[0, 4], [3, 7], [5, 9]]
    assert pairs_around(np.array([0, 1]), 2, gap=4).tolist() == [[0, 1], [0, 1]]


def test_the_clips_hold_the_true_motion_and_a_mirror_reverses_it(sliding, tmp_path):
    loaded = read(sliding, seeds=derive(np.arange(8)), cache=Location.parse(tmp_path))

    # In two frames, at a short side of 256: 16 pixels to the right and 8 up, of a bound of 32.
    right, flips = np.where(loaded.views.flips, -0.5, 0.5), loaded.views.flips
    expected = np.stack([(1 + right) / 2, np.full(8, (1 - 0.25) / 2), np.full(8, np.hypot(0.5, 0.25))], 1)
    np.testing.assert_allclose(loaded.inputs.movedim(3, 1).flatten(2).median(2).values, expected, atol=0.03)
    assert 0 < flips.sum() < 8


def test_the_cameras_motion_is_taken_out(sliding):
    assert read(sliding, replace(FLOW, steady=True)).inputs[:, :, :, 2].median() < 0.03


def test_it_is_estimated_once_and_a_damaged_record_again(sliding, tmp_path, monkeypatch):
    cache, expected, calls = Location.parse(tmp_path), read(sliding).inputs, []
    pictures = estimation.flow_pictures
    monkeypatch.setattr(
        estimation, "flow_pictures", lambda pairs, *rest: (calls.append(len(pairs)), pictures(pairs, *rest))[1]
    )

    for _ in range(2):
        estimation.estimate_flow(sliding, FLOW, cache, thread_map, False, ignore)
    assert torch.equal(read(sliding, cache=cache).inputs, expected) and sum(calls) == 68

    (shard,) = tmp_path.rglob("*.shard")
    shard.write_bytes(shard.read_bytes()[:2000] + bytes(100) + shard.read_bytes()[2100:])
    assert torch.equal(read(sliding, cache=cache).inputs, expected) and sum(calls) == 2 * 68


def test_videos_shorter_than_the_gap_have_flow_too(tmp_path):
    loaded = read(packed(tmp_path, [texture(64, 64)], [texture(64, 64)] * 2))

    assert loaded.inputs.shape == (2, 2, 2, 3, 16, 16) and loaded.inputs[:, :, :, 2].max() < 0.05


def test_raft_is_torchvisions_with_weights_from_a_file(tmp_path):
    torch.manual_seed(0)
    model, pair = raft_large().eval(), np.stack([texture(128, 128), np.roll(texture(128, 128), 3, 1)])
    save_file(model.state_dict(), tmp_path / "raft.safetensors")
    flow = Flow(estimator="raft", raft_weights=str(tmp_path / "raft.safetensors"))

    with torch.no_grad():
        expected = model(*(torch.tensor(pair).permute(0, 3, 1, 2) / 127.5 - 1).contiguous().split(1))[-1]
    np.testing.assert_allclose(estimator(flow, CPU)(pair[None]), expected.movedim(1, -1), atol=1e-2)
    with pytest.raises(UserError, match=r"flow\.size"):
        estimator_key(replace(flow, size=64))
    with pytest.raises(UserError, match=r"flow\.raft_weights: there is no file"):
        estimator_key(replace(flow, raft_weights=str(tmp_path / "gone.pth")))
