"""Decoding a copied video once for several epochs.

A copied video has few key frames, so one view of it costs nearly as much as all of its frames. The plan tells which
views later steps will take. Those are cropped from the same decoding, and kept in memory until their steps come. The
pixels are the same with and without this, so nothing of it has to be saved.

This helps most where one worker trains on a few thousand videos: a view of 8 frames at 224 pixels takes 1.2 MB, and
workers do not share theirs.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from torch import Tensor

from vda_dist.core.seeds import Seeds
from vda_dist.data.dataset.video_index import VideoIndex
from vda_dist.data.decoding.pyav import PyavDecoder
from vda_dist.video.views import Rows, Views

_MAX_LATER_VIEWS = 7  # Of one video. More would hold memory for long, and save little.
Crops = Future[dict[int, Tensor]]  # Those of one video, by the seed of each view


class LookAhead:
    """Reads views of the videos of `index`, and keeps at most `room` views for later. Threads may share it.

    `rows` and `seeds` are the draws to come, in their order, and `plan` gives their views. Any other draw can be
    read too.
    """

    def __init__(
        self,
        index: VideoIndex,
        decoder: PyavDecoder,
        plan: Callable[[Rows, Seeds], Views],
        rows: Rows,
        seeds: Seeds,
        room: int,
    ) -> None:
        self._index = index
        self._decoder = decoder
        self._plan = plan
        self._room = room
        self._lock = threading.Lock()
        self._kept: dict[tuple[int, int], Crops] = {}  # By row and seed
        self._coming: dict[int, list[int]] = defaultdict(list)  # The seeds of each row's views that are not yet made
        for row, seed in dict.fromkeys(zip(rows.tolist(), seeds.tolist(), strict=True)):
            self._coming[row].append(seed)

    def read(self, rows: Rows, seeds: Seeds, views: Views) -> tuple[Tensor, int]:
        """Return the clips of the draws, whose `views` those are, and the number of bytes that were read for them."""
        draws = list(zip(rows.tolist(), seeds.tolist(), strict=True))
        with self._lock:
            missing = list(dict.fromkeys(row for row, seed in draws if (row, seed) not in self._kept))
            videos = dict(zip(missing, self._index.read(missing) if missing else [], strict=True))
            crops = {draw: self._take(*draw, videos) for draw in dict.fromkeys(draws)}
        pixels = {(row, seed): future.result().pop(seed) for (row, seed), future in crops.items()}
        return self._decoder.assemble([pixels[draw] for draw in draws], views), sum(map(len, videos.values()))

    def _take(self, row: int, seed: int, videos: dict[int, bytes]) -> Crops:
        """Return the crops that hold this view. If none do, start making them, and the video's later views too."""
        if (row, seed) in self._kept:
            return self._kept.pop((row, seed))
        coming = [other for other in self._coming[row] if other != seed]
        later = coming[: min(_MAX_LATER_VIEWS, self._room - len(self._kept))]
        self._coming[row] = coming[len(later) :]
        crops = self._decoder.pool.submit(self._crops, videos[row], row, [seed, *later])
        self._kept.update({(row, other): crops for other in later})
        return crops

    def _crops(self, video: bytes, row: int, seeds: list[int]) -> dict[int, Tensor]:
        views = self._plan(np.full(len(seeds), row), np.array(seeds, np.uint64))
        return dict(zip(seeds, self._decoder.crop(video, views), strict=True))
