"""Opening a video file with FFmpeg, which may read that file and nothing else, and choosing its picture."""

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

Tick = Callable[[], object]  # Called whenever there is progress.

MAX_SIDE = 8192
_PICTURE_CODECS = ("mjpeg", "png", "bmp", "gif", "tiff", "webp")
_RAW_SUFFIXES = (".264", ".h264", ".265", ".h265", ".hevc")


class VideoFile:
    """A file, or `size` bytes of it from `offset`, as FFmpeg reads it.

    FFmpeg takes a failed read for the end of the file or for damage. So the error is kept here, and `check` raises it.
    """

    def __init__(self, file: BinaryIO, path: str = "", offset: int = 0, size: int | None = None) -> None:
        self.file, self.offset, ending = file, offset, suffix(path)
        self.size = file.seek(0, io.SEEK_END) if size is None else size
        # A raw stream that begins between key frames has nothing but its suffix to be known by.
        self.name = "video" + ending * (ending in _RAW_SUFFIXES)
        self._place = 0
        self._fault: Exception | None = None

    def read(self, count: int) -> bytes:
        if self._fault or (count := min(count, self.size - self._place)) <= 0:
            return b""
        try:
            self.file.seek(self.offset + self._place)
            if not (content := self.file.read(count)):
                raise OSError(errno.EIO, f"It ended after {self._place} of its {self.size} bytes")
        except (OSError, MemoryError) as error:
            self._fault = error
            return b""
        self._place += len(content)
        return content

    def peek(self, place: int, count: int) -> bytes:
        """The bytes at `place`. The next `read` is not affected."""
        self._place, before = place, self._place
        content, self._place = self.read(count), before
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        place = offset + (0, self._place, self.size)[whence]
        if place < 0:
            return -errno.EINVAL
        self._place = place
        return place

    def tell(self) -> int:
        return self._place

    def another(self) -> "VideoFile":
        """The same bytes, for a reader with a place of its own."""
        return VideoFile(self.file, self.name, self.offset, self.size)

    def check(self) -> None:
        if self._fault:
            raise self._fault


@contextmanager
def faults_of(file: VideoFile) -> Iterator[None]:
    """Tells what is wrong with a file's content, which is `UnreadableVideo`, from what may pass, which is `OSError`."""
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
    file.seek(0)
    # The last keeps a track the same where joined transport streams number it differently.
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none", "merge_pmt_versions": "1"}
    container = av.open(file, "r", container_options=options, metadata_errors="ignore")
    assert isinstance(container, InputContainer)
    return container


def picture_stream(container: InputContainer) -> VideoStream:
    """The track that a player shows: no cover or short preview, and then the default one, or else the largest."""
    streams = [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]
    if not streams:
        raise UnreadableVideo("it has no picture")
    if not (streams := [stream for stream in streams if stream.codec_context is not None]):
        raise UnreadableVideo("there is no decoder for its codec")
    longest = max(stated_end(container, stream) - start_of(stream) for stream in streams)

    def merit(stream: VideoStream) -> tuple[int, ...]:
        moves = stream.frames > 1 if stream.frames else stream.codec_context.name not in _PICTURE_CODECS
        end = stated_end(container, stream)
        lasts = not end or 2 * (end - start_of(stream)) >= longest
        return stream.frames != 1, lasts, moves, Disposition.default in stream.disposition, stream.width * stream.height

    stream = max(streams, key=merit)
    check_sides(stream.width, stream.height)
    stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}  # Later pictures may be larger than the first.
    stream.thread_count = 1  # Videos are packed side by side.
    return stream


def check_sides(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise UnreadableVideo(f"its frames are larger than the limit of {MAX_SIDE} pixels a side")


def start_of(stream: av.stream.Stream) -> float:
    """The seconds on the file's clock at which a track begins."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def stated_end(container: InputContainer, stream: VideoStream) -> float:
    """The seconds on the file's clock at which the header says that a track ends, or 0 if it does not say."""
    if container.format.name == "avi" and stream.average_rate:
        return float(stream.frames / stream.average_rate) if stream.frames < 1 << 30 else 0.0  # That means "unknown".
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base) + (0 if container.format.name == "asf" else start_of(stream))
    if ends := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska and WebM
        return 3600 * int(ends[1]) + 60 * int(ends[2]) + float(ends[3])
    if len(container.streams) == 1 and container.duration:
        return container.duration / av.time_base
    return 0.0
