"""Decoding chosen frames of a packed video into RGB pictures."""

import io
import threading
from collections.abc import Sequence

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.packed.encoding import GOP
from vda_dist.video.packed.excerpts import needed_packets
from vda_dist.video.reading.container import Tick
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.reading.upright import Pixels

_MAX_DECODERS = 4  # A thread keeps one for each of the latest frame sizes.
# A copied video takes hundreds of short calls to FFmpeg, and after each its thread needs Python's lock again. More
# threads than this would queue for that lock, so they have helper processes decode such videos.
_MAX_THREADS_WITHOUT_HELPERS = 4


class _ThreadDecoders(threading.local):
    """A thread's decoders, which are kept because starting one costs as much as decoding a few frames."""

    def __init__(self) -> None:
        self.decoders: dict[tuple[object, ...], tuple[av.VideoCodecContext, VideoReformatter]] = {}


_thread_decoders = _ThreadDecoders()


def decode_pictures(video: bytes, wanted: Sequence[int], threads: int = 1, tick: Tick = no_tick) -> dict[int, Pixels]:
    """Return the pictures with the rising numbers in `wanted`. `threads` is how many threads are doing the same."""
    pictures: dict[int, Pixels] = {}
    numbers = set(wanted)
    with av.open(io.BytesIO(video), "r", format="mp4") as container:
        stream = container.streams.video[0]
        if threads > _MAX_THREADS_WITHOUT_HELPERS and _has_few_key_frames(stream):
            return isolated(decode_pictures, video, wanted, 1)
        decoder, reformatter = _decoder_for(stream.codec_context)
        for packet in [*needed_packets(video, stream, wanted), None]:  # None gives the frames that it held back.
            for frame in decoder.decode(packet):
                if frame.pts in numbers:
                    rgb = reformatter.reformat(frame, format="rgb24", threads=1)
                    pictures[frame.pts] = np.asarray(rgb.to_ndarray(), np.uint8)
                    tick()
    return pictures


def _has_few_key_frames(stream: VideoStream) -> bool:
    """Return whether the stream lacks the key frame that an encoded video has after its first `GOP` frames."""
    index = stream.index_entries
    return len(index) > GOP and not index[GOP].is_keyframe


def _decoder_for(stored: av.VideoCodecContext) -> tuple[av.VideoCodecContext, VideoReformatter]:
    """Return this thread's decoder and colour converter for a stream like `stored`, ready for a new video."""
    decoders = _thread_decoders.decoders
    key = (stored.name, stored.extradata, stored.width, stored.height)
    if key not in decoders:
        if len(decoders) == _MAX_DECODERS:
            del decoders[next(iter(decoders))]
        decoder = av.CodecContext.create(stored.name, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata = stored.extradata
        decoder.thread_count = 1
        decoders[key] = decoder, VideoReformatter()
    decoder, reformatter = decoders[key]
    decoder.flush_buffers()
    decoder.reorder_depth = stored.reorder_depth  # Without it, B-frames that come unannounced are dropped.
    return decoder, reformatter
