"""Recordings as recorders leave them: raw, joined, paused or cut off. Each frame's grey level tells its second."""

import io
import re
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest

from tests import footage
from vda_dist.config.schema import Packing, Sampling
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.windows import window_reader
from vda_dist.video.windows.window_reader import Cut, Windowing, WindowReader

RATE = 24
READER = WindowReader({"rgb": Sampling(clips=2, size=16)}, Packing(), Windowing(1, 1))


def filmed(seconds, container, clock=0, codec="libx264", **options):
    """`clock` is added to the timestamps."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as output:
        stream = output.add_stream(codec, RATE, {"g": "18", "bf": "2", "threads": "1", **options})
        stream.width = stream.height = 32
        for number in (RATE * second + each for second in seconds for each in range(RATE)):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), number // RATE * 8, np.uint8), format="rgb24")
            frame.pts, frame.time_base = number + RATE * clock, Fraction(1, RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return buffer.getvalue()


def read(content):
    results = READER.read(Original(content, Entry("v", "")), "v").results
    return [each.path if isinstance(each, Skipped) else round(each.pixels["rgb"].mean() / 8) for each in results]


def joined(container, codec="libx264", first_clock=0):
    return filmed(range(8), container, first_clock, codec) + filmed(range(8, 12), container, -8, codec)


@pytest.mark.parametrize(
    "make",
    [
        lambda: filmed(range(12), "h264"),
        lambda: joined("mpegts"),
        lambda: joined("mpegts", first_clock=500),
        lambda: joined("mpeg", "mpeg2video"),
    ],
    ids=["raw", "transport", "far back", "program"],
)
def test_a_file_without_one_clock_is_cut_to_its_end_and_its_segments_pack(make):
    content = make()
    assert read(content) == list(range(12))
    for second in (0, 3, 7, 8, 11):
        packed = transcode(io.BytesIO(content), Packing(), Span(second, second + 1))
        with av.open(io.BytesIO(packed.content)) as container:
            shown = [round(frame.to_ndarray(format="rgb24").mean() / 8) for frame in container.decode()]
        assert len(shown) == RATE and shown.count(second) >= RATE - 2


def test_frames_after_the_last_window_are_reported():
    results = READER._windows_and_gaps(Original(filmed(range(6), "mp4"), Entry("v", "")), "v", Cut(3, 1, 1))
    assert [each.path for each in results if isinstance(each, Skipped)] == ["v after 3.00 s"]


def test_a_recorder_that_pauses_keeps_its_rate():
    content = filmed([0, 15, 29], "mp4", bf="0")
    assert transcode(io.BytesIO(content), Packing()).fps == RATE
    assert read(content) == [0] * 15 + [15] * 14 + [29]


def test_a_lost_end_is_one_loss_and_is_not_opened_for_each_window(monkeypatch):
    passes, isolated_iter = [], window_reader.isolated_iter
    monkeypatch.setattr(window_reader, "isolated_iter", lambda *given: passes.append(1) or isolated_iter(*given))
    content = filmed(range(30), "matroska")
    *seen, lost = read(content[: len(content) // 2])
    assert seen == list(range(len(seen))) and len(seen) > 5
    assert lost == f"v from {len(seen)}.00 to 30.00 s" and len(passes) <= 2


def told(content):
    """The windows of a second each, as their times and the numbers of their pictures, and the stretches they lack."""
    reader = WindowReader({"rgb": Sampling(clips=1, size=48, fit="stretch")}, Packing(), Windowing(1, 1))
    results = list(reader.read(Original(content, Entry("v", "")), "v").results)
    lacking = [tuple(map(float, re.findall(r"[\d.]+", each.path))) for each in results if isinstance(each, Skipped)]
    windows = [each for each in results if not isinstance(each, Skipped)]
    return [(each.start, each.end, footage.number_of(each.pixels["rgb"][0, 0, ..., 0])) for each in windows], lacking


def test_windows_have_the_players_times_and_tell_of_a_late_picture():
    windows, lacking = told(footage.filmed(range(50, 125), sound=(0, 5)))
    assert (windows, lacking) == ([(2, 3, 12), (3, 4, 37), (4, 5, 62)], [(0, 2)])


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("hole", [(0.3, 0.4), (0.2, 0.7)])
def test_windows_keep_their_times_past_damage_and_say_what_they_lack(container, hole):
    content = bytearray(footage.filmed(range(750), container, gop=5, side=96))
    first, stop = (int(share * len(content)) // 188 * 188 for share in hole)
    content[first:stop] = bytes(stop - first)
    windows, lacking = told(bytes(content))
    assert all(number == 25 * round(start) + 12 for start, _, number in windows) and windows[-1][1] == pytest.approx(30)
    assert len(lacking) == 1 and len(windows) + lacking[0][1] - lacking[0][0] == 30
    assert len(windows) > 20 - 30 * (hole[1] - hole[0])


def test_a_file_that_is_gone_is_skipped_only_where_nothing_remembers_that(tmp_path):
    gone = Original(Location.parse(tmp_path), Entry("gone.mp4", ""))
    (skipped,) = replace(READER, skips_unopened=True).read(gone, "gone.mp4").results
    assert skipped.path == "gone.mp4" and "cannot be opened" in skipped.reason
    with pytest.raises(FileNotFoundError, match=r"gone\.mp4"):
        list(READER.read(gone, "gone.mp4").results)


def test_a_track_that_appears_late_in_a_file_is_passed_over():
    sound_tag = b"\x08\x00\x00\x03\x00\x75\x30\x00\x00\x00\x00\x3e\x00\x00\x00\x00\x00\x0e"  # One sample, at 30 s
    windows, lacking = told(footage.filmed(range(750), "flv") + sound_tag)
    assert (len(windows), lacking) == (30, [])
