"""The timed pictures of one video file, from any moment on. What was learnt of a file serves its next segment too."""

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
from vda_dist.video.reading.clock import RESETTABLE, PictureDecoder, after
from vda_dist.video.reading.container import Tick, VideoFile, faults_of, open_container, picture_stream
from vda_dist.video.reading.deep_grey import Levels
from vda_dist.video.reading.packets import Demuxed, demuxed
from vda_dist.video.reading.survey import Survey

_NO_TIMESTAMPS = 0x80  # FFmpeg's flag for a raw format
_SAMPLE_BYTES = 1 << 15
_REMEMBERED_FILES = 4
_FAR = 10.0  # Seconds from a key frame, beyond which decoded pictures are kept for a segment that overlaps
_KEPT_BYTES = 128 << 20
_MOST_REORDER = 17  # Pictures that a decoder may hold back


class Picture(NamedTuple):
    time: float  # Seconds on the file's clock, once that is mended
    frame: av.VideoFrame
    follows_damage: bool  # Whether pictures shortly before it could not be read


@dataclass
class Known:
    """What has been found out about a file so far."""

    survey: Survey | None = None
    scanned: Survey | None = None
    first: float | None = None  # The time of the first picture that decodes
    levels: Levels | None = None


class VideoReader:
    """It seeks where it can. Otherwise it decodes on from where it stopped, so that rising times cost one pass."""

    def __init__(self, file: VideoFile, known: Known, tick: Tick) -> None:
        self.file, self.known, self.tick = file, known, tick
        self._container = open_container(file)
        self.stream, self._is_at_start = picture_stream(self._container), True
        self._coming: Iterator[Picture] = iter(())
        self._kept: deque[Picture] = deque()  # The latest that were taken from `_coming`
        self._run_up = 0.0  # The seconds that had to be decoded to reach the latest moment that was sought
        self.survey = known.survey = known.survey or self._surveyed()

    def close(self) -> None:
        self._coming = iter(())
        self._kept.clear()
        self._container.close()

    def scanned(self) -> Survey:
        """The survey from all the packets, whatever the header says."""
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
            is_sound = not (lost or packet.is_corrupt or packet.is_discard or packet.has_sidedata("new_extradata"))
            if not is_sound or packet.pts is None:
                return None
            packets.append(packet)
        self.file.check()
        scan = self.survey.scan
        return None if scan and scan.times.tolist() != [packet.pts for packet in packets] else packets

    def first_time(self) -> float:
        if self.known.first is None:
            if (first := next(self.pictures(-math.inf), None)) is None:
                raise UnreadableVideo("no frame of it decodes")
            self.file.check()
            self.known.first = first.time
        return self.known.first

    def pictures(self, time: float) -> Iterator[Picture]:
        """In order, from the one that is on show at `time` or an earlier one. Only the latest such iterator works."""
        if not self._is_near(time):
            self._kept.clear()
            self._coming = self._sought(time)
        yield from list(self._kept)
        while picture := next(self._coming, None):
            self._kept.append(picture)
            frame_bytes = 4 * picture.frame.width * picture.frame.height + (1 << 14)
            while len(self._kept) > max(_KEPT_BYTES // frame_bytes if self._run_up > _FAR else 0, 2):
                self._kept.popleft()
            yield picture

    def _is_near(self, time: float) -> bool:
        """Whether decoding on reaches `time` at about the cost of seeking, or less."""
        if not self._kept or (self._kept[0].time > time and self._kept[0].time != self.known.first):
            return False
        reached, unit = self._kept[-1].time, self.stream.time_base or 1
        if time <= reached + max(self._run_up, float(1 / self.survey.rate)):
            return True
        if scan := self.survey.scan:
            return bool(scan.times[scan.key_before(time / unit)] * unit <= reached)
        if self._container.format.name in survey.INDEXED:
            entries = self.stream.index_entries
            return entries[max(entries.search_timestamp(round(time / unit)), 0)].timestamp * unit <= reached
        return False

    def _demuxed(self) -> Iterator[Demuxed]:
        for each in demuxed(self._container, self.stream, self.file):
            self.tick()
            yield each

    def _surveyed(self) -> Survey:
        found = survey.from_index(self._container, self.stream)
        if not found and survey.may_trust_header(self._container, self.stream):
            self._rewind()
            found = survey.from_header(self._container, self.stream, self._demuxed())
        self.file.check()
        return found or self.scanned()

    def _rewind(self) -> None:
        """Some formats cannot seek to their start, and a new container always stands there."""
        if not self._is_at_start:
            self.close()
            self._container = open_container(self.file)
            self.stream = picture_stream(self._container)
        self._is_at_start = False

    def _sought(self, time: float) -> Iterator[Picture]:
        """A seek can land late, or at a key frame from which the pictures need a while. It is then repeated."""
        margin = 0.0
        while time - margin > self.survey.start and (packets := self._packets_near(time - margin)) is not None:
            # The B-frames that are shown before a key frame may need the pictures before it.
            pictures = dropwhile(lambda each: each.frame.pict_type == PictureType.B, self._decoded(packets))
            if (head := next(pictures, None)) and head.time <= time:
                self._run_up = time - head.time
                return chain([head], pictures)
            margin = max(4 * margin, 0.25)
        self._rewind()
        self._run_up = max(time - self.survey.start, 0.0)
        packets, scan = self._demuxed(), self.survey.scan
        return self._decoded(scan.from_key(packets, scan.keys[0], is_at_start=True) if scan else packets)

    def _packets_near(self, time: float) -> Iterator[Demuxed] | None:
        """From a key frame that should be the last before `time`. None if they must be read from the start."""
        scan, stamp = self.survey.scan, round(time / (self.stream.time_base or 1))
        key = scan.key_before(stamp) if scan else 0
        if scan and key == scan.keys[0]:
            return None
        self._is_at_start, is_sought = False, False
        with suppress(av.FFmpegError):  # Some formats cannot seek.
            if scan and (self._container.format.name in RESETTABLE or self._has_no_stamps(scan.stamps[key])):
                self._container.seek(scan.place_before(key), unsupported_byte_offset=True)
            else:
                self._container.seek(int(scan.stamps[key]) if scan else stamp, stream=self.stream)
            is_sought = True
        if not is_sought:
            return None
        packets = self._demuxed()
        if scan:
            return scan.from_key(packets, key, is_at_start=False)
        return dropwhile(lambda each: not each.packet.is_keyframe, packets)

    def _has_no_stamps(self, stamp: float) -> bool:
        return math.isnan(stamp) or bool(self._container.format.flags & _NO_TIMESTAMPS)

    def _decoded(self, packets: Iterator[Demuxed]) -> Iterator[Picture]:
        """After a packet that does not decode, it goes on at the next key frame."""
        decoder, interval = PictureDecoder(self.stream), float(1 / self.survey.rate)
        by_dts = self._container.format.name == "avi" and not self.survey.scan  # AVI stores no display times.
        time, doubtful, is_broken = -math.inf, 0, False
        for packet, _, lost in chain(packets, [(None, 0.0, 0)]):
            doubtful = _MOST_REORDER if lost else doubtful
            if packet is not None:
                if is_broken and not packet.is_keyframe:
                    continue
                packet.pts = packet.dts if by_dts else packet.pts
            try:
                decoded, is_broken = decoder.decode(packet), False
            except MemoryError:
                raise
            except av.FFmpegError:  # It is reported where it leaves a gap between pictures, or cuts the video short.
                decoded, doubtful, is_broken = [], _MOST_REORDER, True
            for own, frame in decoded:
                time = after(time, self.survey.start if own is None and time == -math.inf else own, interval)
                yield Picture(time, frame, doubtful > 0)
                doubtful -= 1
        self.file.check()


_known: dict[bytes, Known] = {}
_resting: dict[bytes, VideoReader] = {}  # The latest reader, which waits for another segment of its file


@contextmanager
def reading(file: VideoFile, tick: Tick, stamp: str | None) -> Iterator[VideoReader]:
    """With a `stamp`, the file is remembered. It is known again by that, its size, its two ends and its middle."""
    key, reader = b"", None
    with faults_of(file):
        if stamp is not None and (reader := _resting.pop(key := _key(file, stamp), None)):
            reader.file.file, reader.tick = file.file, tick
    if key and key not in _known and len(_known) >= _REMEMBERED_FILES:
        _known.clear()
    file = reader.file if reader else file.another()
    with faults_of(file):
        reader = reader or VideoReader(file, _known.setdefault(key, Known()) if key else Known(), tick)
        may_rest = False
        try:
            yield reader
            may_rest = True
        except UnreadableVideo:  # A damaged stretch leaves the reader sound.
            may_rest = True
            raise
        finally:
            file.file = io.BytesIO()  # The caller's file is closed next, or holds a whole video in memory.
            if key and may_rest:
                file.check()
                _rest(key, reader)
            else:
                reader.close()


def _rest(key: bytes, reader: VideoReader) -> None:
    for other in list(_resting):
        if replaced := _resting.pop(other, None):
            replaced.close()
    _resting[key] = reader


def _key(file: VideoFile, stamp: str) -> bytes:
    hashed = hashlib.sha256(repr((stamp, file.offset, file.size)).encode())
    for place in (0, file.size // 2, max(file.size - _SAMPLE_BYTES, 0)):
        hashed.update(file.peek(place, _SAMPLE_BYTES))
    return hashed.digest()
