"""Reading an original: a video file or a segment of one, a member of a shard, a folder of frames, or joined files."""

import errno
import hashlib
import io
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial

from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.packed.copying import copy_packets
from vda_dist.video.packed.encoding import PackedVideo, encode
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.reading import timeline
from vda_dist.video.reading.container import Tick, VideoFile
from vda_dist.video.reading.frame_folders import FrameFolder
from vda_dist.video.reading.frame_order import frames_of
from vda_dist.video.reading.joined_files import JoinedEntry, JoinedFiles
from vda_dist.video.reading.timeline import Onward, Timeline
from vda_dist.video.reading.video_reader import VideoReader, reading

_READ_AT_ONCE = 1 << 25  # Bytes. Of a larger member of a shard, a task may need only a stretch.
_Source = VideoFile | FrameFolder | JoinedFiles


@dataclass(frozen=True)
class Packed:
    """A packed video. `content_id` begins the original's hash, or the packed video's if it is not of a whole file."""

    video: PackedVideo
    content_id: str


@dataclass(frozen=True)
class Original:
    """A video that is not packed. `source` is the folder that its entry's path starts from, or its file's content."""

    source: Location | bytes
    entry: Entry


def pack_original(root: Location, entry: Entry, packing: Packing, tick: Tick) -> Packed:
    """Encode a video."""
    original = Original(root, entry)
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            pictures = source.timeline(entry.span, tick, timeline.MAX_SECONDS)
            video = encode(pictures.frames, pictures.rate, None, packing, tick, entry.box)
        else:
            video = transcode(source, packing, entry.span, tick, _identity(original), entry.box)
        return _with_content_id(video, source, entry, tick)


def copy_original(root: Location, entry: Entry, packing: Packing, tick: Tick) -> Packed | None:
    """Copy a video's packets, or return None if it has to be encoded."""
    with _opened(Original(root, entry), packing) as source:
        video = copy_packets(source, packing, entry.span, tick) if isinstance(source, VideoFile) else None
        return _with_content_id(video, source, entry, tick) if video else None


def _with_content_id(video: PackedVideo, source: _Source, entry: Entry, tick: Tick) -> Packed:
    hashed = hashlib.sha256()
    if not isinstance(source, VideoFile) or entry.span:
        hashed.update(video.content)
    else:
        source.seek(0)
        while block := source.read(1 << 22):
            hashed.update(block)
            tick()
    if isinstance(source, VideoFile):
        source.check()
    return Packed(video, hashed.hexdigest()[:16])


@contextmanager
def timeline_of(
    original: Original, packing: Packing, tick: Tick, limit: float, onward: Onward | None = None
) -> Iterator[Timeline]:
    """Open the frames that packing would store, or those `onward`. More than `limit` seconds are refused."""
    part = onward or original.entry.span
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            yield source.timeline(part, tick, limit)
        else:
            with timeline.open_timeline(source, part, tick, limit, _identity(original)) as opened:
                yield opened


@contextmanager
def reader_of(original: Original, packing: Packing, tick: Tick) -> Iterator[VideoReader]:
    """Lend a reader of a video that is one file. It knows what earlier reads have found out about that file."""
    with _opened(original, packing) as source:
        assert isinstance(source, VideoFile)
        with reading(source, tick, _identity(original)) as reader:
            yield reader


def seconds_of(original: Original, packing: Packing, tick: Tick) -> float:
    """Return how long a video's pictures last. Nothing is decoded."""
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            return source.seconds
        return timeline.seconds_of(source, tick, _identity(original))


def picture_span(original: Original, packing: Packing, tick: Tick) -> Span:
    """Return the span from a video's first picture to its end."""
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            return Span(0.0, source.seconds)
        return timeline.picture_span(source, tick, _identity(original))


def stored_end(original: Original, packing: Packing, tick: Tick) -> float:
    """Return the time that a file's packets reach, whatever its header says."""
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            return source.seconds
        return timeline.stored_end(source, tick, _identity(original))


def seek_landings(original: Original, packing: Packing, times: list[float], tick: Tick) -> list[float]:
    """Return where decoding must begin to reach each of the `times`, which is usually the key frame before it."""
    with _opened(original, packing) as source:
        if not isinstance(source, VideoFile):
            return times
        return timeline.seek_landings(source, times, tick, _identity(original))


def _identity(original: Original) -> str:
    """Return a text that tells this file from others, and changes when the file does."""
    source = original.source
    entry = original.entry
    return f"{source / entry.path} {entry.stamp}" if isinstance(source, Location) else str(zlib.crc32(source))


@contextmanager
def _opened(original: Original, packing: Packing) -> Iterator[_Source]:
    """Open an original. A read error, which may be transient, leaves the block as an `OSError` that names the video."""
    root = original.source
    entry = original.entry
    member = original.entry.member
    if isinstance(entry, JoinedEntry):
        yield JoinedFiles(entry, partial(_open_part, root, packing))
        return
    try:
        if isinstance(root, bytes):
            yield _not_empty(VideoFile(io.BytesIO(root), entry.path))
        elif entry.is_frames:
            yield _frame_folder(root / entry.path, entry.stamp or object(), packing.frame_rate)
        else:
            with (root / (member.archive if member else entry.path)).open() as file:
                if member and not entry.span and member.size <= _READ_AT_ONCE:  # In a bucket, that is one request.
                    yield _not_empty(VideoFile(io.BytesIO(file.read_at(member.size, member.offset)), size=member.size))
                else:
                    offset, size = (member.offset, member.size) if member else (0, file.size())
                    yield _not_empty(VideoFile(file, entry.path, offset, size))
    except (OSError, MemoryError) as error:
        code = (error.errno or errno.EIO) if isinstance(error, OSError) else errno.ENOMEM
        reason = getattr(error, "strerror", None) or str(error) or os.strerror(code)
        raise OSError(code, reason, entry.path if isinstance(root, bytes) else str(root / entry.path)) from error


def _open_part(
    root: Location | bytes, packing: Packing, entry: Entry, onward: Onward, tick: Tick
) -> AbstractContextManager[Timeline]:
    return timeline_of(Original(root, entry), packing, tick, math.inf, onward)


def _not_empty(file: VideoFile) -> VideoFile:
    if not file.size:
        raise UnreadableVideo("the file is empty")
    return file


@lru_cache(maxsize=2)
def _frame_folder(folder: Location, stamp: object, rate: float) -> FrameFolder:
    """List a folder of frames. Its segments share the listing for as long as its `stamp` stays the same."""
    return FrameFolder(folder, frames_of(folder), rate)
