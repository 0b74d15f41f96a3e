import io
import json
import os
import shutil
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset

from tests.support import pack_folder, snapshot
from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.inputs import DataInput
from vda_dist.data.packing import pack as packing
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import list_videos
from vda_dist.data.synthetic import encode
from vda_dist.video.entries import UnreadableVideo
from vda_dist.video.packed import transcode
from vda_dist.video.reading import container as containers


def decoded(content):
    with av.open(io.BytesIO(content)) as container:
        return list(container.decode(video=0))


def greys(levels, height=64, width=64):
    return np.broadcast_to(np.array(levels, np.uint8)[:, None, None, None], (len(levels), height, width, 3)).copy()


def test_the_stock_webdataset_reader_agrees_with_the_index(videos, tmp_path):
    dataset = pack_folder(videos / "source", tmp_path)
    shards = sorted(map(str, tmp_path.glob("*.tar")))
    samples = {sample["__key__"]: sample for sample in webdataset.WebDataset(shards, shardshuffle=False)}
    assert len(shards) > 1 and len(samples) == dataset.videos == 20
    index = dataset.index()
    for row, key in enumerate(dataset.column("key")):
        sample = samples[key]
        assert sample["mp4"] == index.read([row])[0]
        assert dataset.classes[int(sample["cls"])] == json.loads(sample["json"])["path"].split("/")[0]


def test_dalis_reader_opens_the_shards(videos, tmp_path):
    from nvidia.dali import fn, pipeline_def

    index = pack_folder(videos / "test", tmp_path).index()
    read = pipeline_def(lambda: fn.readers.webdataset(paths=[str(tmp_path / "shard-000000.tar")], ext=["mp4"]))
    (batch,) = read(batch_size=8, num_threads=1, device_id=None).run()
    assert {np.array(sample).tobytes() for sample in batch} == {index.read([row])[0] for row in range(8)}


@pytest.mark.parametrize(("codec", "size"), [("h264", (464, 256)), ("vp9", (464, 256))])
def test_the_packed_form(codec, size):
    levels = range(10, 210, 10)
    video = transcode.transcode(io.BytesIO(encode(greys(levels, 300, 540))), Packing(codec))
    frames = decoded(video.content)
    assert (video.frames, video.fps, video.aspect, (video.width, video.height)) == (20, 24, 1.8, size)
    assert [number for number, frame in enumerate(frames) if frame.key_frame] == [0, 8, 16]
    assert av.video.frame.PictureType.B not in {frame.pict_type for frame in frames}
    assert {frame.format.name for frame in frames} == {"yuv420p"}
    np.testing.assert_allclose([frame.to_ndarray(format="rgb24").mean() for frame in frames], levels, atol=3)


def test_a_fast_video_is_thinned_and_keeps_its_speed():
    video = transcode.transcode(io.BytesIO(encode(greys(range(0, 240, 10)), rate=60)), Packing())
    means = [frame.to_ndarray(format="rgb24").mean() for frame in decoded(video.content)]
    assert video.fps == 30
    np.testing.assert_allclose(means, range(0, 240, 20), atol=3)


def test_a_variable_rate_becomes_constant():
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as container:
        stream = container.add_stream("libx264", 10)
        stream.width = stream.height = 64
        for tenths, picture in zip((0, 1, 5, 6), greys([20, 80, 140, 200]), strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = tenths, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    video = transcode.transcode(io.BytesIO(buffer.getvalue()), Packing())
    means = [frame.to_ndarray(format="rgb24").mean() for frame in decoded(video.content)]
    np.testing.assert_allclose(means, [20, 80, 80, 80, 80, 140, 200], atol=3)


def test_limits_refuse_a_video(monkeypatch):
    content = encode(greys([0] * 48))
    for module, limit, value, message in [
        (transcode, "MAX_SECONDS", 1, "longer than the limit"),
        (containers, "MAX_SIDE", 32, "larger than"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(UnreadableVideo, match=message):
            patch.setattr(module, limit, value)
            transcode.transcode(io.BytesIO(content), Packing())


def test_bad_files_are_listed_and_equal_names_stay_apart(videos, tmp_path):
    folder = tmp_path / "in"
    good = sorted((videos / "test").rglob("*.mp4"))
    for name, content in {
        "a/clip.v1.mp4": good[0].read_bytes(),
        "b/clip.v1.mp4": good[1].read_bytes(),
        "b/copy.mp4": good[1].read_bytes(),
        "a/empty.mp4": b"",
        "a/text.mp4": b"hello " * 100,
        "a/cut.mp4": good[2].read_bytes()[:1500],
        "a/playlist.mp4": b"ffconcat version 1.0\nfile clip.v1.mp4\n",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    dataset = pack_folder(folder, tmp_path / "out")

    assert sorted(dataset.column("path")) == ["a/clip.v1.mp4", "b/clip.v1.mp4", "b/copy.mp4"]
    assert len(set(dataset.column("key"))) == 3
    assert len(set(dataset.groups())) == 2  # Copies must not be split between training and validation.
    reasons = {skipped.path: skipped.reason for skipped in dataset.skipped}
    assert reasons.pop("a/empty.mp4") == "the file is empty"
    assert set(reasons) == {"a/text.mp4", "a/cut.mp4", "a/playlist.mp4"}
    assert all("damaged or not a video" in reason for reason in reasons.values())
    assert Dataset.find(dataset.location) == dataset


def test_a_folder_of_only_bad_files_is_an_error(tmp_path):
    (tmp_path / "x.mp4").write_text("hello")
    with pytest.raises(UserError, match=r"No video .* can be read.*x\.mp4"):
        pack_folder(tmp_path, tmp_path / "out")


def test_an_interrupted_pack_is_no_dataset_and_resumes(videos, tmp_path):
    def dies_after_one(function, tasks):
        yield function(tasks[0])
        raise KeyboardInterrupt

    output = tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        pack_folder(videos / "source", output, run=dies_after_one)
    with pytest.raises(UserError, match="half-written"):
        DataInput.find("source", str(output), Packing())
    first_shard = (output / "shard-000000.tar").stat().st_ino
    assert (
        packing.already_packed(list_videos(Location.parse(videos / "source")), Location.parse(output), Packing())
        is None
    )
    pack_folder(videos / "source", output)
    pack_folder(videos / "source", tmp_path / "unbroken")
    assert (output / "shard-000000.tar").stat().st_ino == first_shard
    contents = [{p.name: c for p, c in snapshot(folder).items()} for folder in (output, tmp_path / "unbroken")]
    assert contents[0] == contents[1]


def test_a_change_that_keeps_size_and_modification_time_is_noticed(videos, tmp_path):
    file = shutil.copy(next((videos / "test").rglob("*.mp4")), tmp_path / "a.mp4")
    before, status = packing.signature_of(list_videos(Location.parse(tmp_path)), Packing()), file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:  # The file system's clock is coarse.
        file.write_bytes(bytes(status.st_size))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert packing.signature_of(list_videos(Location.parse(tmp_path)), Packing()) != before


def test_a_newer_or_incomplete_dataset_is_refused(videos, tmp_path):
    location = pack_folder(videos / "test", tmp_path).location
    (tmp_path / "shard-000000.tar").unlink()
    with pytest.raises(UserError, match=r"lacks shard-000000\.tar"):
        Dataset.find(location)
    (location / "manifest.json").write_json((location / "manifest.json").read_json() | {"version": 3})
    with pytest.raises(UserError, match="format version 3"):
        Dataset.find(location)


@pytest.mark.xdist_group("awkward")
def test_awkward_real_files(real_data, awkward_dataset):
    dataset = awkward_dataset
    assert [(skip.path, skip.reason) for skip in dataset.skipped] == [("multiple-aac-tracks.mp4", "it has no picture")]
    index, rows = dataset.index(), {path: row for row, path in enumerate(dataset.column("path"))}
    assert all(len(decoded(index.read([row])[0])) == index.frame_counts[row] for row in rows.values())
    assert index.frame_counts[rows["RATRACE_wave_f_nm_np1_fr_goo_37.avi"]] == 72
    assert index.aspects[rows["sar_2x1.mp4"]] == pytest.approx(32 / 9)

    with av.open(real_data / "awkward/nasa_13013_rotated.mp4") as container:
        frame = next(container.decode(video=0))
        upright = np.rot90(frame.to_ndarray(width=448, height=256, format="gray"), frame.rotation // 90)
    packed = decoded(index.read([rows["nasa_13013_rotated.mp4"]])[0])[0].to_ndarray(format="gray")
    assert np.abs(packed.astype(int) - upright).mean() < 5


def test_a_real_video_that_is_cut_short_is_skipped(real_data):
    content = (real_data / "awkward/v_Basketball_g01_c01.avi").read_bytes()
    with pytest.raises(UnreadableVideo, match=r"cut short|damaged"):
        transcode.transcode(io.BytesIO(content[: len(content) // 2]), Packing())


def test_a_matroska_file_with_sound_that_is_cut_short_is_skipped():
    buffer, noise = (
        io.BytesIO(),
        np.random.default_rng(0).integers(256, size=(100, 64, 64, 3), dtype=np.uint8),
    )
    with av.open(buffer, "w", format="matroska") as container:
        stream = container.add_stream("libx264", 25)
        stream.width = stream.height = 64
        container.add_stream("aac", 8000)
        for picture in [*(av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in noise), None]:
            container.mux(stream.encode(picture))
    content = buffer.getvalue()
    assert transcode.transcode(io.BytesIO(content), Packing()).frames == 100
    with pytest.raises(UnreadableVideo, match="cut short"):
        transcode.transcode(io.BytesIO(content[: len(content) // 2]), Packing())


def test_a_damaged_dataset_is_named(videos, tmp_path):
    dataset, shard = pack_folder(videos / "test", tmp_path), tmp_path / "shard-000000.tar"
    content = shard.read_bytes()
    for damaged, message in [
        (content[:9000].ljust(len(content), b"\0"), "damaged"),
        (content[:9000], "cut short"),
    ]:
        shard.write_bytes(damaged)
        with pytest.raises(UserError, match=f"{shard} is {message}"):
            dataset.index().read(range(8))
    (tmp_path / "index.parquet").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"index\.parquet is damaged"):
        dataset.index()


@pytest.mark.parametrize("has_sums", [True, False])
def test_a_changed_index_or_manifest_is_refused(videos, tmp_path, has_sums):
    """A dataset from before there were sums has only its fingerprints."""
    location = pack_folder(videos / "test", tmp_path).location
    if not has_sums:
        (tmp_path / "SHA256SUMS").unlink()
    assert Dataset.find(location).videos == 8
    index, manifest = pq.read_table(tmp_path / "index.parquet"), (tmp_path / "manifest.json").read_bytes()
    for changed in (manifest.replace(b'"left"', b'"lefu"'), manifest[:100], bytes(len(manifest))):
        (tmp_path / "manifest.json").write_bytes(changed)
        with pytest.raises(UserError, match=r"manifest\.json is"):
            Dataset.find(location)
    (tmp_path / "manifest.json").write_bytes(manifest)
    relabelled = index.set_column(index.schema.get_field_index("label"), "label", [["up"] * 8])
    pq.write_table(relabelled, tmp_path / "index.parquet")
    with pytest.raises(UserError, match=r"index\.parquet is damaged"):
        Dataset.find(location)


def test_some_rows_of_a_dataset_are_a_dataset(videos, tmp_path):
    whole = pack_folder(videos / "test", tmp_path).select(ClassMap.parse("[up,down,left]"))
    some = whole.take([4, 1, 5]).take([0, 2])
    assert some.column("path") == [whole.column("path")[row] for row in (1, 5)]
    assert some.index().read([0, 1]) == whole.index().read([1, 5])
    assert len({whole.fingerprint, some.fingerprint, whole.take([1, 4]).fingerprint}) == 3


def test_a_cached_folder_reports_todays_skipped_files(videos, tmp_path):
    folder, cache = shutil.copytree(videos / "test/up", tmp_path / "in"), Location.parse(tmp_path / "cache")
    (folder / "empty.mp4").touch()
    DataInput.find("target", str(folder), Packing()).open(cache, thread_map, ignore)
    (folder / os.fsdecode(b"caf\xe9.mp4")).touch()
    cached = DataInput.find("target", str(folder), Packing()).ready(cache)
    assert [skipped.path for skipped in cached.skipped] == ["caf\ufffd.mp4", "empty.mp4"]
