"""Segments, folders of frames, other people's shards, awkward files, and decoders that die."""

import io
import json
import os
import signal
import struct
import tarfile
import time

import av
import numpy as np
import pytest
import webdataset
from PIL import Image

from tests.data.packing.test_packing import decoded
from tests.support import pack_folder
from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.data.packing import packer
from vda_dist.data.sources.listing import list_videos
from vda_dist.video import decode_subprocess as isolation
from vda_dist.video.entries import Span, UnreadableVideo
from vda_dist.video.originals import pack_original
from vda_dist.video.packed.transcode import transcode


def counting(count):
    """Frame n has the grey level n."""
    return np.arange(count, dtype=np.uint8)[:, None, None, None] * np.ones((64, 64, 3), np.uint8)


def encoded(frames, container_format, codec, rate=20):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container_format) as container:
        stream = container.add_stream(codec, rate, {"g": "24", "qmax": "2", "crf": "8"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def levels(content):
    return np.array([frame.to_ndarray(format="rgb24").mean() for frame in decoded(content)])


@pytest.mark.parametrize(
    ("container", "codec"),
    [("mp4", "libx264"), ("matroska", "libx264"), ("avi", "mpeg4"), ("mpegts", "libx264"), ("mpeg", "mpeg2video")],
)
def test_a_segment_has_the_frames_of_its_times(container, codec):
    content = encoded(counting(240), container, codec)
    for start, end in [(0, 1), (0.5, 2), (4.1, 5.35), (11, 12.5)]:
        found = levels(transcode(io.BytesIO(content), Packing(), Span(start, end)).content)
        np.testing.assert_allclose(found, np.arange(round(20 * start), min(round(20 * end), 240)), atol=3)
    with pytest.raises(UnreadableVideo, match=r"ends at 1[12]\.\d seconds"):
        transcode(io.BytesIO(content), Packing(), Span(20, 22))
    assert transcode(io.BytesIO(content), Packing(), Span(100, 111, perhaps_cut=True)).frames == 240
    assert transcode(io.BytesIO(content), Packing(), Span(2, 4, perhaps_cut=True)).frames == 40


def test_folders_of_frames_are_videos_in_the_order_of_their_numbers(tmp_path):
    for name, ending in (("walk/a", "jpg"), ("run/b", "png"), ("run/bad", "jpg")):
        (tmp_path / "in" / name).mkdir(parents=True)
        for number, frame in enumerate(counting(240)[::20], start=1):
            Image.fromarray(frame).save(tmp_path / f"in/{name}/img_{number}.{ending}")
    Image.fromarray(counting(1)[0]).save(tmp_path / "in/walk/a/flow_x_1.jpg")
    (tmp_path / "in/run/bad/img_5.jpg").write_text("hello")
    dataset = pack_folder(tmp_path / "in", tmp_path / "out")
    assert sorted(zip(dataset.column("path"), dataset.column("label"), strict=True)) == [
        ("run/b", "run"),
        ("walk/a", "walk"),
    ]
    assert [(skip.path, skip.reason) for skip in dataset.skipped] == [("run/bad", "its frame img_5.jpg is damaged")]
    for content in dataset.index().read(range(2)):
        np.testing.assert_allclose(levels(content), np.arange(0, 240, 20), atol=4)


def test_other_peoples_shards_are_read_without_their_pickles(videos, tmp_path):
    (tmp_path / "in").mkdir()
    files = sorted(videos.glob("test/*/*.mp4"))
    with webdataset.TarWriter(str(tmp_path / "in/part-0.tar"), encoder=False) as shard:
        for number, file in enumerate(files):
            label = {"cls": b"007"} if number % 2 else {"json": json.dumps({"label": "up"}).encode()}
            shard.write(
                {"__key__": f"../{number}", "video.mp4": file.read_bytes(), "pyd": b"cos\nabort\n(tR.", **label}
            )
    (tmp_path / "in/cut.tar").write_bytes((tmp_path / "in/part-0.tar").read_bytes()[:3000])
    dataset, plain = pack_folder(tmp_path / "in", tmp_path / "out"), pack_folder(videos / "test", tmp_path / "plain")
    assert (dataset.fingerprint, dataset.classes) == (plain.fingerprint, ["007", "up"])
    assert [skip.path for skip in dataset.skipped] == ["cut.tar"]


def test_a_shard_that_ends_early_is_reported(videos, tmp_path):
    whole = (pack_folder(videos / "test", tmp_path / "packed").location / "shard-000000.tar").read()
    with tarfile.open(fileobj=io.BytesIO(whole)) as tar:
        (tmp_path / "cut.tar").write_bytes(whole[: tar.getmembers()[9].offset + 100])
    listing = list_videos(Location.parse(tmp_path / "cut.tar"))
    assert [skip.reason for skip in listing.skipped] == ["it is damaged or cut short after 3 videos"]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [((-1, 0, 0, 1), np.fliplr), ((1, 0, 0, -1), np.flipud), ((0, 1, 1, 0), np.transpose), ((0, -1, 1, 0), np.rot90)],
)
def test_a_mirrored_video_is_packed_as_it_is_shown(matrix, shown):
    corners = np.array([[0, 80], [160, 240]], np.uint8)
    content = bytearray(encoded(np.stack([corners.repeat(32, 0).repeat(32, 1)] * 3, -1)[None], "mp4", "libx264"))
    struct.pack_into(">5i", content, content.find(b"tkhd") + 44, *(65536 * n for n in (*matrix[:2], 0, *matrix[2:])))
    picture = decoded(transcode(io.BytesIO(content), Packing()).content)[0].to_ndarray(format="rgb24")
    np.testing.assert_allclose(picture[16::32, 16::32, 0], shown(corners), atol=5)


def treacherous(root, entry, settings, tick):
    if entry.path == "up/0006.mp4":
        os.kill(os.getpid(), signal.SIGSEGV)
    if entry.path == "left/0002.mp4":
        time.sleep(600)
    return pack_original(root, entry, settings, tick)


@pytest.mark.slow
def test_a_decoder_that_crashes_or_hangs_costs_only_its_file(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "pack_original", treacherous)
    monkeypatch.setattr(isolation, "TIMEOUT_SECONDS", 3)
    dataset = pack_folder(videos / "test", tmp_path)
    assert dataset.videos == 6
    assert [(skip.path, skip.reason) for skip in dataset.skipped] == [
        ("left/0002.mp4", "its decoder hung for 3 seconds"),
        ("up/0006.mp4", "its decoder crashed (Segmentation fault)"),
    ]


@pytest.mark.xdist_group("awkward")
def test_every_awkward_file_keeps_its_shape_speed_and_colours(real_data, awkward_dataset):
    """Against each original's first frame, turned and converted by other means, and its own clock."""
    dataset = awkward_dataset
    rows = dataset.table("path", "frames", "fps", "aspect").to_pylist()
    assert len(rows) == len(list((real_data / "awkward").iterdir())) - 1
    for row, content in zip(rows, dataset.index().read(range(len(rows))), strict=True):
        with av.open(real_data / "awkward" / row["path"], metadata_errors="ignore") as container:
            stream = container.streams.video[0]
            frames = [(frame.time or 0, frame if not at else None) for at, frame in enumerate(container.decode(stream))]
            first, period = frames[0][1], float(1 / (stream.average_rate or stream.guessed_rate))
            stated = float((stream.duration or 0) * stream.time_base)  # At a variable rate, the last frame may stay.
            shape = float(first.width * (stream.sample_aspect_ratio or 1) / first.height)
        turns, times = first.rotation // 90, [time for time, _ in frames]
        assert row["aspect"] == pytest.approx(shape ** (-1 if turns % 2 else 1)), row
        assert row["frames"] / row["fps"] == pytest.approx(
            stated if "vfr" in row["path"] else max(times) - min(times) + period, abs=0.15
        ), row

        options = {
            "src_colorspace": "ITU709" if first.colorspace == 1 else "ITU601",
            "src_color_range": first.color_range,
        }
        expected = np.rot90(
            np.asarray(Image.fromarray(first.to_ndarray(format="rgb24", **options)).resize((16, 16))), turns
        )
        found = np.asarray(decoded(content)[0].to_image().resize((16, 16)))
        if "hdr" not in row["path"]:  # Its tones are mapped, which a plain conversion does not do.
            assert np.abs(found.astype(int) - expected).mean() < 4, row
