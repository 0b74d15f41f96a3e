"""Decoding a copied video once for several epochs changes no batch."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import pack_folder
from tests.video.packed.test_copying import filmed
from vda_dist.config.schema import Loader, Sampling, Train
from vda_dist.core.distributed import CPU, DistributedContext
from vda_dist.data.decoding import pyav
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.domains import SOURCE
from vda_dist.data.loading import loader
from vda_dist.data.loading.readers import ClipReader
from vda_dist.data.loading.split import Split
from vda_dist.video.packed import pictures

VIDEOS = 6
SAMPLING = Sampling(clips=3, frames=2, size=32)
BYTES_A_VIEW = 3 * 2 * 32 * 32 * 3
ALONE = DistributedContext()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for number in range(VIDEOS):
        (folder / f"{number}.mp4").write_bytes(filmed(times=range(30 + number)))
    dataset = pack_folder(folder, tmp_path_factory.mktemp("copied"), copy=True)
    assert all(dataset.column("copied"))
    return dataset.index()


@pytest.fixture
def decodings(monkeypatch):
    calls = []
    monkeypatch.setattr(pyav, "decode_pictures", lambda *given: calls.append(1) or pictures.decode_pictures(*given))
    return calls


def clips_of(index, steps, context=ALONE, crop_apart=False, with_target=False, **train):
    decoder = build_decoder("pyav", DecodeSettings(32, (0.5,) * 3, (0.25,) * 3, CPU, context.threads))
    readers = {"rgb": ClipReader(index, SAMPLING, decoder, crop_apart)}
    splits = [Split(SOURCE, readers, np.arange(VIDEOS), np.arange(VIDEOS) % 2)]
    splits += [Split.unlabelled(readers)] if with_target else []
    batch_loader = loader.BatchLoader(splits, Train(**{"batch_size": 3} | train), Loader(), 0, context, with_target)
    batches = [loaded.batch for loaded in batch_loader.batches(steps, steps)]
    return torch.cat([videos.inputs for batch in batches for videos in (*batch.videos, batch.second_view) if videos])


def test_a_video_is_decoded_once_for_three_epochs(index, decodings):
    clips = clips_of(index, range(6))
    assert len(decodings) == VIDEOS
    assert torch.equal(clips, clips_of(replace(index, has_copies=False), range(6)))
    assert len(decodings) == VIDEOS + 3 * VIDEOS


@pytest.mark.parametrize(
    "options",
    [
        {"crop_apart": True, "with_target": True},
        {"balance": True, "batch_size": 16},
        {"context": DistributedContext(rank=1, world_size=2, threads=2), "accumulation": 2, "batch_size": 5},
    ],
)
def test_a_resumed_run_gets_the_same_clips_from_fewer_decodings(index, decodings, monkeypatch, options):
    monkeypatch.setattr(loader, "_DRAWS_FORESEEN", 20)
    clips = clips_of(index, range(3, 12), **options)
    looking_ahead = len(decodings)
    assert torch.equal(clips, clips_of(replace(index, has_copies=False), range(3, 12), **options))
    assert 2 * looking_ahead < len(decodings)


def test_no_more_is_kept_than_the_memory_allows(index, decodings, monkeypatch):
    monkeypatch.setattr(loader, "_LOOK_AHEAD_BYTES_A_CORE", 2 * BYTES_A_VIEW)
    clips_of(index, range(2), batch_size=VIDEOS)
    assert len(decodings) == 2 * VIDEOS - 2


def test_a_machine_with_little_memory_keeps_less(index, decodings, monkeypatch):
    monkeypatch.setattr(loader, "cpu_count", lambda: 16)
    monkeypatch.setattr(loader.psutil, "virtual_memory", lambda: SimpleNamespace(total=16 * 4 * BYTES_A_VIEW))
    clips_of(index, range(2), batch_size=VIDEOS)
    assert len(decodings) == 2 * VIDEOS - 1


def test_many_threads_get_the_same_clips_from_helper_processes(index, monkeypatch):
    real, sent = pictures.isolated, []
    monkeypatch.setattr(pictures, "isolated", lambda *given: sent.append(1) or real(*given))
    monkeypatch.setattr(pictures, "_MAX_THREADS_WITHOUT_HELPERS", 1)
    assert torch.equal(clips_of(index, range(4), DistributedContext(threads=2)), clips_of(index, range(4)))
    assert len(sent) == VIDEOS
