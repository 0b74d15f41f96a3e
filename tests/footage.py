"""Generated videos whose pictures each show their own number, as twelve bright or dark blocks."""

import io
from fractions import Fraction

import av
import numpy as np

from vda_dist.video.reading.container import VideoFile
from vda_dist.video.reading.timeline import no_tick, open_timeline

_BITS = 1 << np.arange(12).reshape(3, 4)
_OPTIONS = {
    "libx264": {"preset": "veryfast", "sc_threshold": "0", "b_strategy": "0"},
    "libx265": {"preset": "ultrafast"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "ffv1": {},
    "gif": {},
}
_MPEG = {"qmax": "4", "sc_threshold": "1000000000"}
_PIXELS = {"gif": "gray", "mjpeg": "yuvj420p"}


class Pipe(io.BytesIO):
    """A writer cannot go back in it to finish its header."""

    def seekable(self):
        return False


def picture(number, side=48):
    return np.where(number & _BITS, 235, 20).astype(np.uint8).repeat(side // 3, 0).repeat(side // 4, 1)


def number_of(grey):
    height, width = grey.shape
    return int(_BITS[grey[height // 6 :: height // 3, width // 8 :: width // 4] > 128].sum())


def add_picture_track(output, codec, rate, gop=12, b_frames=0, side=48, **options):
    options = _OPTIONS.get(codec, _MPEG) | {"g": str(gop), "bf": str(b_frames), "threads": "1"} | options
    if codec == "libx264":  # Or with AVX-512, the bytes can differ from one call to the next.
        options["x264-params"] = ":".join(filter(None, ["cpu-independent=1", options.get("x264-params")]))
    if codec == "libx265":
        side = 192  # It writes past its buffers when pictures are tiny.
        options["x265-params"] = f"log-level=none:pools=none:keyint={gop}:bframes={b_frames}:scenecut=0"
    track = output.add_stream(codec, rate, options)
    track.height, track.width = picture(0, side).shape
    track.pix_fmt = _PIXELS.get(codec, "yuv420p")
    return track


def filmed(ticks, container="mp4", codec="libx264", rate=25, first=0, sound=None, piped=False, **settings):
    """A picture at each of the `ticks` of `rate`, numbered from `first`. `sound` is its first and last second."""
    buffer, packets = Pipe() if piped else io.BytesIO(), []
    with av.open(buffer, "w", format=container, options=settings.pop("muxing", {})) as output:
        track = add_picture_track(output, codec, rate, **settings)
        if sound:
            audio = output.add_stream("aac" if container in ("mp4", "flv") else "mp2", 32000, layout="mono")
            for at in range(round(sound[0] * 32000), round(sound[1] * 32000), 3200):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 3200), np.int16), layout="mono")
                silence.sample_rate, silence.pts = 32000, at
                packets += audio.encode(silence)
        for number, tick in enumerate(ticks, start=first):
            frame = av.VideoFrame.from_ndarray(picture(number), format="gray")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            packets += track.encode(frame)
        output.mux(sorted(packets + track.encode(None), key=lambda packet: packet.dts * packet.time_base))
    return buffer.getvalue()


def restated(content, rate):
    """A Matroska file of 25 pictures a second, with another `rate` in its header."""
    entry = b"\x23\xe3\x83\x84"  # The track's default duration, in four bytes of nanoseconds
    usual, other = (entry + (10**9 // each).to_bytes(4, "big") for each in (25, rate))
    assert usual in content
    return content.replace(usual, other)


def remuxed(content, container, skip=0, shift=0.0):
    """Without its first `skip` packets, and `shift` seconds later. In MP4, times below 0 make an edit list."""
    buffer = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(buffer, "w", format=container) as output:
        track = output.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux(video=0) if packet.size][skip:]:
            by = round(shift / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts + by, packet.dts + by, track
            output.mux(packet)
    return buffer.getvalue()


def shown(content, part=None, tick=no_tick):
    """The numbers of the frames that would be packed, their rate, and the time of the first."""
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    with open_timeline(VideoFile(file), part, tick, 3600) as timeline:
        numbers = [number_of(frame.to_ndarray(format="gray")) for frame in timeline.frames]
        return numbers, timeline.rate, timeline.start
