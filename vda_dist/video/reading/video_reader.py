"""Decoding a file's timed pictures from any moment on. What is learnt of a file is reused for its next segment."""

import hashlib
import io
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, dropwhile
from typing import Any, NamedTuple

import av
from av.video.frame import PictureType

from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.reading import survey
from vda_dist.video.reading.clock import RESETTABLE, PictureDecoder, next_picture_time
from vda_dist.video.reading.container import Tick, VideoFile, faults_of, open_container, picture_stream
from vda_dist.video.reading.deep_grey import Levels
from vda_dist.video.reading.packets import Demuxed, demuxed
from vda_dist.video.reading.survey import Survey

_NO_TIMESTAMPS = 0x80  # FFmpeg's flag for a raw format
_SAMPLE_BYTES = 1 << 15
_REMEMBERED_FILES = 4
_LONG_PREROLL = 10.0  # Seconds from a key frame, beyond which decoded pictures are kept for a segment that overlaps
_MAX_RECENT_BYTES = 128 << 20
_MAX_REORDER = 17  # Pictures that a decoder may hold back


class Picture(NamedTuple):
    time: float  # Seconds on the file's clock, after its jumps and resets have been removed
    frame: av.VideoFrame
    follows_damage: bool  # Whether pictures shortly before it could not be read


@dataclass
class FileFacts:
    """What has been found out about a file so far."""

    survey: Survey | None = None
    scanned: Survey | None = None
    first: float | None = None  # The time of the first picture that decodes
    levels: Levels | None = None


class VideoReader:
    """Reads one file. It seeks where it can, and otherwise decodes on, so that rising times cost one pass."""

    def __init__(self, file: VideoFile, known: FileFacts, tick: Tick) -> None:
        self.file = file
        self.known = known
        self.tick = tick
        self._container = open_container(file)
        self.stream = picture_stream(self._container)
        self._is_at_start = True
        self._upcoming: Iterator[Picture] = iter(())
        self._recent: deque[Picture] = deque()  # The latest that were taken from `_upcoming`
        self._preroll = 0.0  # The seconds that had to be decoded to reach the latest moment that was sought
        known.survey = known.survey or self._surveyed()
        self.survey = known.survey

    def close(self) -> None:
        self._upcoming = iter(())
        self._recent.clear()
        self._container.close()

    def scanned(self) -> Survey:
        """Return the survey that all the packets give, whatever the header says."""
        if not self.known.scanned:
            self._rewind()
            found = survey.from_scan(self._container, self.stream, self._demuxed())
            self.file.check()
            self.known.scanned = found
        return self.known.scanned

    def timed_packets(self) -> list["av.Packet[Any]"] | None:
        """Return all packets, or None if any is lost, is not shown, or lacks a time that can be used as it is."""
        self._rewind()
        packets = []
        for packet, _, lost in self._demuxed():
            is_intact = not (lost or packet.is_corrupt or packet.is_discard or packet.has_sidedata("new_extradata"))
            if not is_intact or packet.pts is None:
                return None
            packets.append(packet)
        self.file.check()
        scan = self.survey.scan
        if scan and scan.times.tolist() != [packet.pts for packet in packets]:
            return None  # The file's timestamps had to be corrected.
        return packets

    def first_time(self) -> float:
        """Return the time of the first picture that decodes."""
        if self.known.first is None:
            first = next(self.pictures(-math.inf), None)
            if first is None:
                raise UnreadableVideo("no frame of it decodes")
            self.file.check()
            self.known.first = first.time
        return self.known.first

    def pictures(self, time: float) -> Iterator[Picture]:
        """Yield the pictures from the one shown at `time`, or from an earlier one.

        Only the latest such iterator works.
        """
        if not self._is_near(time):
            self._recent.clear()
            self._upcoming = self._seek(time)
        yield from list(self._recent)
        while picture := next(self._upcoming, None):
            self._recent.append(picture)
            frame_bytes = 4 * picture.frame.width * picture.frame.height + (1 << 14)
            capacity = _MAX_RECENT_BYTES // frame_bytes if self._preroll > _LONG_PREROLL else 0
            while len(self._recent) > max(capacity, 2):
                self._recent.popleft()
            yield picture

    def packets(self, time: float) -> Iterator["av.Packet[Any]"]:
        """Return the packets from about the last key frame before `time`. They are timed as `pictures` are."""
        self._recent.clear()
        near = self._packets_near(time) if time > self.survey.start else None
        return (self._with_time(item.packet) for item in near or self._packets_from_start())

    def _is_near(self, time: float) -> bool:
        """Return whether decoding on reaches `time` at no more than about the cost of seeking."""
        if not self._recent or (self._recent[0].time > time and self._recent[0].time != self.known.first):
            return False
        reached = self._recent[-1].time
        unit = self.stream.time_base or 1
        if time <= reached + max(self._preroll, float(1 / self.survey.rate)):
            return True
        if scan := self.survey.scan:
            return bool(scan.times[scan.key_before(time / unit)] * unit <= reached)
        if self._container.format.name in survey.INDEXED:
            entries = self.stream.index_entries
            key = max(entries.search_timestamp(round(time / unit)), 0)
            return entries[key].timestamp * unit <= reached
        return False

    def _demuxed(self) -> Iterator[Demuxed]:
        for item in demuxed(self._container, self.stream, self.file):
            self.tick()
            yield item

    def _surveyed(self) -> Survey:
        found = survey.from_index(self._container, self.stream)
        if not found and survey.may_trust_header(self._container, self.stream):
            self._rewind()
            found = survey.from_header(self._container, self.stream, self._demuxed())
        self.file.check()
        return found or self.scanned()

    def _rewind(self) -> None:
        """Go to the start of the file by opening it again, because some formats cannot seek there."""
        if not self._is_at_start:
            self.close()
            self._container = open_container(self.file)
            self.stream = picture_stream(self._container)
        self._is_at_start = False

    def _seek(self, time: float) -> Iterator[Picture]:
        """Return the pictures from `time` or earlier.

        A seek can land late, or at a key frame after which pictures take a while to come. It is then repeated further
        back.
        """
        margin = 0.0
        while time - margin > self.survey.start:
            packets = self._packets_near(time - margin)
            if packets is None:
                break
            # The B-frames that are shown before a key frame may need the pictures before it.
            pictures = dropwhile(lambda item: item.frame.pict_type == PictureType.B, self._decoded(packets))
            head = next(pictures, None)
            if head and head.time <= time:
                self._preroll = time - head.time
                return chain([head], pictures)
            margin = max(4 * margin, 0.25)
        self._preroll = max(time - self.survey.start, 0.0)
        return self._decoded(self._packets_from_start())

    def _packets_from_start(self) -> Iterator[Demuxed]:
        self._rewind()
        packets = self._demuxed()
        scan = self.survey.scan
        return scan.from_key(packets, scan.keys[0], is_at_start=True) if scan else packets

    def _packets_near(self, time: float) -> Iterator[Demuxed] | None:
        """Seek the last key frame before `time` and return the packets from there, or None if that cannot be done."""
        scan = self.survey.scan
        stamp = round(time / (self.stream.time_base or 1))
        key = scan.key_before(stamp) if scan else 0
        if scan and key == scan.keys[0]:
            return None
        self._is_at_start = False
        has_seeked = False
        with suppress(av.FFmpegError):  # Some formats cannot seek.
            if scan and (self._container.format.name in RESETTABLE or self._has_no_stamps(scan.stamps[key])):
                self._container.seek(scan.place_before(key), unsupported_byte_offset=True)
            else:
                self._container.seek(int(scan.stamps[key]) if scan else stamp, stream=self.stream)
            has_seeked = True
        if not has_seeked:
            return None
        packets = self._demuxed()
        if scan:
            return scan.from_key(packets, key, is_at_start=False)
        return dropwhile(lambda item: not item.packet.is_keyframe, packets)

    def _has_no_stamps(self, stamp: float) -> bool:
        return math.isnan(stamp) or bool(self._container.format.flags & _NO_TIMESTAMPS)

    def _with_time(self, packet: "av.Packet[Any]") -> "av.Packet[Any]":
        """Return the packet. AVI stores no display times, so there its `pts` is set to its decoding time."""
        if not self.survey.scan and self._container.format.name == "avi":
            packet.pts = packet.dts
        return packet

    def _decoded(self, packets: Iterator[Demuxed]) -> Iterator[Picture]:
        """Yield the pictures of the `packets`. After a packet that fails, decoding continues at the next key frame."""
        decoder = PictureDecoder(self.stream)
        interval = float(1 / self.survey.rate)
        time = -math.inf
        suspect_pictures = 0
        is_broken = False
        for packet, _, lost in chain(packets, [(None, 0.0, 0)]):
            suspect_pictures = _MAX_REORDER if lost else suspect_pictures
            if packet is not None and is_broken and not packet.is_keyframe:
                continue
            try:
                decoded = decoder.decode(None if packet is None else self._with_time(packet))
                is_broken = False
            except MemoryError:
                raise
            except av.FFmpegError:  # It is reported where it leaves a gap between pictures, or cuts the video short.
                decoded = []
                suspect_pictures = _MAX_REORDER
                is_broken = True
            for frame_time, frame in decoded:
                is_untimed_first = frame_time is None and time == -math.inf
                time = next_picture_time(time, self.survey.start if is_untimed_first else frame_time, interval)
                yield Picture(time, frame, suspect_pictures > 0)
                suspect_pictures -= 1
        self.file.check()


_known: dict[bytes, FileFacts] = {}
_idle_readers: dict[bytes, VideoReader] = {}  # The latest reader, which waits for another segment of its file


@contextmanager
def reading(file: VideoFile, tick: Tick, stamp: str | None) -> Iterator[VideoReader]:
    """Lend a reader of the `file`. With a `stamp`, the reader and what it has learnt are kept for the next call.

    A file is recognised by its stamp, its size, and samples of its two ends and its middle.
    """
    key = b""
    reader = None
    with faults_of(file):
        if stamp is not None:
            key = _key(file, stamp)
            reader = _idle_readers.pop(key, None)
        if reader:
            reader.file.file = file.file
            reader.tick = tick
    if key and key not in _known and len(_known) >= _REMEMBERED_FILES:
        _known.clear()
    file = reader.file if reader else file.another()
    with faults_of(file):
        if not reader:
            facts = _known.setdefault(key, FileFacts()) if key else FileFacts()
            reader = VideoReader(file, facts, tick)
        is_reusable = False
        try:
            yield reader
            is_reusable = True
        except UnreadableVideo:  # A damaged stretch does not harm the reader.
            is_reusable = True
            raise
        finally:
            file.file = io.BytesIO()  # The caller's file is closed next, or holds a whole video in memory.
            if key and is_reusable:
                file.check()
                _keep_idle(key, reader)
            else:
                reader.close()


def _keep_idle(key: bytes, reader: VideoReader) -> None:
    """Keep this reader for its file's next segment, and close any other."""
    for other in list(_idle_readers):
        if replaced := _idle_readers.pop(other, None):
            replaced.close()
    _idle_readers[key] = reader


def _key(file: VideoFile, stamp: str) -> bytes:
    """Return the hash by which a file is recognised."""
    hashed = hashlib.sha256(repr((stamp, file.offset, file.size)).encode())
    for place in (0, file.size // 2, max(file.size - _SAMPLE_BYTES, 0)):
        hashed.update(file.peek(place, _SAMPLE_BYTES))
    return hashed.digest()
