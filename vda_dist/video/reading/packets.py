"""Reading a video's packets, and timing all of them without decoding, for a file whose header cannot be trusted."""

import math
import re
import zlib
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.reading.clock import (
    LONGEST_PAUSE,
    LONGEST_STEP,
    RESETTABLE,
    WITHOUT_DISPLAY_TIMES,
    Clock,
    stated_rate,
)
from vda_dist.video.reading.container import VideoFile

MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
_SKIPS_DAMAGE = ("mpegts", MATROSKA)  # FFmpeg passes over what it cannot read in these, and reports nothing.
_MOST_FILLING = 2048  # Bytes between two packets that a container may need for itself
_TRANSPORT_PACKETS = re.compile(rb"(G.{187}){3}G|(G.{191}){3}G", re.DOTALL)  # Each has a G at its start.
_GAP = 0.5  # Seconds between two pictures, above which the bytes between them are looked at
_MOST_FAULTS = 8  # In a row, after which nothing more is read
_MOST_REORDER = 32  # Packets by which a picture may be stored ahead of its time


class Demuxed(NamedTuple):
    """A packet of the picture, and what lay between the one before and it."""

    packet: "av.Packet[Any]"
    sound: float  # Seconds
    lost: int  # Bytes that could not be read, at the least


def demuxed(container: InputContainer, stream: VideoStream, file: VideoFile) -> Iterator[Demuxed]:
    """The picture's packets from where the container stands. Reading goes on after damage."""
    name, index, unit = container.format.name, stream.index, float(stream.time_base or 1)
    holes = _Holes(file, name) if name in _SKIPS_DAMAGE else None
    tracks = list(container.streams) if holes or name in RESETTABLE else [stream]
    heard = container.streams.audio[0].index if container.streams.audio else None
    sound, faults, latest = 0.0, 0, math.inf
    while faults < _MOST_FAULTS:
        try:
            for packet in filter(lambda each: each.size, container.demux(tracks)):
                if holes and packet.pos is not None:
                    holes.note(packet.pos, packet.size)
                if packet.stream_index == index:
                    time = latest if packet.pts is None else packet.pts * unit
                    lost = holes.lost_bytes() if holes and time - latest > _GAP else 0
                    yield Demuxed(packet, sound, lost + faults)
                    sound, faults, latest = 0.0, 0, time
                elif packet.stream_index == heard and packet.duration:
                    sound += packet.duration * float(packet.time_base)
            return
        except (
            IndexError
        ):  # PyAV may raise it after the last packet, if a track has appeared since the file was opened.
            return
        except MemoryError:
            raise
        except av.FFmpegError:  # It is reported where it leaves a gap between pictures, or cuts the video short.
            faults += 1


class _Holes:
    """Stretches of a file that gave no packet. Where the pictures have a gap too, that gap is damage and no pause."""

    def __init__(self, file: VideoFile, name: str) -> None:
        self._file, self._may_be_padded = file, name == "mpegts"
        self._reached, self._filling, self._count = -1, 0, 0
        self._recent: deque[tuple[int, int, int]] = deque(maxlen=_MOST_REORDER)

    def note(self, place: int, size: int) -> None:
        self._count += 1
        if self._reached >= 0 and place - self._reached > self._filling:
            self._recent.append((self._count, self._reached, place))
        self._reached, self._filling = max(self._reached, place + size), _MOST_FILLING + size // 8

    def lost_bytes(self) -> int:
        """Those among the latest packets, apart from the padding of a transport stream with a constant bit rate."""
        holes = [(first, stop) for count, first, stop in self._recent if count > self._count - _MOST_REORDER]
        self._recent.clear()
        return sum(stop - first for first, stop in holes if not self._is_padding((first + stop) // 2))

    def _is_padding(self, place: int) -> bool:
        return self._may_be_padded and bool(_TRANSPORT_PACKETS.search(self._file.peek(place, _MOST_FILLING // 2)))


@dataclass(frozen=True)
class Scan:
    """Each array but `keys` has a value for each packet, in the order of the file. Times are in the time base."""

    times: NDArray[np.int64]  # On one clock
    stamps: NDArray[np.float64]  # As the file has them, or NaN
    checksums: NDArray[np.uint32]
    places: NDArray[np.int64]  # In bytes. A packet that has none has that of the one before.
    keys: NDArray[np.intp]  # The numbers of the key frames, or just 0 if none is marked
    start: float  # Seconds, of the first packet that is to be shown
    end: float

    def key_before(self, time: float) -> int:
        """The number of the last key frame that is not after `time`, or of the first."""
        passed = int(np.searchsorted(self.times[self.keys], time, side="right"))
        return int(self.keys[max(passed - 1, 0)])

    def place_before(self, number: int) -> int:
        """A byte from which this packet is read whole."""
        earlier = int(np.searchsorted(self.places, self.places[number])) - 1
        return max(int(self.places[max(earlier, 0)]), 0)

    def from_key(self, packets: Iterable[Demuxed], key: int, is_at_start: bool) -> Iterator[Demuxed]:
        """The packets from number `key` on, with their times. After a seek, one is first known again by its bytes."""
        number = 0 if is_at_start else None
        for each in packets:
            if number is None and (place := each.packet.pos) is not None:
                first, stop = np.searchsorted(self.places, [place, place + 1]).tolist()
                alike = np.flatnonzero(self.checksums[first:stop] == zlib.crc32(each.packet))
                number = first + int(alike[0]) if len(alike) == 1 else None
                if (number or first) > key:
                    return
            if number is not None:
                if number >= len(self.times):
                    return
                if number >= key:
                    each.packet.pts = int(self.times[number])
                    yield each
                number += 1


def scan(container: InputContainer, stream: VideoStream, packets: Iterable[Demuxed]) -> Scan:
    rows, keys, checksums = array("d"), array("q"), array("L")
    for number, (packet, sound, lost) in enumerate(packets):
        pts, dts = (math.nan if stamp is None else stamp for stamp in (packet.pts, packet.dts))
        place = -1 if packet.pos is None else packet.pos
        rows.extend((pts, dts, packet.duration or 0, packet.size, place, packet.is_discard, sound, lost))
        checksums.append(zlib.crc32(packet))
        if packet.is_keyframe:
            keys.append(number)
    pts_of, dts_of, durations, sizes, places, discarded, sounds, losses = np.asarray(rows).reshape(-1, 8).T
    if discarded.all():
        raise UnreadableVideo("it holds no pictures of its own")
    unit, name = float(stream.time_base or 1), container.format.name
    interval = 1 / float(stated_rate(stream)) / unit
    longest = np.full(len(sizes), LONGEST_PAUSE / unit)
    if name in RESETTABLE:  # A gap is real as far as the sound goes on through it, or unreadable bytes fill it.
        real = sounds / unit + 4 * interval * losses / sizes.mean()
        longest = LONGEST_STEP / unit + np.convolve(real, np.ones(2 * _MOST_REORDER + 1))[_MOST_REORDER:-_MOST_REORDER]
    is_guessed = (places < 0) & (name in WITHOUT_DISPLAY_TIMES)
    pts_of[is_guessed] = dts_of[is_guessed] = math.nan
    times = pts_of if name == MP4 else _on_one_clock(pts_of, dts_of, durations, longest, interval, name)
    times = np.rint(np.nan_to_num(times)).astype(np.int64)
    last = np.where(discarded, -math.inf, times).argmax()
    held = durations[last] if 2 * durations[last] > interval else interval
    return Scan(
        times,
        np.asarray(np.where(np.isnan(pts_of) | (name == "avi"), dts_of, pts_of), np.float64),
        np.asarray(checksums, np.uint32),
        np.maximum.accumulate(places).astype(np.int64),
        np.asarray(keys or [0], np.intp),
        float(times[discarded == 0].min() * unit),
        float((times[last] + held) * unit),
    )


def _on_one_clock(
    pts: NDArray[np.float64],
    dts: NDArray[np.float64],
    durations: NDArray[np.float64],
    longest: NDArray[np.float64],
    interval: float,
    name: str,
) -> NDArray[np.float64]:
    """The packets' own display times if those are sound. Otherwise rising ones, which the pictures take in turn."""
    has_own = name not in WITHOUT_DISPLAY_TIMES and not np.isnan(pts).any()
    if has_own:
        stored = np.where(np.isnan(dts), np.inf, dts)
        stretches = [0, *(np.flatnonzero(np.isfinite(stored[:-1]) & (stored[1:] < stored[:-1])) + 1), len(pts)]
        order = np.concatenate([at + np.argsort(pts[at:stop], kind="stable") for at, stop in pairwise(stretches)])
        stamps, durations, clock = pts[order], durations[order], Clock(interval)
    else:
        stamps, clock = dts, Clock(interval, None if name == "avi" or np.isnan(pts[0]) else pts[0])
    steps = zip(map(float, stamps), map(float, durations), map(float, longest), strict=True)
    times = np.fromiter((clock.advance(None if math.isnan(stamp) else stamp, *rest) for stamp, *rest in steps), float)
    return pts if has_own and np.array_equal(times, stamps) else times
