"""The job's Prometheus endpoint. It lives in the driver, so one address covers all ranks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, start_http_server

from vda_dist.config import Metrics
from vda_dist.errors import UserError
from vda_dist.events import Event, Listener, Note, StepReport

# The field of `Work` that each counter adds up.
_COUNTERS = {
    "videos": ("vda_videos_total", "Videos trained on, of both domains"),
    "frames": ("vda_frames_total", "Frames of those videos, decoded or read as cached features"),
    "bytes": ("vda_read_bytes_total", "Bytes of video or of cached features read"),
    "load_seconds": ("vda_load_seconds_total", "Time spent reading and decoding, beside the step"),
    "wait_seconds": ("vda_data_wait_seconds_total", "Time that steps waited for their data"),
    "seconds": ("vda_step_seconds_total", "Time spent in steps, the wait for data included"),
}


class _Meters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._registry = registry = CollectorRegistry()
        self._counters = {field: Counter(*about, ["rank"], registry=registry) for field, about in _COUNTERS.items()}
        self._step = Gauge("vda_step", "Steps finished, over all stages", registry=registry)
        self._planned = Gauge("vda_planned_steps", "Steps that the run will take", registry=registry)
        self._loss = Gauge("vda_loss", "Mean of each loss over the latest steps", ["name"], registry=registry)

    def collect(self) -> list[Metric]:
        with self._lock:  # A scrape sees whole reports.
            return list(self._registry.collect())

    def record(self, report: StepReport) -> None:
        with self._lock:
            self._record(report)

    def _record(self, report: StepReport) -> None:
        for rank, work in enumerate(report.work):
            for field, counter in self._counters.items():
                counter.labels(rank).inc(getattr(work, field))
        self._step.set(report.step)
        self._planned.set(report.total_steps)
        self._loss.clear()  # An earlier stage's losses are no longer current.
        for name, value in report.losses.items():
            self._loss.labels(name).set(value)


@contextmanager
def serve_metrics(settings: Metrics, listen: Listener) -> Iterator[Listener]:
    """Yields a listener that feeds the endpoint, and passes every event on to `listen`."""
    meters = _Meters()
    try:
        server, _ = start_http_server(settings.port, settings.host, meters)
    except OSError as error:
        raise UserError(
            f"Cannot listen on metrics.host={settings.host} metrics.port={settings.port} ({error.strerror}). "
            "Choose another port, or 0 for any free one."
        ) from error

    def record(event: Event) -> None:
        if isinstance(event, StepReport):
            meters.record(event)
        listen(event)

    try:
        listen(Note(f"Metrics are at http://{settings.host}:{server.server_port}/metrics"))
        yield record
    finally:
        server.shutdown()
        server.server_close()
