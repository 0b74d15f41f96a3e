"""From a request to its predictions. Each request has its own thread and decoder, and all share the network."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from vda_dist.core.skipped import Skipped
from vda_dist.data.packing.decode_subprocess import Cancellation, cancellation, isolated
from vda_dist.data.sources.entries import UnreadableVideo
from vda_dist.evaluation.event_merging import Answer
from vda_dist.inference.events.finding import answers
from vda_dist.inference.predictor import Prediction, Predictor
from vda_dist.inference.window_reader import Windowing
from vda_dist.inference.windows import MAX_OVERLAP, Window
from vda_dist.web.batching import Batcher
from vda_dist.web.extent import Extent, extent_of
from vda_dist.web.limits import Limits
from vda_dist.web.metrics import ServerMetrics
from vda_dist.web.uploads import HOW_TO_SEND, check_size, receive_video

T = TypeVar("T")
Answering = Callable[[Iterable[Window]], Iterable[T]]


@dataclass(frozen=True)
class Classified(Generic[T]):
    """The windows of one video, in order of time. `skipped` are those that could not be decoded."""

    predictions: list[T]
    skipped: list[Skipped]


class Service:
    def __init__(self, predictor: Predictor, limits: Limits, metrics: ServerMetrics) -> None:
        # A model that cannot work from memory fails here, and the first request finds the network warm.
        predictor.predict(np.zeros((8, 32, 32, 3), np.uint8), rate=8)
        self._predictor, self._limits, self._active = predictor, limits, 0
        self._threads = ThreadPoolExecutor(limits.max_requests, "request")
        drift = predictor.watch_drift()
        self._batcher = Batcher(predictor, metrics.batches.observe, drift)
        for camera in drift.names:
            metrics.drift.labels(camera).set_function(partial(drift.score, camera))
        metrics.active.set_function(lambda: self._active)

    async def classify(
        self, request: Request, window: float | None, hop: float | None, camera: str | None
    ) -> Classified[Prediction]:
        self._predictor.check_camera(camera)
        return await self._serve(request, window, hop, partial(self._classify, camera))

    async def classify_moving(
        self, request: Request, window: float, hop: float, camera: str | None
    ) -> Classified[Answer]:
        """Still windows fit no class, and never reach the network."""
        self._predictor.check_camera(camera)
        return await self._serve(request, window, hop, partial(self._skipping_still, camera))

    def _classify(self, camera: str | None, windows: Iterable[Window]) -> Iterator[Prediction]:
        return self._batcher.classify(replace(window, camera=camera) for window in windows)

    def _skipping_still(self, camera: str | None, windows: Iterable[Window]) -> Iterator[Answer]:
        answered = answers(windows, partial(self._classify, camera), self._predictor.batch_size)
        return (each[1] for each in answered if each)

    async def _serve(
        self, request: Request, window: float | None, hop: float | None, answer: Answering[T]
    ) -> Classified[T]:
        """What can be refused without the body is refused before it is read."""
        limits, windowing = self._limits, self._predictor.windowing(window, hop)
        if windowing and hop and windowing.length > MAX_OVERLAP * hop:
            raise HTTPException(422, f"The hop is too short. Give {windowing.length / MAX_OVERLAP:g} seconds or more.")
        check_size(int(request.headers.get("content-length", 0)), limits)
        if self._active >= limits.max_requests:
            message = f"The server is busy with {self._active} videos. Try again later, or raise --max-requests."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self._active += 1
        try:
            return await self._while_wanted(request, await receive_video(request, limits), window, hop, answer)
        finally:
            self._active -= 1

    def close(self) -> None:
        self._threads.shutdown()
        self._batcher.close()

    async def _while_wanted(
        self, request: Request, content: bytes, window: float | None, hop: float | None, answer: Answering[T]
    ) -> Classified[T]:
        """The work is stopped when the client leaves, or when its time is up."""
        stop, seconds = Cancellation(), self._limits.max_work_seconds
        work = asyncio.wrap_future(self._threads.submit(Context().run, self._work, content, window, hop, answer, stop))
        gone: asyncio.Future[Any] = asyncio.create_task(_disconnection(request))
        try:
            await asyncio.wait([work, gone], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            if gone.done():
                raise ClientDisconnect
            raise HTTPException(503, f"The video took over {seconds:g} seconds. Cut it, or raise --max-work-seconds.")
        finally:
            work.cancel()
            gone.cancel()
            stop.cancel()
            del work  # Or a cycle through its error's traceback would keep the upload in memory.

    def _work(
        self, content: bytes, window: float | None, hop: float | None, answer: Answering[T], stop: Cancellation
    ) -> Classified[T]:
        cancellation.set(stop)
        try:
            extent = isolated(extent_of, content)
        except UnreadableVideo as error:
            remedy = f"{HOW_TO_SEND} A path, an address or a playlist is never followed."
            raise HTTPException(422, f"The video cannot be read: {error}. {remedy}") from error
        _check_extent(extent, self._predictor.windowing(window, hop), self._limits)
        predictions = []
        for prediction in answer(self._predictor.prepare(content, window, hop=hop)):
            stop.check()
            predictions.append(prediction)
        return Classified(predictions, self._predictor.skipped)


async def _disconnection(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _check_extent(extent: Extent, windowing: Windowing | None, limits: Limits) -> None:
    if extent.seconds > limits.max_seconds:
        problem = f"lasts {extent.seconds:.0f} seconds", limits.max_seconds, "Cut it, or raise --max-seconds"
    elif extent.side > limits.max_side:
        problem = f"has a side of {extent.side} pixels", limits.max_side, "Shrink it, or raise --max-side"
    elif windowing and (cut := windowing.cut(extent.seconds)) and cut.count > limits.max_windows:
        problem = f"makes {cut.count} windows", limits.max_windows, "Give a longer hop, or raise --max-windows"
    else:
        return
    raise HTTPException(413, "The video {}, and the limit is {:g}. {}.".format(*problem))
