"""Over generated containers, codecs, rates, gaps and offsets, segments and windows hold what the whole video does."""

import random
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from tests.footage import filmed, number_of, remuxed, shown
from vda_dist.config.schema import Packing, Sampling
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.view_plan import plan_views
from vda_dist.video.windows.window_reader import Windowing, WindowReader

NTSC = Fraction(30000, 1001)
KINDS = [  # A container, its codecs, and what may be odd about its files
    ("mp4", ["libx264", "libx265", "mpeg4"], ["pause", "slow", "late", "trimmed", "fragments", "offset"]),
    ("matroska", ["libx264", "libvpx-vp9", "mpeg4", "mjpeg"], ["pause", "slow", "late", "piped", "offset"]),
    ("mpegts", ["libx264", "libx265", "mpeg2video"], ["pause", "late", "joined", "jump", "wrap", "no key", "offset"]),
    ("mpeg", ["libx264", "mpeg2video"], ["joined", "offset"]),
    ("avi", ["libx264", "mpeg4", "mjpeg"], ["piped"]),
    ("flv", ["libx264", "flv"], ["pause", "late", "piped"]),
    ("asf", ["wmv2"], ["pause"]),
    ("nut", ["libx264", "ffv1"], ["pause", "offset"]),
    ("h264", ["libx264"], ["joined"]),
    ("hevc", ["libx265"], ["joined"]),
    ("mpeg2video", ["mpeg2video"], ["joined"]),
    ("gif", ["gif"], ["pause", "slow"]),
]
CASES = [(container, codecs, oddity) for container, codecs, oddities in KINDS for oddity in ["plain", *oddities]]


@dataclass
class Video:
    content: bytes
    numbers: list[int]  # Of the picture that a player shows at each tick of `rate`, from the first picture on
    rate: Fraction
    start: float


def generated(container, codecs, oddity, draw):
    codec, count, gop = draw.choice(codecs), draw.randint(70, 110), draw.choice([5, 12, 30, 300])
    rates = [10, 25, 50] if container == "gif" else [25, NTSC, 50] if codec == "mpeg2video" else [8, 25, NTSC, 60]
    rate = Fraction(draw.choice(rates))
    b_frames = draw.choice([0, 2, 3]) if codec in ("libx264", "libx265", "mpeg4", "mpeg2video") else 0
    settings = {"container": container, "codec": codec, "rate": rate, "gop": gop, "b_frames": b_frames}
    ticks, middle, first, start = list(range(count)), draw.randint(20, 50), 0, 0.0
    if oddity == "pause":
        ticks[middle:] = np.arange(middle, count) + round(draw.uniform(1, 8) * rate)
    elif oddity == "slow":
        ticks = [*range(0, 5 * middle, 5), *range(5 * middle, 4 * middle + count)]
    offsets = {"offset": 1000, "wrap": 2**33 / 90000 - 1, "late": draw.uniform(0.5, 3)}
    stamps = [int(tick) + round(offsets.get(oddity, 0) * rate) for tick in ticks]
    if oddity == "late":
        start, settings["sound"] = float(stamps[0] / rate), (0, float(stamps[-1] / rate))
    elif oddity == "jump":
        stamps[middle:] = [stamp + round(500 * rate) for stamp in stamps[middle:]]
    elif oddity == "fragments":
        settings["muxing"] = {"movflags": "frag_keyframe+empty_moov"}
    elif oddity == "no key":
        settings |= {"gop": 30, "b_frames": 0}
    if oddity == "joined":
        one, two = (round(draw.choice([0, 100, 3000]) * rate) for _ in range(2))
        content = filmed(range(one, one + middle), **settings)
        content += filmed(range(two, two + count - middle), first=middle, **settings)
    else:
        content = filmed(stamps, piped=oddity == "piped", **settings)
    if oddity == "trimmed":
        content, first = remuxed(content, container, shift=-float(middle / rate)), middle
    elif oddity == "no key":
        content, first, start = remuxed(content, container, skip=7), 30, float(23 / rate)
    numbers = np.searchsorted(ticks, np.arange(ticks[first], ticks[-1] + 1), side="right") - 1
    return Video(content, numbers.tolist(), rate, start)


def check(container, codecs, oddity, seed):
    draw = random.Random(f"{container} {oddity} {seed}")
    video = generated(container, codecs, oddity, draw)
    whole, rate, start = shown(video.content)
    every = round(video.rate / rate)
    assert float(rate * every) == pytest.approx(video.rate, rel=2e-3) and start == pytest.approx(video.start, abs=0.1)
    assert whole in (video.numbers[::every], video.numbers[:-1:every])

    for _ in range(6):  # Each lies within a third of a picture of the whole video's frames.
        first = draw.randrange(len(whole) - 2)
        stop = draw.randint(first + 1, min(first + 40, len(whole) - 1))
        times = (start + (number + draw.uniform(-0.3, 0.3) / every) / rate for number in (first, stop))
        assert shown(video.content, Span(*times))[0] == whole[first:stop]

    length = len(whole) / rate / draw.uniform(3, 6)
    sampling = Sampling(clips=3, size=48, fit="stretch")
    reader = WindowReader({"rgb": sampling}, Packing(), Windowing(length, length, draw.choice([None, length / 2])))
    original = Original(video.content, Entry("v", ""))
    cut = reader._cut(original, no_tick)
    windows = list(reader._windows(original, "v", cut, range(cut.count), no_tick))
    assert len(windows) == cut.count and windows[0].start == start
    assert windows[-1].end == pytest.approx(start + len(whole) / rate, abs=1.01 / rate)
    for window in windows:
        first = int((window.start - start) * rate + 0.5 + 1e-6)
        places = np.minimum(first + plan_views([window.frames], [1.0], sampling, None).frames.ravel(), len(whole) - 1)
        assert [number_of(each) for each in window.pixels["rgb"][:, 0, ..., 0]] == [whole[place] for place in places]
    resumed = draw.randrange(1, cut.count)
    rest = reader._windows(original, "v", cut, range(resumed, cut.count), no_tick)
    for one, other in zip(windows[resumed:], rest, strict=True):
        assert (one.start, one.end) == (other.start, other.end)
        np.testing.assert_array_equal(one.pixels["rgb"], other.pixels["rgb"])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("container", "codecs", "oddity"), CASES, ids=[f"{each[0]}-{each[2]}" for each in CASES])
def test_segments_and_windows_hold_the_pictures_of_the_whole_video(container, codecs, oddity, seed):
    check(container, codecs, oddity, seed)
