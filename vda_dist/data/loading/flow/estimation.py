"""Estimating the flow of a dataset once, one shard a task. An interrupted pass keeps its finished shards.

A video's record holds the number of its pictures and where each ends, as 32-bit integers, and then the pictures.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from vda_dist.config.schema import Flow
from vda_dist.core.distributed import CPU
from vda_dist.core.events import Listener
from vda_dist.core.hashing import digest
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.cache.filling import Task, fill
from vda_dist.data.cache.layout import store_of
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import Store
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.loading.flow.pictures import flow_pictures
from vda_dist.models.flow_estimators import estimator_key
from vda_dist.video.view_plan import pairs_around
from vda_dist.video.views import Rows, Views

VERSION = 1  # Part of the key.
_PAIRS_AT_ONCE = 64


def flow_key(flow: Flow) -> str:
    """Return a hash of every setting that decides the flow pictures."""
    return digest(VERSION, estimator_key(flow), flow.size, flow.gap, flow.steady, flow.bound)


def flow_store(cache: Location, flow: Flow) -> Store:
    return store_of(cache, "flow", flow_key(flow))


def estimate_flow(dataset: Dataset, flow: Flow, cache: Location, run: ParallelMap, gpu: bool, listen: Listener) -> None:
    """Estimate the flow of the videos for which the cache has none. Only RAFT uses a `gpu`."""
    task = Task(partial(flow_records, flow), gpu and flow.estimator == "raft", "Estimating optical flow")
    fill(flow_store(cache, flow), dataset.index(), task, run, listen)


def flow_records(flow: Flow, videos: VideoIndex, device: torch.device) -> Iterator[Record]:
    """Estimate the flow of each video, and yield it as a record of the cache."""
    decode = build_decoder("pyav", DecodeSettings(flow.size, (0.0,) * 3, (1 / 255,) * 3, CPU, threads=1))
    for row, (key, owner) in enumerate(zip(videos.picture_keys.tolist(), videos.content_ids.tolist(), strict=True)):
        frame_count = int(videos.frame_counts[row])
        video = videos.read([row])
        pictures = []
        pairs = np.unique(pairs_around(np.arange(frame_count), frame_count, flow.gap), axis=0)
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            whole = Views(pairs[None, start : start + _PAIRS_AT_ONCE], np.array([[0.0, 0, 1, 1]]), np.zeros(1, bool))
            frames = decode(video, whole)[0].movedim(-3, -1).round().byte().numpy()
            pictures += flow_pictures(frames, float(videos.aspects[row]), flow, device)
        table = np.array([len(pictures), *np.cumsum([len(picture) for picture in pictures])], "<u4")
        yield Record(key, owner, b"".join([table.tobytes(), *pictures]))


def pictures_in(record: bytes, frames: Rows, count: int, gap: int) -> list[bytes]:
    """Return the flow pictures of some `frames` from the record of a video that has `count` frames."""
    (stored,) = np.frombuffer(record, "<u4", 1).tolist()
    edges = 4 * (stored + 1) + np.append(0, np.frombuffer(record, "<u4", stored, offset=4))
    return [record[edges[first] : edges[first + 1]] for first in pairs_around(frames.ravel(), count, gap)[:, 0]]
