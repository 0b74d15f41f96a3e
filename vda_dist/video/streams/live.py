"""Reading a stream from one connection to the next, with times on one clock.

Time without a connection counts too. A lost connection is tried again after half a second, and the wait doubles after
each failure, up to 30 seconds. A file is known by a stated length, or by coming much faster than it plays.
"""

import math
import os
import select
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Listener, Note, warning
from vda_dist.video.decode_subprocess import isolated_iter
from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.streams.connection import Closed, Dropped, Opened, Silent, StreamRequest, read_connection
from vda_dist.video.streams.stream_source import STANDARD_INPUT
from vda_dist.video.windows.cutting import Window

_SECONDS_BETWEEN_WARNINGS = 60.0
_STEADY_SECONDS = 30.0  # A connection that lasts this long sets the wait before the next back to its least.


class ReconnectingReader:
    """Yields a stream's windows, and None wherever it was interrupted. Times count from its first picture."""

    def __init__(self, request: StreamRequest, listen: Listener) -> None:
        self._request = request
        self._listen = listen
        self._name = request.source.name
        self._first_picture_at: float | None = None  # When the first picture came
        self._reached = 0.0  # The end of the latest window
        self._opened: Opened | None = None
        self._dropped = Dropped()
        self._warned_at = -math.inf

    def __iter__(self) -> Iterator[Window | None]:
        try:
            yield from self._follow_address() if self._request.source.address else self._follow_pipe()
        finally:
            self._report_drops()

    def _follow_pipe(self) -> Iterator[Window | None]:
        pipe = os.dup(0) if self._name == STANDARD_INPUT else os.open(self._name, os.O_RDONLY)
        try:
            if os.isatty(pipe):
                raise UserError("Standard input is a terminal. Pipe a video in, or give a path or an address.")
            select.select([pipe], [], [])  # Its writer may take any time to begin.
            closed = yield from self._connect(pipe, None)
        finally:
            os.close(pipe)
        if closed.fault and not self._reached:
            raise UserError(
                f"The pipe {self._name} cannot be read: {closed.fault}. Send MPEG-TS or Matroska. Most MP4 files "
                "cannot be read from a pipe, so give their path."
            )
        if closed.fault:
            raise self._broken_off(closed)

    def _follow_address(self) -> Iterator[Window | None]:
        timeouts = self._request.timeouts
        file_checksum = None
        wait = timeouts.first_retry
        while True:
            began = time.monotonic()
            closed = yield from self._connect(None, file_checksum)
            opened = self._opened
            if closed.fault and not self._reached:
                uses_tls = self._name.startswith(("https", "rtsps"))
                trust = " Its certificate must be a trusted one." if uses_tls else ""
                raise UserError(f"{self._name} cannot be read: {closed.fault}. Check the address and password.{trust}")
            if opened and (opened.is_file or opened.checksum == file_checksum):
                if closed.fault:
                    raise self._broken_off(closed)
                return
            yield None
            # A file that is sent with no length shows itself by coming fast, and then beginning in the same way again.
            may_be_file = closed.came_fast and self._request.live is None
            file_checksum = opened.checksum if opened and may_be_file else None
            if opened and time.monotonic() - began > _STEADY_SECONDS:
                wait = timeouts.first_retry
            reason = closed.fault or "the sender ended it"
            self._listen(
                warning(f"{self._name} is cut at {self._reached:.1f} s: {reason}. Trying again in {wait:g} s.")
            )
            time.sleep(wait)
            wait = min(2 * wait, timeouts.longest_retry)

    def _connect(self, pipe: int | None, file_checksum: int | None) -> Generator[Window | None, None, Closed]:
        """Yield the windows of one connection, and return how it ended.

        If its first packet has the `file_checksum`, it is a file that was read already, and it is closed at once.
        """
        self._opened = None
        offset = 0.0
        messages = isolated_iter(read_connection, self._request, pipe, files=[] if pipe is None else [pipe])
        try:
            with closing(messages):
                while True:
                    message = next(messages)
                    if isinstance(message, Closed):
                        return message
                    if isinstance(message, Opened):
                        self._opened = message
                        if message.checksum == file_checksum:
                            self._listen(warning(f"{self._name} begins as before, so it is a file. It is read once."))
                            return Closed(None)
                        offset = self._connection_offset(message)
                    elif isinstance(message, Dropped):
                        self._count_drops(message)
                    elif isinstance(message, Silent):
                        self._listen(warning(f"The pipe {self._name} has stalled at {self._reached:.1f} s."))
                        yield None
                    else:
                        self._reached = message.end + offset
                        yield replace(message, start=message.start + offset, end=self._reached)
        except UnreadableVideo as error:
            return Closed(str(error))

    def _connection_offset(self, opened: Opened) -> float:
        """Return the time at which this connection begins, and tell the user. Time without a connection counts too."""
        if self._first_picture_at is None:
            self._first_picture_at = opened.at
            since = timedelta(seconds=time.monotonic() - opened.at)
            came = (datetime.now().astimezone() - since).isoformat(" ", "seconds")
            self._listen(Note(f"Times count from the stream's first picture, which came at {came}."))
            return 0.0
        offset = max(opened.at - self._first_picture_at, self._reached)
        self._listen(Note(f"{self._name} is back at {offset:.1f} s."))
        return offset

    def _broken_off(self, closed: Closed) -> VdaError:
        return VdaError(f"{self._name} broke off at {self._reached:.1f} s: {closed.fault}.")

    def _count_drops(self, more: Dropped) -> None:
        self._dropped = Dropped(self._dropped.windows + more.windows, self._dropped.seconds + more.seconds)
        if time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._report_drops()

    def _report_drops(self) -> None:
        if self._dropped != Dropped():
            lost = f"{self._dropped.windows} overlapping windows and {self._dropped.seconds:.1f} seconds of frames"
            self._listen(warning(f"To keep up with {self._name}, {lost} were dropped. A larger hop needs less time."))
            self._dropped = Dropped()
            self._warned_at = time.monotonic()
