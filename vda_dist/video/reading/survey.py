"""What is known of a video before it is decoded: from its header if that can be trusted, or else from its packets."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.reading import clock, packets
from vda_dist.video.reading.container import start_of, stated_end
from vda_dist.video.reading.packets import MATROSKA, MP4, Demuxed, Scan

INDEXED = (MP4, "avi")  # Their index lists every picture.
_WITH_LENGTH = (*INDEXED, MATROSKA, "flv", "asf", "mxf", "rm")  # Their header states it. Of others, FFmpeg guesses it.
_SEEKING = (MATROSKA, "asf", "mxf", "rm", "ogg", "dv", "yuv4mpegpipe")  # They seek well without such an index.
_HEAD = 64  # Packets that show whether a file with no full index keeps to its stated rate
_IDLE_RATE = 23  # A recorder that begins at fewer pictures a second may well speed up later.


@dataclass(frozen=True)
class Survey:
    """Times are seconds on the file's clock, once that is mended."""

    zero: float  # Where a player's time begins
    start: float  # Of the first key frame
    end: float  # The header's, if the file falls short of it
    rate: Fraction  # At which no picture is dropped
    scan: Scan | None  # None if the header and the file's own timestamps serve


def from_index(container: InputContainer, stream: VideoStream) -> Survey | None:
    """None unless the file has an index of all its pictures, which agrees with its header. No packet is read."""
    end, stated = stated_end(container, stream), clock.stated_rate(stream)
    entries = stream.index_entries
    if not (container.format.name in INDEXED and end and len(entries) and entries[0].is_keyframe):
        return None
    times = np.array([each.timestamp for each in entries if not each.is_discard]) * float(stream.time_base or 0)
    if not len(times):
        return None
    last_step = times[-1] - times[-2] if len(times) > 1 else 0
    if abs(times[-1] - times[0] + last_step - (end - start_of(stream))) > 0.5 + 1 / stated:
        return None
    return _as_stated(container, stream, clock.rate_to_keep(stated, clock.filmed_rate(times)))


def may_trust_header(container: InputContainer, stream: VideoStream) -> bool:
    """Whether it has a length and a rate that are worth checking, in a format that has no full index."""
    name, has_length = container.format.name, stated_end(container, stream) > start_of(stream)
    return name in _SEEKING and has_length and clock.stated_rate(stream) >= _IDLE_RATE


def from_header(container: InputContainer, stream: VideoStream, demuxed: Iterable[Demuxed]) -> Survey | None:
    """None unless the first packets bear out what the header says."""
    stated = clock.stated_rate(stream)
    head = [each.packet for each in islice(demuxed, _HEAD)]
    if not head or not head[0].is_keyframe or any(packet.pts is None for packet in head):
        return None
    times = np.sort([packet.pts or 0 for packet in head]) * float(stream.time_base or 0)
    steps = np.diff(times)[: _HEAD * 3 // 4]  # B-frames leave gaps among the last.
    if np.any(np.abs(steps * float(stated) - 1) > 0.2) or abs(times[0] - start_of(stream)) > 0.5:
        return None
    return _as_stated(container, stream, stated)


def _as_stated(container: InputContainer, stream: VideoStream, rate: Fraction) -> Survey:
    start = start_of(stream)
    return Survey(start - clock.sound_lead(container, stream), start, stated_end(container, stream), rate, None)


def from_scan(container: InputContainer, stream: VideoStream, demuxed: Iterable[Demuxed]) -> Survey:
    """`demuxed` are all the packets, from the start."""
    name, unit = container.format.name, float(stream.time_base or 1)
    scan = packets.scan(container, stream, demuxed)
    if name == "jpeg_pipe" and len(scan.times) == 1:
        raise UnreadableVideo("it is one picture, and not a video")
    rate = clock.rate_to_keep(clock.stated_rate(stream), clock.filmed_rate(scan.times * unit))
    start = max(float(scan.times[scan.keys[0]] * unit), scan.start)
    claimed = stated_end(container, stream) if name in _WITH_LENGTH else 0.0
    if name == MP4 and len(stream.index_entries) == len(scan.times):  # All that it lists is there.
        claimed = 0.0
    end = claimed if claimed > scan.end + 0.5 else scan.end
    zero = min(scan.start, start_of(stream) if stream.start_time is not None else scan.start)
    lead = clock.sound_lead(container, stream)
    return Survey(min(zero, start_of(stream) - lead) if lead else zero, start, end, rate, scan)
