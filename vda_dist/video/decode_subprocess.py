"""Decoding unknown files in helper processes, so that a decoder that crashes or hangs costs only that file."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.passing_faults import Hung, PassingFault

T = TypeVar("T")
PATIENCE_SECONDS = 90  # Without one new frame


class _IdleHelpers:
    """A thread gets the helper that it used last, if that is idle, as a helper remembers where it is in a file."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_users: dict[subprocess.Popen[bytes], int] = {}

    def put(self, helper: "subprocess.Popen[bytes]") -> None:
        with self._lock:
            self._last_users[helper] = threading.get_ident()

    def take(self) -> "subprocess.Popen[bytes] | None":
        with self._lock:
            used_here = [helper for helper, user in self._last_users.items() if user == threading.get_ident()]
            helper = used_here[-1] if used_here else next(iter(self._last_users), None)
            if helper:
                del self._last_users[helper]
            return helper


_idle = _IdleHelpers()


class Cancelled(Exception):
    """Another thread has called `Cancellation.cancel`."""


class Cancellation:
    """Lets another thread stop the decoding of the thread that has set `cancellation` to this, even within a frame."""

    def __init__(self) -> None:
        self._lock, self._cancelled = threading.Lock(), False
        self._helpers: set[subprocess.Popen[bytes]] = set()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            for helper in self._helpers:
                helper.kill()

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    @contextmanager
    def watching(self, helper: "subprocess.Popen[bytes]") -> Iterator[None]:
        """Raises after a cancellation, so that a killed helper is neither used again nor taken for a crash."""
        with self._lock:
            self._helpers.add(helper)
        try:
            self.check()
            yield
        except Exception:
            self.check()
            raise
        finally:
            with self._lock:
                self._helpers.remove(helper)
        self.check()


cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)
_faults: ContextVar[list[BaseException] | None] = ContextVar("faults", default=None)


@contextmanager
def noting_faults() -> Iterator[list[BaseException]]:
    """A list that gets each `PassingFault` of this thread's helpers, whether or not its caller then catches it."""
    faults: list[BaseException] = []
    token = _faults.set(faults)
    try:
        yield faults
    finally:
        _faults.reset(token)


def noted(error: BaseException) -> BaseException:
    """The same error, which the innermost `noting_faults` has then got if it is a passing one."""
    if isinstance(error, PassingFault) and (faults := _faults.get()) is not None:
        faults.append(error)
    return error


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments, tick)` in a helper, which must call `tick` whenever it gets anywhere."""
    results: list[T] = list(isolated_each(_alone, function, *arguments))
    return results[0]


def _alone(function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(*arguments)]


def isolated_each(
    function: Callable[..., Iterable[T]], *arguments: Any, files: Sequence[int] = ()
) -> Generator[T, None, None]:
    """Like `isolated`, for a generator. The helper waits for its items to be taken, and ends if this one is closed.

    A crash before the first item is tried again in a new helper, as the first may have died for reasons of its own.
    With `files`, a new helper is started, which inherits those descriptors.
    """
    for again in (False, True):
        helper, begun = _new_helper(files) if files or again else _helper(), False
        assert helper.stdin and helper.stdout
        try:
            with watcher.watching(helper) if (watcher := cancellation.get()) else nullcontext():
                pickle.dump((function, arguments, PATIENCE_SECONDS), helper.stdin)
                helper.stdin.flush()
                while isinstance(message := pickle.load(helper.stdout), tuple):  # Then comes an error, or None.
                    begun = True
                    yield message[0]
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            code = _end(helper)
        except BaseException:
            helper.kill()
            _end(helper)
            raise
        else:
            _idle.put(helper)
            try:
                if message is not None:
                    raise message
                return
            finally:
                del message  # Or a cycle through its traceback would keep `arguments`, which may hold a whole video.
        if code == -signal.SIGALRM:
            raise noted(Hung(f"its decoder hung for {PATIENCE_SECONDS} seconds"))
        if begun:
            break
    if code >= 0 or code == -signal.SIGTERM:
        raise OSError(f"The process that decodes videos ended with status {code}")
    # A bad file can make a decoder fault. Any other signal came from outside, as when memory runs out.
    is_the_files = -code in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
    raise noted((UnreadableVideo if is_the_files else PassingFault)(f"its decoder crashed ({signal.strsignal(-code)})"))


def _helper() -> "subprocess.Popen[bytes]":
    return _idle.take() or _new_helper()


def _new_helper(files: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that Ctrl-C does not look like a bad file. It ends with its input."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path or os.getcwd() for path in sys.path)}
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True, pass_fds=files)


def _end(helper: "subprocess.Popen[bytes]") -> int:
    with suppress(BrokenPipeError), helper:
        pass  # Leaving the block closes its pipes.
    return helper.wait()


def _serve() -> None:
    """SIGALRM's default action ends a process even while it is stuck in C."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A codec may print.

    def answer(message: object) -> None:
        signal.alarm(0)  # Waiting for the reader is no hang.
        pickle.dump(message, answers)
        answers.flush()

    with suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments, patience = pickle.load(sys.stdin.buffer)
            signal.alarm(patience)
            try:
                for item in function(*arguments, lambda seconds=patience: signal.alarm(seconds)):
                    answer((item,))
                    signal.alarm(patience)
            except Exception as error:
                answer(error)
            else:
                answer(None)
            del arguments  # They may hold a whole video.
    os._exit(0)


if __name__ == "__main__":
    _serve()
