"""Picking out the packets that some frames of a packed video depend on.

A packed video has one packet a frame, and no frame depends on one before the last key frame. An encoded video stores
its frames in the order in which they are shown. A copied one may store them in another.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from av.video.stream import VideoStream

from vda_dist.video.packed import h264
from vda_dist.video.packed.copying import muxed, packet_of
from vda_dist.video.views import Rows


def needed_packets(video: bytes, stream: VideoStream, wanted: Sequence[int]) -> list["av.Packet[Any]"]:
    """Return what a decoder needs for the rising frame numbers in `wanted`. A packet's `pts` is its frame's number."""
    index = stream.index_entries
    if wanted[-1] >= len(index):
        raise OSError(f"A packed video lacks frame {wanted[-1]}: its shard is damaged")
    numbers = _reordering(video, stream)
    positions = wanted if numbers is None else np.sort(np.argsort(numbers)[list(wanted)]).tolist()
    packets = []
    reached = -1
    for last in positions:
        first = last
        while first > reached + 1 and not index[first].is_keyframe:
            first -= 1
        for position in range(first, last + 1):
            entry = index[position]
            content = video[entry.pos : entry.pos + entry.size]
            if numbers is None:
                packets.append(packet_of(content, position, entry.is_keyframe))
            elif position == last or h264.is_reference(content):
                packets.append(packet_of(content, int(numbers[position]), entry.is_keyframe))
        reached = last
    return packets


def _reordering(video: bytes, stream: VideoStream) -> Rows | None:
    """Return the frame number of each packet, or None if the packets are in the order of their frames.

    FFmpeg's index lacks the times at which frames are shown, and asking it for every packet is slow. So they are read
    from the box `ctts`, which follows the last packet and lists runs of packets with their delays.
    """
    index = stream.index_entries
    last = index[len(index) - 1]
    box = video.rfind(b"ctts", last.pos + last.size)
    if box < 0:
        return None
    (runs,) = struct.unpack_from(">I", video, box + 8)
    lengths, delays = np.frombuffer(video, ">i4", 2 * runs, box + 12).reshape(runs, 2).T
    interval = index[1].timestamp - index[0].timestamp
    return np.argsort(np.argsort(interval * np.arange(len(index)) + delays.repeat(lengths)))


def excerpt(video: bytes, wanted: Sequence[int]) -> tuple[bytes, list[int]]:
    """Return a video of only the packets that the rising frame numbers in `wanted` need, and their numbers in it."""
    with av.open(io.BytesIO(video), "r", format="mp4") as whole:
        stream = whole.streams.video[0]
        assert stream.average_rate
        packets = needed_packets(video, stream, wanted)
        kept = sorted(packet.pts or 0 for packet in packets)
        renumbered = {number: rank for rank, number in enumerate(kept)}
        for packet in packets:
            packet.pts = renumbered[packet.pts or 0]
        return muxed(packets, stream, stream.average_rate), [renumbered[number] for number in wanted]
