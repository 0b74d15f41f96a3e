import io
import threading

import av
import numpy as np
import pytest
import torch

from tests.support import pack_folder
from vda_dist.config.schema import Packing, Sampling
from vda_dist.core.distributed import CPU, DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.decoding.buffers import Buffers
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder, choose_decoder
from vda_dist.data.loading.feature_cache import FeatureCache
from vda_dist.data.loading.prefetch import prefetch
from vda_dist.data.loading.readers import ClipReader
from vda_dist.data.synthetic import encode
from vda_dist.video.packed.excerpts import excerpt
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.views import Views

GPU = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def decoder(name, size, device=CPU, mean=(0, 0, 0), std=(1 / 255,) * 3):
    """By default it gives pixels from 0 to 255."""
    return build_decoder(name, DecodeSettings(size, mean, std, torch.device(device), threads=2))


@pytest.fixture(scope="module")
def coded():
    """Red gives the frame's number, green the column and blue the row."""
    time, row, column = np.mgrid[:30, :128, :128]
    frames = np.stack([8 * time, 2 * column, 2 * row], axis=-1).astype(np.uint8)
    return {codec: transcode(io.BytesIO(encode(frames)), Packing(codec)).content for codec in ("h264", "vp9")}


@pytest.mark.parametrize(("name", "codec"), [("pyav", "h264"), ("pyav", "vp9"), ("dali", "vp9")])
def test_frames_crop_flip_and_normalisation_are_the_planned_ones(coded, name, codec):
    frames = np.array([[[29, 0, 7], [8, 8, 21]]] * 2)
    views = Views(frames, np.array([[0.5, 0, 1, 0.25]] * 2), np.array([False, True]))
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 1.0, 2.0])
    clips = decoder(name, 16, mean=tuple(mean.tolist()), std=tuple(std.tolist()))([coded[codec]] * 2, views)
    assert clips.shape == (2, 2, 3, 3, 16, 16)
    red, green, blue = (255 * (clips.movedim(3, -1) * std + mean)).unbind(-1)

    np.testing.assert_allclose(red.mean((-2, -1)), 8 * frames, atol=3.5)
    np.testing.assert_allclose(green[0].mean(-2), np.broadcast_to(131 + 8 * np.arange(16), (2, 3, 16)), atol=6)
    np.testing.assert_allclose(blue[0].mean(-1), np.broadcast_to(1 + 4 * np.arange(16), (2, 3, 16)), atol=6)
    torch.testing.assert_close(clips[1], clips[0].flip(-1))


def test_pyav_skipping_packets_equals_decoding_them_all(coded):
    every = every_frame(coded["h264"])
    wanted = np.array([[[3, 5, 15, 16, 28]]])
    clips = decoder("pyav", 128)([coded["h264"]], Views(wanted, np.array([[0, 0, 1.0, 1]]), np.array([False])))
    np.testing.assert_allclose(clips.movedim(3, -1), every[wanted], atol=1e-3)


def every_frame(video):
    with av.open(io.BytesIO(video)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


@pytest.mark.parametrize("codec", ["h264", "vp9"])
def test_an_excerpt_has_only_the_needed_frames_and_the_same_pixels(coded, codec):
    part, numbers = excerpt(coded[codec], [1, 2, 18, 24])
    assert numbers == [1, 2, 5, 6]
    np.testing.assert_array_equal(every_frame(part), every_frame(coded[codec])[[0, 1, 2, 16, 17, 18, 24]])


def test_dali_gives_the_same_pixels_whichever_frames_it_skips_or_repeats(coded):
    def decoded(*frames):
        views = Views(np.array(frames)[:, None], np.array([[0, 0, 1.0, 1]] * len(frames)), np.zeros(len(frames), bool))
        return decoder("dali", 16)([coded["vp9"]] * len(frames), views)[:, 0]

    frames = [[29, 3, 3, 17], [9, 9, 9, 9], [0, 0, 0, 0]]
    assert torch.equal(decoded(*frames), decoded(range(30))[0][torch.tensor(frames)])


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    buffers = Buffers()
    first = buffers.empty((4, 8))
    address, view = first.data_ptr(), first[1:].T.numpy()
    del first
    second = buffers.empty((4, 8))
    assert second.data_ptr() != address
    del view
    assert buffers.empty((4, 8)).data_ptr() == address


@pytest.mark.parametrize("name", ["pyav", "dali"])
def test_a_frame_past_the_end_is_an_error_and_not_black(coded, name):
    with pytest.raises((OSError, RuntimeError, IndexError)):
        decoder(name, 16)([coded["vp9"]], Views(np.array([[[30]]]), np.array([[0, 0, 1.0, 1]]), np.array([False])))


def pixel_differences(dataset, size, device):
    index, sampling = dataset.index(), Sampling(clips=2, frames=2, stride=3, size=size)
    rows = np.arange(len(index))
    dali, pyav = (ClipReader(index, sampling, decoder(name, size, device)) for name in ("dali", "pyav"))
    first = dali.read(rows, derive(rows)).inputs
    dali.read(rows[::-1], None)  # It must leave the first batch's memory alone.
    return (first - pyav.read(rows, derive(rows)).inputs).abs().flatten(1).mean(1)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_dalis_pixels_are_close_to_pyavs(videos, tmp_path, device):
    dataset = pack_folder(videos / "source", tmp_path, "vp9" if device == "cpu" else "h264")
    assert pixel_differences(dataset, 48, device).max() < 2


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_dalis_pixels_are_close_to_pyavs_on_real_video(real_data, tmp_path, device):
    dataset = pack_folder(real_data / "ut_interaction/set2/kick", tmp_path, "vp9" if device == "cpu" else "h264")
    assert pixel_differences(dataset, 224, device).max() < 2


def test_the_choice_of_decoder():
    assert choose_decoder("auto", gpu=True, codecs={"h264"}) == "dali"
    assert choose_decoder("auto", gpu=False, codecs={"vp9"}) == "pyav"
    with pytest.raises(UserError, match="VP9"):
        choose_decoder("dali", gpu=False, codecs={"vp9", "h264"})


class RowMeans(torch.nn.Module):
    def forward(self, clips):
        return clips.mean(-2)


def test_a_cache_that_will_not_fit_is_refused_with_its_size(videos, tmp_path, monkeypatch):
    clips = ClipReader(
        pack_folder(videos / "source", tmp_path / "data").index(), Sampling(size=16), decoder("pyav", 16)
    )
    FeatureCache(Location.parse(tmp_path / "fits"), clips, "key", 3, DistributedContext()).build(
        RowMeans(), "Features", ignore
    )
    taken = sum(file.stat().st_size for file in tmp_path.glob("fits/*/*/*/*.shard"))
    monkeypatch.setattr(Location, "free_bytes", lambda _: taken / 2)
    with pytest.raises(UserError, match="GB are needed for the features") as error:
        FeatureCache(Location.parse(tmp_path / "full"), clips, "key", 3, DistributedContext()).build(
            RowMeans(), "Features", ignore
        )
    assert 1e9 * float(str(error.value).split()[1]) == pytest.approx(taken, rel=0.2)
    assert not list(tmp_path.glob("full/*/*/*/*.shard"))


def test_an_interrupted_cache_computes_only_its_missing_shards(videos, tmp_path):
    clips = ClipReader(
        pack_folder(videos / "source", tmp_path / "data").index(), Sampling(size=16), decoder("pyav", 16)
    )
    cache = FeatureCache(Location.parse(tmp_path / "cache"), clips, "key", 3, DistributedContext())
    cache.build(RowMeans(), "Features", ignore)
    lost, *kept = sorted(tmp_path.glob("cache/*/*/*/*.shard"))
    content, files = lost.read_bytes(), [shard.stat().st_ino for shard in kept]
    lost.unlink()
    cache.build(RowMeans(), "Features", ignore)
    (again,) = set(tmp_path.glob("cache/*/*/*/*.shard")) - set(kept)
    assert (again.read_bytes(), [shard.stat().st_ino for shard in kept]) == (content, files)


def test_cached_features_are_those_of_the_views_that_they_report(videos, tmp_path):
    index, pyav = pack_folder(videos / "source", tmp_path / "data").index(), decoder("pyav", 16)
    cache = FeatureCache(
        Location.parse(tmp_path), ClipReader(index, Sampling(size=16), pyav), "key", 3, DistributedContext()
    )
    cache.build(RowMeans(), "Features", ignore)
    rows = np.tile([19, 0, 7], 20)
    for seeds, views_a_video in [(derive(np.arange(60)), 3), (None, 1)]:
        loaded = cache.read(rows, seeds)
        torch.testing.assert_close(loaded.inputs, pyav(index.read(rows), loaded.views).mean(-2))
        assert len(loaded.inputs.unique(dim=0)) == 3 * views_a_video


def test_prefetch_loads_while_the_consumer_works_and_passes_errors_on():
    loaded = [threading.Event() for _ in range(5)]

    def load(item):
        loaded[item].set()
        return 6 // (3 - item)

    items = prefetch(load, range(5), depth=2)
    assert next(items) == 2
    assert loaded[2].wait(30) and not loaded[3].is_set()
    assert [next(items), next(items)] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)
