"""Running each check in a process of its own.

After some CUDA errors every later call of the process fails, and DeepSpeed keeps to one kind of device in a process.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
NOT_CHOSEN = "--only leaves it out."
_PROCESSES = multiprocessing.get_context("forkserver")
# These take ten seconds to import, and none of them starts CUDA.
_PRELOADED = ["torch", "torch._dynamo", "timm", "peft", "sklearn.cluster", "vda_dist.jobs.train"]


@dataclass(frozen=True)
class Check:
    """`work` returns the check's figures, and under "passed" whether they are good. It is sent to another process."""

    name: str
    work: Callable[[], dict]
    after: str | None = None  # The name of an earlier check whose files it reads
    is_timed: bool = False  # Such a check runs while no other does.
    skipped_because: str | None = None


def only(checks, texts):
    """Mark as skipped every check whose name holds none of the `texts`, unless a chosen one needs it."""
    chosen = {check.name for check in checks if any(text in check.name for text in texts)}
    for check in reversed(checks):
        if check.name in chosen:
            chosen.add(check.after)
    return [check if check.name in chosen else replace(check, skipped_because=NOT_CHOSEN) for check in checks]


def run_checks(checks, parallel, seconds):
    """Yield each check's result as it ends. A check fails if it raises, crashes or takes longer than `seconds`."""
    _PROCESSES.set_forkserver_preload(_PRELOADED)
    started = {}
    with ThreadPoolExecutor(parallel) as pool:
        for check in (check for check in checks if not check.is_timed):
            started[check.name] = pool.submit(_result_of, check, started.get(check.after), seconds)
        try:
            yield from (future.result() for future in as_completed(started.values()))
        finally:
            pool.shutdown(cancel_futures=True)
    yield from (_result_of(check, started.get(check.after), seconds) for check in checks if check.is_timed)


def _result_of(check, earlier, seconds):
    if check.skipped_because:
        return {"name": check.name, "status": SKIPPED, "reason": check.skipped_because}
    if earlier and earlier.result()["status"] != PASSED:
        return {"name": check.name, "status": SKIPPED, "reason": f"It needs '{check.after}', which did not pass."}
    began = time.perf_counter()
    figures = _in_a_new_process(check.work, seconds)
    status = PASSED if figures.pop("passed") else FAILED
    return {"name": check.name, "status": status, **figures, "seconds": round(time.perf_counter() - began, 1)}


def _in_a_new_process(work, seconds):
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_send_figures, args=(work, sender, seconds))
    process.start()
    sender.close()
    try:
        if not receiver.poll(seconds):
            return {"passed": False, "error": f"It did not end within {seconds:g} seconds."}
        return receiver.recv()
    except EOFError:
        process.join()
        return {"passed": False, "error": f"Its process ended with the exit code {process.exitcode}."}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def _send_figures(work, sender, seconds):
    faulthandler.dump_traceback_later(0.98 * seconds, file=sys.__stderr__)  # This shows where a check hangs.
    os.setpgid(0, 0)  # So that the processes that it starts end with it
    multiprocessing.set_start_method(None, force=True)  # A DataLoader then starts its workers as in any program.
    try:
        figures = work()
    except Exception:
        figures = {"passed": False, "error": traceback.format_exc()}
    sender.send(figures)
