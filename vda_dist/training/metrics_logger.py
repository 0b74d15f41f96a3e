"""Collecting a run's losses and throughput, for `metrics.jsonl` and for the listener."""

import time
from collections.abc import Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import VdaError
from vda_dist.core.events import Listener, StepReport, Work
from vda_dist.data.loading.loader import MicroBatch
from vda_dist.data.loading.plan import share_of
from vda_dist.data.loading.split import Split
from vda_dist.methods.base import Outcome
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.metrics import LOSS, MetricsLine, write_metrics
from vda_dist.training.tensorboard import write_curves

_SECONDS_BETWEEN_WRITES = 10
_NO_WORK = Work(0, 0, 0, 0.0, 0.0, 0.0)


class MetricsLogger:
    """Collects each step's losses. They stay on the device until `report`, so that a step never waits for them."""

    def __init__(self, run: RunFolder, total_steps: int, context: DistributedContext, listen: Listener) -> None:
        self._run = run
        self._total_steps = total_steps
        self._context = context
        self._listen = listen
        self.lines: list[MetricsLine] = []
        self._lines_in_tensorboard = 0
        self._loss_names: list[str] = []
        self._measure_names: list[str] = []
        self._values: dict[int, Tensor] = {}  # By step, the losses and then the measures since the last report
        self._work = _NO_WORK
        self._began = time.perf_counter()
        self._write_after = self._began + _SECONDS_BETWEEN_WRITES

    def resume(self, step: int, logged: list[MetricsLine] | None) -> None:
        """Go on from the checkpoint at `step`, with the lines that it kept. Later lines are dropped."""
        if step and self._context.is_main:
            self.lines = list(logged or (line for line in self._run.metrics() if line.step <= step))
            self._lines_in_tensorboard = len(self.lines)
            self.write()

    def start_clock(self) -> None:
        """Measure throughput from now, so that preparation and checkpoints do not count."""
        self._began = time.perf_counter()

    def add(self, step: int, outcome: Outcome, loaded: MicroBatch, waited: float) -> None:
        """Record one micro-batch of a step. `waited` is how many seconds the loop waited for its data."""
        self._loss_names = list(outcome.losses)
        self._measure_names = list(outcome.measures)
        values = torch.stack([*outcome.losses.values(), *outcome.measures.values()]).detach()
        self._values[step] = self._values.get(step, 0) + values
        work = Work(loaded.videos, loaded.frames, loaded.bytes, loaded.seconds, waited, 0.0)
        self._work = Work(*(sum(pair) for pair in zip(astuple(self._work), astuple(work), strict=True)))

    def report(self, stage: str, rate: float) -> None:
        """Log the steps since the last report, or raise at the first loss that is not finite. Every rank calls this."""
        steps = list(self._values)
        values = self._context.sum(torch.stack(list(self._values.values()))).cpu()
        loss_count = len(self._loss_names)
        not_finite = (~values[:, :loss_count].isfinite()).nonzero().tolist()
        if not_finite:
            row, column = not_finite[0]
            raise VdaError(
                f"The loss '{self._loss_names[column]}' is {values[row, column].item()} at step {steps[row]} "
                f"of the stage '{stage}'. Lower train.lr or the loss's weight."
            )
        means = values.mean(0).tolist()
        losses = dict(zip(self._loss_names, means[:loss_count], strict=True))
        measures = dict(zip(self._measure_names, means[loss_count:], strict=True))
        report = self._send(stage, steps[-1], losses, measures, self._work)
        self.log(
            steps[-1],
            stage,
            {"lr": rate, "loss": sum(losses.values())}
            | {f"{LOSS}{name}": value for name, value in losses.items()}
            | measures
            | {"videos": sum(rank.videos for rank in report.work)}
            | {"videos_per_second": report.videos_per_second, "data_wait": report.data_wait},
        )
        self._values = {}
        self._work = _NO_WORK
        self.start_clock()

    def report_solved(self, step: int, stage: str, splits: Sequence[Split]) -> None:
        """Log the speed of a stage that has no losses and has made one pass over `splits`. Every rank calls this."""
        context = self._context
        videos = [int(share_of(len(split.rows), context.rank, context.world_size)[1].sum()) for split in splits]
        frames = sum(count * split.frames_a_video for count, split in zip(videos, splits, strict=True))
        report = self._send(stage, step, {}, {}, Work(sum(videos), frames, 0, 0.0, 0.0, 0.0))
        self.log(
            step,
            stage,
            {"videos": sum(rank.videos for rank in report.work), "videos_per_second": report.videos_per_second},
        )

    def log(self, step: int, stage: str, values: dict[str, float]) -> None:
        """Add a line to `metrics.jsonl`, and write the file if that is due."""
        if self._context.is_main:
            self.lines.append(MetricsLine(step, stage, round(time.time(), 3), values))
        if time.perf_counter() > self._write_after:
            self.write()

    def write(self) -> None:
        """Replace `metrics.jsonl`, as object stores cannot append. A long file is written less often."""
        began = time.perf_counter()
        if self._context.is_main:
            write_metrics(self._run.metrics_file, self.lines)
        self._write_after = began + max(_SECONDS_BETWEEN_WRITES, 200 * (time.perf_counter() - began))

    def write_curves(self) -> None:
        """Extend TensorBoard's curves. Call it after a checkpoint, so that none shows steps that a restart repeats."""
        new_lines = self.lines[self._lines_in_tensorboard :]
        if new_lines:
            write_curves(self._run.curves, new_lines)
        self._lines_in_tensorboard = len(self.lines)

    def _send(
        self, stage: str, step: int, losses: dict[str, float], measures: dict[str, float], rank_work: Work
    ) -> StepReport:
        """Gather every rank's work and GPU memory into a report, send it to the listener, and return it."""
        timed = replace(rank_work, seconds=time.perf_counter() - self._began)
        by_rank = self._context.gather((timed, self._context.peak_gpu_bytes()))
        work = [work for work, _ in by_rank]
        gpu_bytes = [peak for _, peak in by_rank]
        report = StepReport(stage, step, self._total_steps, losses, measures, work, gpu_bytes)
        self._listen(report)
        return report
