"""Which files are joined, and what is read of them."""

from fractions import Fraction

import pytest

from tests.footage import filmed, number_of
from vda_dist.config.schema import Packing, Sampling
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original, timeline_of
from vda_dist.video.reading.joined_files import JoinedEntry
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.recorders.joining import Outline, join_files, outline_of
from vda_dist.video.windows.window_reader import Windowing, WindowReader


def outline(seconds=60, width=320):
    return Outline(Span(0, seconds), Fraction(25), None, (width, 240, 0))


def recordings(paths, outlines=None):
    """Each recording's files, with + between them. A file lasts a minute, unless `outlines` says otherwise."""
    outlines = dict.fromkeys(paths, outline()) | (outlines or {})
    entries = join_files(Location("/videos"), [Entry(path, "") for path in sorted(paths)], outlines)
    parts = ([part.entry for part in entry.parts] if isinstance(entry, JoinedEntry) else [entry] for entry in entries)
    return {"+".join(file.path for file in files) for files in parts}


@pytest.mark.parametrize(
    "expected",
    [
        "part1.mp4+part2.mp4+part10.mp4",
        "000058.ts+000059.ts+000060.ts+000100.ts",
        "ch01_1.mp4+ch01_2.mp4 ch02_3.mp4+ch02_4.mp4",
        "0001_cam_1.mp4+0002_cam_1.mp4 0001_cam_2.mp4",
        "cam_9.mp4+cam_10.mp4",
        "cam1.mp4 cam2.mp4 door.mp4 yard.mp4",
        "door/1.mp4+door/2.mp4 yard/3.mp4",
        "door_2024-03-05.mp4 door_2024-03-06.mp4",
        "door_20240305_0001.mp4+door_20240305_0002.mp4",
        "door_20240305_235900.mp4+door_20240306_000001.mp4 door_20240306_000110.mp4",
        "door_20240305_091200.mp4 door_20240305_091230.mp4",
        "D01_20240305091200.mp4+D01_20240305091300.mp4 D02_20240305091400.mp4",
        "20240305091200_ch101.mp4 20240305091300_ch201.mp4",
        "20240305091200_101.mp4 20240305091200_201.mp4 20240305091300_101.mp4 20240305091300_201.mp4",
        "2024-03-05_09-12-00-back.mp4+2024-03-05_09-13-00-back.mp4 2024-03-05_09-14-00-front.mp4",
        "2024_0305_091200_001F.MP4+2024_0305_091300_003F.MP4 2024_0305_091200_002R.MP4",
        "ch1_20240305091200_20240305091300.dav+ch1_20240305091300_20240305091400.dav",
        "door_1709629920.mp4+door_1709629980.mp4 door_1709639980.mp4",
        "door_091200.mp4+door_091300.mp4 door_101500.mp4",
        "2024-03-05/23/door/59.10.mp4+2024-03-06/00/door/00.10.mp4 2024-03-06/00/yard/01.10.mp4",
        "2024-03-05/09/door/59.10.mp4 2024-03-05/11/door/00.10.mp4",
        "2024-03-05/001/09/09.59.00-10.00.00.dav+2024-03-05/001/10/10.00.00-10.01.00.dav",
        "2024-03-05/001/10/10.00.00.dav 2024-03-05/002/10/10.01.00.dav",
        "01/20240305_005900.mp4+01/20240305_010000.mp4 01/20240305_015900.mp4 02/20240305_020000.mp4",
        "2024-03-05/01/20240305_091200.mp4 2024-03-05/02/20240305_091300.mp4",
        "20240305/09/59.mp4+20240305/10/00.mp4 20240305/10/02.mp4",
        "door/2024/03/05/235900.mp4+door/2024/03/06/000000.mp4",
    ],
)
def test_names_tell_cameras_order_and_gaps(expected):
    assert recordings(expected.replace("+", " ").split()) == set(expected.split())


@pytest.mark.parametrize("third", [None, outline(width=640), outline(24 * 3600)], ids=["unreadable", "larger", "a day"])
def test_nothing_is_joined_across_some_files(third):
    assert recordings(list("12345"), {"3": third}) == {"1+2", "3", "4+5"}


def joined(folder, *contents):
    root = Location.parse(folder)
    entries = [Entry(f"{number}.mkv", "") for number in range(len(contents))]
    for entry, content in zip(entries, contents, strict=True):
        (root / entry.path).write(content)
    (entry,) = join_files(
        root, entries, {entry.path: outline_of(Original(root, entry), Packing()) for entry in entries}
    )
    return Original(root, entry)


def test_files_of_two_rates_keep_their_times(tmp_path):
    original = joined(
        tmp_path, filmed(range(10), "matroska", rate=10), filmed(range(20), "matroska", rate=20, first=10)
    )
    with timeline_of(original, Packing(), no_tick, 60) as timeline:
        numbers = [number_of(frame.to_ndarray(format="gray")) for frame in timeline.frames]
    assert timeline.rate == 20 and numbers == [*sorted([*range(10)] * 2), *range(10, 30)]


@pytest.mark.parametrize("fault", ["cut short", "cannot be opened"])
def test_a_lost_part_is_named_and_the_next_file_is_read(tmp_path, fault):
    whole = filmed(range(100), "matroska")
    original = joined(tmp_path, whole, whole[: len(whole) // 2] if fault == "cut short" else whole, whole)
    if fault == "cannot be opened":
        (tmp_path / "1.mkv").unlink()
    reader = WindowReader({"rgb": Sampling(clips=1, frames=1, size=16)}, Packing(), Windowing(1, 1, 1))
    results = list(reader.read(original, "0.mkv").results)
    (skipped,) = (result for result in results if isinstance(result, Skipped))
    starts = {result.start for result in results if result is not skipped}
    assert "1.mkv" in skipped.reason and fault in skipped.reason
    assert starts >= {0, 1, 2, 8, 9, 10, 11} and 7 not in starts
