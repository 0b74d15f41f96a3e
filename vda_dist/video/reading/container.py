"""Opening a video file with FFmpeg, which may read that file and nothing else, and choosing its video track."""

import errno
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from vda_dist.video.entries import UnreadableVideo, suffix
from vda_dist.video.probing import CONTAINERS

Tick = Callable[[], object]  # A heartbeat: it is called at any progress, so that a hang can be detected.

MAX_SIDE = 8192
_PICTURE_CODECS = ("mjpeg", "png", "bmp", "gif", "tiff", "webp")
_RAW_SUFFIXES = (".264", ".h264", ".265", ".h265", ".hevc")


class VideoFile:
    """A file, or `size` bytes of it from `offset`, as FFmpeg reads it.

    FFmpeg takes a failed read for the end of the file or for damage. So the error is kept here, and `check` raises it.
    """

    def __init__(self, file: BinaryIO, path: str = "", offset: int = 0, size: int | None = None) -> None:
        self.file = file
        self.offset = offset
        self.size = file.seek(0, io.SEEK_END) if size is None else size
        # A raw stream that begins between key frames has nothing but its suffix to be known by.
        self.name = "video" + suffix(path) if suffix(path) in _RAW_SUFFIXES else "video"
        self._position = 0
        self._error: Exception | None = None

    def read(self, count: int) -> bytes:
        count = min(count, self.size - self._position)
        if self._error or count <= 0:
            return b""
        try:
            self.file.seek(self.offset + self._position)
            content = self.file.read(count)
            if not content:
                raise OSError(errno.EIO, f"It ended after {self._position} of its {self.size} bytes")
        except (OSError, MemoryError) as error:
            self._error = error
            return b""
        self._position += len(content)
        return content

    def peek(self, position: int, count: int) -> bytes:
        """Return `count` bytes from `position`, without affecting the next `read`."""
        previous_position = self._position
        self._position = position
        content = self.read(count)
        self._position = previous_position
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -errno.EINVAL
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def another(self) -> "VideoFile":
        """Return a second view of the same bytes, with an independent position."""
        return VideoFile(self.file, self.name, self.offset, self.size)

    def check(self) -> None:
        """Raise the error of a failed read, if there was one."""
        if self._error:
            raise self._error


@contextmanager
def faults_of(file: VideoFile) -> Iterator[None]:
    """Raise `UnreadableVideo` for errors in the file's content, and `OSError` for those that may be transient."""
    try:
        yield
    except MemoryError as error:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)) from error
    except av.FFmpegError as error:
        file.check()
        raise UnreadableVideo(f"it is damaged or not a video ({error.strerror})") from error
    except UnreadableVideo:
        file.check()
        raise
    file.check()


def open_container(file: VideoFile) -> InputContainer:
    """Open a file from its start. FFmpeg may not follow it to other files or hosts."""
    file.seek(0)
    # `merge_pmt_versions` keeps a track the same where joined transport streams number it differently.
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none", "merge_pmt_versions": "1"}
    container = av.open(file, "r", container_options=options, metadata_errors="ignore")
    assert isinstance(container, InputContainer)
    return container


def picture_stream(container: InputContainer) -> VideoStream:
    """Return the track that a player shows: the default one, or else the largest, but no cover or short preview."""
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if not streams:
        raise UnreadableVideo("it has no picture")
    streams = [stream for stream in streams if stream.codec_context is not None]
    if not streams:
        raise UnreadableVideo("there is no decoder for its codec")
    longest = max(stated_end(container, stream) - start_of(stream) for stream in streams)

    def preference(stream: VideoStream) -> tuple[int, ...]:
        is_moving = stream.frames > 1 if stream.frames else stream.codec_context.name not in _PICTURE_CODECS
        end = stated_end(container, stream)
        is_full_length = not end or 2 * (end - start_of(stream)) >= longest
        is_default = Disposition.default in stream.disposition
        return stream.frames != 1, is_full_length, is_moving, is_default, stream.width * stream.height

    stream = max(streams, key=preference)
    check_sides(stream.width, stream.height)
    stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}  # Later pictures may be larger than the first.
    stream.thread_count = 1  # Videos are packed side by side.
    return stream


def check_sides(width: int, height: int) -> None:
    """Raise `UnreadableVideo` if a frame of this size is too large to decode."""
    if max(width, height) > MAX_SIDE:
        raise UnreadableVideo(f"its frames are larger than the limit of {MAX_SIDE} pixels a side")


def start_of(stream: av.stream.Stream) -> float:
    """Return the seconds on the file's clock at which a track begins."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def stated_end(container: InputContainer, stream: VideoStream) -> float:
    """Return the seconds on the file's clock at which the header says that a track ends, or 0 if it does not say."""
    if container.format.name == "avi" and stream.average_rate:
        is_known = stream.frames < 1 << 30  # A writer that cannot seek back leaves a huge count in the header.
        return float(stream.frames / stream.average_rate) if is_known else 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base) + (0 if container.format.name == "asf" else start_of(stream))
    duration_tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))  # Matroska and WebM
    if duration_tag:
        hours, minutes, seconds = duration_tag.groups()
        return 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    if len(container.streams) == 1 and container.duration:
        return container.duration / av.time_base
    return 0.0
