"""Putting a video's own packets into a new MP4 file, which takes a small part of the time of encoding it.

A video is copied only if both decoders then give the frames that encoding would have been given. Any doubt, including
any sign of damage, leaves it to the encoder, which decodes it whole and names what is wrong.

So the video must be progressive 8-bit 4:2:0 in limited range, with BT.601 or unstated colours, in MP4, Matroska or a
like container. It must be upright with even sides, and show every frame at a constant rate that needs no thinning. The
check for damage reads all of a VP9 video, but only the slice headers of H.264.
"""

import io
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream

from vda_dist.config.schema import Packing
from vda_dist.video.entries import Span, UnreadableVideo
from vda_dist.video.packed import h264
from vda_dist.video.packed.encoding import MAX_ASPECT, PackedVideo, smallest_side
from vda_dist.video.reading import timeline
from vda_dist.video.reading.container import Tick, VideoFile
from vda_dist.video.reading.upright import is_as_stored, true_aspect
from vda_dist.video.reading.video_reader import VideoReader, reading

RECIPE = 1  # Raise it when `copy_packets` changes its output or its rules, so that cached copies are made again.
PROFILES = {"h264": ("Constrained Baseline", "Baseline", "Main", "High"), "vp9": ("Profile 0",)}  # NVDEC reads these.
_BT601 = (2, 5, 6)  # The matrices "unspecified", BT.470 and SMPTE 170M, as H.273 numbers them. DALI assumes them.
_MAX_ENLARGEMENT = 3  # Times `pack.short_side`. Decoding a larger picture a second time costs more than encoding it.
_MAX_FILE_BYTES = 1 << 26  # A video is fetched whole for every read.
_MAX_FRAME_BYTES = 40_000  # On average. This is about 10 Mbit/s, or ten times an encoded video.
_MAX_DELAY = 4  # On a GPU, DALI puts frames in order within a buffer of eight.
_HEADER_BYTES = 96  # Of a slice. A slice whose header is longer fails to decode, and its video is encoded.
_FORBIDDEN_IN_A_SLICE = re.compile(rb"\x00\x00[\x00-\x02]")  # A stretch that a disk or a download left empty has these.

Packets = Sequence["av.Packet[Any]"]


def copy_packets(file: VideoFile, packing: Packing, span: Span | None, tick: Tick) -> PackedVideo | None:
    """Return the video with its packets unchanged and without sound, or None if it has to be encoded."""
    if file.size > _MAX_FILE_BYTES or (span and not span.perhaps_cut):
        return None
    try:
        with reading(file, tick, None) as reader:
            is_whole = not span or timeline.is_cut_already(span, reader.survey)
            return _copy_if_safe(reader, packing) if is_whole and _has_plain_format(reader.stream, packing) else None
    except UnreadableVideo:  # Encoding it gives the reason, or gets past the fault.
        return None


def _has_plain_format(stream: VideoStream, packing: Packing) -> bool:
    """Return whether the stream has the packing's codec, in a profile and a size that both decoders read well."""
    codec = stream.codec_context
    short, long = sorted((codec.width, codec.height))
    return (
        codec.name == packing.codec
        and codec.profile in PROFILES[packing.codec]
        and (codec.name != "h264" or h264.has_usual_framing(codec.extradata or b""))
        and smallest_side(packing) <= short <= _MAX_ENLARGEMENT * packing.short_side
        and long <= MAX_ASPECT * short
        and short % 2 == long % 2 == 0
    )


def _copy_if_safe(reader: VideoReader, packing: Packing) -> PackedVideo | None:
    """Return the copy, or None unless the packets are evenly timed and each decodes to one plain frame, in order."""
    packets = reader.timed_packets()
    if not packets or sum(packet.size for packet in packets) > _MAX_FRAME_BYTES * len(packets):
        return None
    stream = reader.stream
    display_order = np.argsort([packet.pts or 0 for packet in packets], kind="stable")
    rate = timeline.constant_rate(reader.survey, [packets[position] for position in display_order])
    if rate is None:
        return None
    for number, position in enumerate(display_order.tolist()):
        packets[position].pts = number
    test_packets = _headers_of(packets, stream.codec_context.extradata or b"") if packing.codec == "h264" else packets
    if test_packets is None or not _has_closed_groups(packets) or _reordering_delay(packets) > _MAX_DELAY:
        return None
    width, height = stream.width, stream.height
    count = 0
    aspect = 0.0
    for count, frame in enumerate(_decoded(test_packets, stream, reader.tick), start=1):
        if frame.pts != count - 1 or (frame.width, frame.height) != (width, height) or not _is_plain(frame):
            return None
        if count == 1:
            if not is_as_stored(frame):
                return None
            aspect = true_aspect(frame, stream.sample_aspect_ratio)
    if count != len(packets):
        return None
    return PackedVideo(muxed(packets, stream, rate), count, float(rate), width, height, aspect, copied=True)


def _headers_of(packets: Packets, extradata: bytes) -> Packets | None:
    """Return H.264 packets with their slices cut off after the header, or None if the packets are damaged.

    From those a decoder works out every picture's references and its place in the order, in an eighth of the time of
    decoding. It would find no more in the rest of a slice, because it conceals what is wrong there.

    Each of the `packets` is also marked as a key frame if, and only if, it is an IDR picture.
    """
    shortened = []
    for packet in packets:
        try:
            units = list(h264.nal_units(bytes(packet)))
        except ValueError:
            return None
        slices = [unit for unit in units if h264.type_of(unit) in h264.SLICES]
        if not slices or any(map(_FORBIDDEN_IN_A_SLICE.search, slices)):
            return None
        # A decoder that starts at a later key frame has only the parameters in the file's header.
        if any(h264.type_of(unit) in h264.PARAMETER_SETS and unit not in extradata for unit in units):
            return None
        packet.is_keyframe = h264.type_of(slices[0]) == h264.IDR_SLICE
        headers = h264.joined([unit[:_HEADER_BYTES] if h264.type_of(unit) in h264.SLICES else unit for unit in units])
        shortened.append(packet_of(headers, packet.pts, packet.is_keyframe))
    return shortened


def _has_closed_groups(packets: Packets) -> bool:
    """Return whether the first packet is a key frame, and no picture is shown on the wrong side of any key frame."""
    numbers = np.array([packet.pts for packet in packets])
    keys = np.flatnonzero([packet.is_keyframe for packet in packets])
    latest_shown = np.maximum.accumulate(numbers)
    keys_are_in_place = np.array_equal(numbers[keys], keys)
    nothing_later_precedes_a_key = np.array_equal(latest_shown[keys], keys)
    return packets[0].is_keyframe and keys_are_in_place and nothing_later_precedes_a_key


def _reordering_delay(packets: Packets) -> int:
    """Return the most packets by which a frame is stored behind its place in the order of showing."""
    return max(position - (packet.pts or 0) for position, packet in enumerate(packets))


def _decoded(packets: Packets, stream: VideoStream, tick: Tick) -> Iterator[av.VideoFrame]:
    """Yield the frames of the `packets`. No pixel is used, so damage is not concealed and nothing is smoothed."""
    codec = stream.codec_context
    codec.options = codec.options | {"ec": "0", "skip_loop_filter": "all"}
    for packet in chain(packets, [None]):
        yield from codec.decode(packet)
        tick()


def _is_plain(frame: av.VideoFrame) -> bool:
    """Return whether a frame is progressive 8-bit 4:2:0 in limited-range BT.601, as an encoded video's frames are."""
    return (
        frame.format.name == "yuv420p"
        and frame.colorspace in _BT601
        and frame.color_range != ColorRange.JPEG
        and not frame.interlaced_frame
    )


def packet_of(content: bytes, number: int | None, is_keyframe: bool) -> "av.Packet[Any]":
    """Return a packet for the frame with this `number`."""
    packet: av.Packet[Any] = av.Packet(len(content))  # This allocates the padding that FFmpeg reads into.
    packet.update(content)
    packet.pts = number
    packet.is_keyframe = is_keyframe
    return packet


def muxed(packets: Packets, template: VideoStream, rate: Fraction) -> bytes:
    """Return an MP4 file of `packets`, which are in decoding order. Their `pts` must number the frames from 0."""
    delay = _reordering_delay(packets)
    buffer = io.BytesIO()
    interval = 1 / rate
    with av.open(buffer, "w", format="mp4", container_options={"fflags": "+bitexact"}) as output:
        stream = output.add_stream_from_template(template, opaque=True)
        stream.time_base = interval
        for position, packet in enumerate(packets):
            packet.stream = stream
            packet.time_base = interval
            packet.dts = position - delay
            packet.duration = 1
            output.mux_one(packet)
    return buffer.getvalue()
