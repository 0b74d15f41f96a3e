"""Turning a request into predictions. Each request has its own thread and decoder, and all share the network.

The decoder is a separate process, so one that crashes or hangs harms no other request. A long video takes turns with
short ones, and work stops when its client leaves. An upload stays in memory, once here and once in its decoder.
"""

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

from vda_dist.core.events import counted
from vda_dist.core.skipped import Skipped
from vda_dist.inference.events.scored_windows import ScoredWindow, WindowScorer
from vda_dist.inference.prediction import Prediction
from vda_dist.inference.predictor import Predictor
from vda_dist.video.decode_subprocess import Cancellation, cancellation, isolated
from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.windows.cutting import MAX_OVERLAP, Window
from vda_dist.video.windows.window_reader import Windowing
from vda_dist.web.batching import Batcher
from vda_dist.web.extent import Extent, extent_of
from vda_dist.web.limits import Limits
from vda_dist.web.metrics import ServerMetrics
from vda_dist.web.uploads import HOW_TO_SEND, check_size, receive_video

T = TypeVar("T")
WindowClassifier = Callable[[Iterable[Window]], Iterable[T]]


@dataclass(frozen=True)
class Classified(Generic[T]):
    """The windows of one video, in order of time. `skipped` are those that could not be decoded."""

    predictions: list[T]
    skipped: list[Skipped]
    seconds: float  # The video's length


class Service:
    """Receives uploads and classifies them, within the server's limits."""

    def __init__(self, predictor: Predictor, limits: Limits, metrics: ServerMetrics) -> None:
        # A model that cannot work from memory fails here, and the first request finds the network warm.
        predictor.predict(np.zeros((8, 32, 32, 3), np.uint8), rate=8)
        self._predictor = predictor
        self._limits = limits
        self._active = 0
        self._threads = ThreadPoolExecutor(limits.max_requests, "request")
        drift = predictor.watch_drift()
        self._batcher = Batcher(predictor, metrics.batches.observe, drift)
        for camera in drift.names:
            metrics.drift.labels(camera).set_function(partial(drift.score, camera))
        metrics.active.set_function(lambda: self._active)

    async def classify(
        self, request: Request, window: float | None, hop: float | None, camera: str | None
    ) -> Classified[Prediction]:
        """Classify the uploaded video, or each of its windows."""
        self._predictor.check_camera(camera)
        return await self._serve(request, window, hop, partial(self._classify, camera))

    async def classify_moving(
        self, request: Request, window: float, hop: float, camera: str | None
    ) -> Classified[ScoredWindow]:
        """Classify the windows in which something moves. Still windows fit no class, and never reach the network."""
        self._predictor.check_camera(camera)
        return await self._serve(request, window, hop, partial(self._classify_unless_still, camera))

    def _classify(self, camera: str | None, windows: Iterable[Window]) -> Iterator[Prediction]:
        return self._batcher.classify(replace(window, camera=camera) for window in windows)

    def _classify_unless_still(self, camera: str | None, windows: Iterable[Window]) -> Iterator[ScoredWindow]:
        scorer = WindowScorer(lambda batch: map(_scored, self._classify(camera, batch)), self._predictor.batch_size)
        return scorer.scored(windows)

    async def _serve(
        self, request: Request, window: float | None, hop: float | None, answer: WindowClassifier[T]
    ) -> Classified[T]:
        """Receive the upload and answer it. Whatever can be refused without the body is refused before it is read."""
        limits = self._limits
        windowing = self._predictor.windowing(window, hop)
        if windowing and hop and windowing.length > MAX_OVERLAP * hop:
            raise HTTPException(422, f"The hop is too short. Give {windowing.length / MAX_OVERLAP:g} seconds or more.")
        check_size(int(request.headers.get("content-length", 0)), limits)
        if self._active >= limits.max_requests:
            message = f"The server is busy with {counted(self._active, 'video')}."
            raise HTTPException(503, f"{message} Try again later, or raise --max-requests.", {"Retry-After": "1"})
        self._active += 1
        try:
            content = await receive_video(request, limits)
            return await self._run_cancellable(request, content, window, hop, answer)
        finally:
            self._active -= 1

    def close(self) -> None:
        self._threads.shutdown()
        self._batcher.close()

    async def _run_cancellable(
        self, request: Request, content: bytes, window: float | None, hop: float | None, answer: WindowClassifier[T]
    ) -> Classified[T]:
        """Work on an upload in a thread, and stop that work when the client leaves or its time is up."""
        stop = Cancellation()
        seconds = self._limits.max_work_seconds
        work = asyncio.wrap_future(self._threads.submit(Context().run, self._work, content, window, hop, answer, stop))
        disconnected: asyncio.Future[Any] = asyncio.create_task(_wait_for_disconnect(request))
        try:
            await asyncio.wait([work, disconnected], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            if disconnected.done():
                raise ClientDisconnect
            raise HTTPException(503, f"The video took over {seconds:g} seconds. Cut it, or raise --max-work-seconds.")
        finally:
            work.cancel()
            disconnected.cancel()
            stop.cancel()
            del work  # Otherwise a cycle through its error's traceback would keep the upload in memory.

    def _work(
        self, content: bytes, window: float | None, hop: float | None, answer: WindowClassifier[T], stop: Cancellation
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
        return Classified(predictions, self._predictor.skipped, extent.seconds)


def _scored(answer: Prediction) -> ScoredWindow:
    return ScoredWindow(
        answer.path, answer.start, answer.end, answer.action, answer.score, answer.is_judged, answer.camera
    )


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _check_extent(extent: Extent, windowing: Windowing | None, limits: Limits) -> None:
    """Answer 413 if the video is too long or too large, or would be cut into too many windows."""

    def refusal(problem: str, limit: float, remedy: str) -> HTTPException:
        return HTTPException(413, f"The video {problem}, and the limit is {limit:g}. {remedy}.")

    if extent.seconds > limits.max_seconds:
        raise refusal(f"lasts {extent.seconds:.0f} seconds", limits.max_seconds, "Cut it, or raise --max-seconds")
    if extent.side > limits.max_side:
        raise refusal(f"has a side of {extent.side} pixels", limits.max_side, "Shrink it, or raise --max-side")
    cut = windowing.cut(extent.seconds) if windowing else None
    if cut and cut.count > limits.max_windows:
        raise refusal(f"makes {cut.count} windows", limits.max_windows, "Give a longer hop, or raise --max-windows")
