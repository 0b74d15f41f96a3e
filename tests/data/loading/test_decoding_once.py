"""Streams that share one decoding of each video."""

import numpy as np
import torch

from tests.support import class_names, configure, pack_folder
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.storage import Location
from vda_dist.data.decoding import pyav
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.runs.builder import ModelBuilder


def test_a_video_is_decoded_once_for_all_streams_and_each_gets_what_it_would_alone(
    default, videos, tmp_path, monkeypatch
):
    streams = ModelBuilder(configure(default), class_names(4)).streams
    index, opened, pictures = pack_folder(videos / "test", tmp_path / "packed").index(), [], pyav.decode_pictures
    monkeypatch.setattr(pyav, "decode_pictures", lambda *given: opened.append(1) or pictures(*given))

    def features(cache, streams):
        readers = StreamOpener("pyav", DistributedContext(), Location.parse(tmp_path / cache)).open(streams, index)
        return [reader.read(np.arange(len(index)), None).inputs for reader in readers.values()]

    together = features("together", streams)
    assert len(streams) == 2 and len(opened) == len(index)
    for stream, own in zip(streams, together, strict=True):
        assert torch.equal(own, *features("apart", [stream]))
