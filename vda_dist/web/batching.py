"""One thread runs the network, on whatever windows are waiting, from however many requests."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue

from vda_dist.inference.drift import Drift
from vda_dist.inference.prediction import Prediction
from vda_dist.inference.predictor import Predictor
from vda_dist.video.windows.cutting import Window

_Waiting = tuple[Window, Future[Prediction]]


class Batcher:
    """Batches the windows of concurrent requests, and calls `on_batch` with the size of each batch.

    It never waits to fill a batch: windows gather while the network is busy.
    """

    def __init__(self, predictor: Predictor, on_batch: Callable[[int], None], drift: Drift | None = None) -> None:
        self._predictor = predictor
        self._on_batch = on_batch
        self._drift = drift
        self._waiting: SimpleQueue[_Waiting | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="batcher", daemon=True)
        self._thread.start()

    def classify(self, windows: Iterable[Window]) -> Iterator[Prediction]:
        """Yield a prediction for each window, in order.

        A caller has at most one batch waiting, which bounds its memory and the time that it can delay others.
        """
        pending: deque[Future[Prediction]] = deque()
        try:
            for window in windows:
                pending.append(Future())
                self._waiting.put((window, pending[-1]))
                if len(pending) == self._predictor.batch_size:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def close(self) -> None:
        """Stop the thread. Call this only when no call of `classify` is under way."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        while first := self._waiting.get():
            batch = [first]
            while len(batch) < self._predictor.batch_size and not self._waiting.empty():
                waiting = self._waiting.get()
                if waiting is None:
                    return
                batch.append(waiting)
            uncancelled = [(window, future) for window, future in batch if future.set_running_or_notify_cancel()]
            if uncancelled:
                self._answer(uncancelled)

    def _answer(self, batch: list[_Waiting]) -> None:
        """Resolve a batch's futures. If it fails, retry window by window, so that only the faulty request fails."""
        try:
            predictions = self._predictor.classify([window for window, _ in batch], self._drift)
        except Exception as error:
            if len(batch) == 1:
                _, future = batch[0]
                future.set_exception(error)
            else:
                for waiting in batch:
                    self._answer([waiting])
        else:
            self._on_batch(len(batch))
            for (_, future), prediction in zip(batch, predictions, strict=True):
                future.set_result(prediction)
