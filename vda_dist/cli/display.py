"""Showing a job's events on standard error: bars in a terminal, occasional lines in a log."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Column

from vda_dist.core.events import Ended, Event, Listener, Note, Progress, StepReport, TrialEvent

_SECONDS_BETWEEN_LINES = 10


def printable(text: object) -> str:
    """Replace control characters, so that a file or class name cannot reach the terminal as a control sequence."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(text))


def console(stderr: bool = False) -> Console:
    """Return a console that prints text as it is, with no markup, highlighting or wrapping."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def write_csv(text: str) -> None:
    """Write CSV to standard output at once: as it is to a file or a pipe, and made printable for a terminal."""
    sys.stdout.write(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)
    sys.stdout.flush()


class _Display:
    """A listener that prints notes, and keeps one progress bar for each task."""

    def __init__(self, bars: progress.Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, progress.TaskID] = {}
        self._last_line = 0.0

    def __call__(self, event: Event) -> None:
        match event:
            case Note(text):
                self._bars.console.print(printable(text))
            case TrialEvent(number, Ended(text)):
                self._bars.console.print(printable(f"Trial {number}: {text}"))
            case Progress(task, done, total):
                self._advance(printable(task), done, total, "")
            case StepReport():
                losses = "  ".join(f"{name} {value:.3f}" for name, value in event.losses.items())
                speed = f"{event.videos_per_second:.0f} videos/s  data wait {event.data_wait:.0%}"
                self._advance("Training", event.step, event.total_steps, f"[{event.stage}] {losses}  {speed}")

    def _advance(self, task: str, done: int, total: int, detail: str) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, detail=detail)
        self._bars.update(self._tasks[task], completed=done, total=total, detail=detail)
        line_is_due = self._bars.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if line_is_due or done == total:
            self._bars.console.print(f"{task} {done}/{total} {detail}".rstrip())
            self._last_line = time.monotonic()
        if done == total:
            self._bars.remove_task(self._tasks.pop(task))


@contextmanager
def display() -> Iterator[Listener]:
    """Yield a listener that shows a job's events on standard error until the block ends."""
    errors = console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=12),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("{task.fields[detail]}", markup=False, table_column=Column(overflow="fold")),
        console=errors,
        disable=not errors.is_terminal,
        redirect_stdout=False,
        transient=True,
    ) as bars:
        yield _Display(bars)
