"""A copied video gives the frames that FFmpeg decodes from its original, and what cannot is encoded."""

import io
import json
import math
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
import webdataset

import vda_dist
from tests.support import pack_folder
from vda_dist.config.schema import Packing
from vda_dist.core.distributed import CPU
from vda_dist.core.events import ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.decoding.check import compare_with_pyav
from vda_dist.data.decoding.decoder import DecodeSettings
from vda_dist.data.decoding.factory import build_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.data.packing import packer
from vda_dist.training import rank_checks
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original, timeline_of
from vda_dist.video.packed.copying import copy_packets
from vda_dist.video.packed.excerpts import excerpt
from vda_dist.video.packed.pictures import decode_pictures
from vda_dist.video.packed.transcode import transcode
from vda_dist.video.reading.container import VideoFile
from vda_dist.video.reading.timeline import no_tick
from vda_dist.video.reading.upright import upright_frames
from vda_dist.video.views import Views

FRAMES = 40
WANTED = ([0], [FRAMES - 1], [3, 4, 5], [2, 13, 26, 27, 38], list(range(FRAMES)))


def filmed(x264="", codec="libx264", form="mp4", side=64, pixels="yuv420p", rate=25, times=range(FRAMES), **more):
    """A texture that drifts, so that frames differ and are predicted from each other. It has B-frames by default."""
    squares = np.random.default_rng(0).integers(200, size=(side // 4 + 20, side // 4 + 20, 1))
    texture = (squares + np.array([50, 20, 0])).astype(np.uint8).repeat(4, 0).repeat(4, 1)
    buffer = io.BytesIO()
    options = {"g": "12"} | more.get("options", {})
    if codec == "libx264":
        options["x264-params"] = f"b-adapt=0:scenecut=0:threads=1:{x264}"
    with av.open(buffer, "w", format=form) as container:
        stream = container.add_stream(codec, rate, options)
        stream.width, stream.height, stream.pix_fmt = side, side, pixels
        if "rotation" in more:
            stream.set_display_rotation(more["rotation"])
        sound = container.add_stream("aac", 8000, layout="mono") if more.get("sound") else None
        for number, time in enumerate(times):
            picture = np.ascontiguousarray(texture[number : number + side, :side])
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 12800), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode(None)])
    return buffer.getvalue()


def copied(content, codec="h264", span=None):
    return copy_packets(VideoFile(io.BytesIO(content)), Packing(codec), span, no_tick)


def decoded(content):
    with av.open(io.BytesIO(content)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def whole_frames(numbers):
    return Views(np.array([[numbers]]), np.array([[0.0, 0, 1, 1]]), np.zeros(1, bool))


def plain_pixels(side):
    return DecodeSettings(side, (0.0,) * 3, (1 / 255,) * 3, CPU, 1)


def read(video, numbers):
    clips = build_decoder("pyav", plain_pixels(video.width))([video.content], whole_frames(numbers))
    return clips[0, 0].movedim(1, -1).round().byte().numpy()


COPIED = {
    "a pyramid of B-frames": {"x264": "bframes=7:ref=5"},
    "no B-frames": {"x264": "bframes=0"},
    "open groups of pictures": {"x264": "open-gop=1:keyint=10"},
    "a gradual refresh": {"x264": "intra-refresh=1"},
    "several slices": {"x264": "slices=3"},
    "sides that 16 does not divide": {"side": 70},
    "Matroska": {"form": "matroska"},
    "sound": {"sound": True},
    "a late start": {"times": range(50, 50 + FRAMES)},
    "VP9 with hidden frames": {"codec": "libvpx-vp9", "form": "webm", "side": 128, "options": {"auto-alt-ref": "1"}},
}
ENCODED = {
    "a turn": {"rotation": 90},
    "10 bits": {"pixels": "yuv420p10le"},
    "4:4:4": {"pixels": "yuv444p"},
    "lossless": {"x264": "qp=0"},
    "full range": {"options": {"color_range": "pc"}},
    "BT.709": {"options": {"colorspace": "bt709"}},
    "HDR": {"options": {"color_trc": "arib-std-b67"}},
    "interlacing": {"x264": "interlaced=1"},
    "60 frames a second": {"rate": 60},
    "a pause": {"times": [*range(20), *range(25, 25 + FRAMES - 20)]},
    "an edit list that hides frames": {"times": range(-5, FRAMES - 5)},
    "a transport stream": {"form": "mpegts"},
    "AVI, which has no times": {"form": "avi"},
    "another codec": {"codec": "mpeg4"},
    "too small for NVDEC": {"side": 48},
    "too large": {"side": 784, "times": range(2)},
}


@pytest.mark.parametrize("kind", COPIED)
def test_a_copy_gives_exactly_the_originals_frames(kind):
    original = filmed(**COPIED[kind])
    video, expected = copied(original, "vp9" if "VP9" in kind else "h264"), decoded(original)
    assert (video.frames, video.fps) == (FRAMES, 25)
    with av.open(io.BytesIO(video.content)) as container:
        assert len(container.streams) == 1
    np.testing.assert_array_equal(decoded(video.content), expected)
    for numbers in WANTED:
        np.testing.assert_array_equal(read(video, numbers), expected[numbers])
        part, places = excerpt(video.content, numbers)  # DALI is given this, and counts its frames from the first.
        np.testing.assert_array_equal(decoded(part)[places], expected[numbers])


def test_frames_that_nothing_depends_on_are_not_decoded():
    video = copied(filmed("bframes=3:b-pyramid=none:keyint=100"))
    part, _ = excerpt(video.content, [37])
    assert len(decoded(part)) == 12  # The key frame, ten P-frames and the wanted B-frame


@pytest.mark.parametrize("codec", ["vp9", "h264"])
def test_dali_reads_copies_as_pyav_does(codec):
    if codec == "h264" and not torch.cuda.is_available():
        pytest.skip("DALI reads H.264 only on a GPU.")
    kinds = [kind for kind in COPIED if ("VP9" in kind) == (codec == "vp9")]
    settings = DecodeSettings(64, (0.0,) * 3, (1.0,) * 3, CPU if codec == "vp9" else torch.device("cuda", 0), 1)
    for kind in kinds:
        compare_with_pyav(settings, [copied(filmed(**COPIED[kind]), codec).content], whole_frames(WANTED[3]))


@pytest.mark.parametrize("kind", ENCODED)
def test_what_a_decoder_would_show_otherwise_is_not_copied(kind):
    assert copied(filmed(**ENCODED[kind])) is None


def test_a_segment_is_copied_only_if_it_is_the_whole_file():
    original = filmed()
    assert copied(original, span=Span(0.2, 1.0)) is None
    assert copied(original, span=Span(30.0, 32.0, perhaps_cut=True)).frames == FRAMES


def test_a_damaged_file_is_copied_only_if_every_frame_can_be_read():
    """A decoder conceals a wrong byte within a picture, and the encoder then takes that file too."""
    original, random, outcomes = filmed(), np.random.default_rng(0), set()
    with av.open(io.BytesIO(original)) as container:
        places = [(entry.pos, entry.size) for entry in container.streams.video[0].index_entries]
    for start, size in places:
        content = bytearray(original)
        content[start + random.integers(min(size, 16))] ^= 1 << random.integers(8)
        video = copied(bytes(content))
        outcomes.add(video is None)
        if video:
            assert transcode(io.BytesIO(content), Packing()).frames == video.frames
            assert all(len(read(video, numbers)) == len(numbers) for numbers in WANTED)
    assert outcomes == {False, True}
    start, size = max(places[1:], key=lambda place: place[1])
    assert copied(original[: start + size - 20] + bytes(16) + original[start + size - 4 :]) is None


def test_copies_of_awkward_files_give_the_frames_that_prediction_takes_from_the_originals(real_data):
    names = []
    for file in [*real_data.glob("awkward/*"), *real_data.glob("field/*/clip.*"), min(real_data.glob("kinetics/*"))]:
        content = file.read_bytes()
        if not (video := copied(content) or copied(content, "vp9")):
            continue
        names.append(file.name)
        with timeline_of(Original(content, Entry(file.name, "")), Packing(), no_tick, math.inf) as timeline:
            frames = list(upright_frames(timeline, video.height))
        assert (video.frames, video.fps, video.aspect) == (len(frames), float(timeline.rate), frames[0].aspect)
        for number, picture in decode_pictures(video.content, range(1, video.frames, 11)).items():
            np.testing.assert_array_equal(picture, frames[number].pixels())
    assert {"sar_2x1.mp4", "test_non_zero_start.mp4", "testsrc2_vp9.webm", "clip.mkv"} <= set(names)


@pytest.fixture
def mixed(tmp_path):
    (folder := tmp_path / "in/walk").mkdir(parents=True)
    (folder / "plain.mp4").write_bytes(filmed())
    (folder / "turned.mp4").write_bytes(filmed(rotation=90))
    whole = filmed(form="matroska")
    (folder / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    return folder.parent


def test_pack_copies_what_it_can_and_says_so_in_the_format(mixed, tmp_path):
    summary = vda_dist.pack(mixed, tmp_path / "copied", ignore, copy=True)
    assert (summary.videos, summary.copied) == (2, 1)
    assert summary.skipped == pack_folder(mixed, tmp_path / "encoded").skipped != []
    manifests = [json.loads((tmp_path / name / "manifest.json").read_text()) for name in ("copied", "encoded")]
    assert [(manifest["version"], "copy" in manifest["packing"]) for manifest in manifests] == [(2, True), (1, False)]
    samples = webdataset.WebDataset([str(tmp_path / "copied/shard-000000.tar")], shardshuffle=False)
    (plain,) = (sample for sample in samples if json.loads(sample["json"])["copied"])
    assert plain["cls"] == b"0"
    np.testing.assert_array_equal(decoded(plain["mp4"]), decoded(filmed()))
    with pytest.raises(vda_dist.UserError, match="holds a different dataset"):
        vda_dist.pack(mixed, tmp_path / "copied", ignore)


def test_a_rank_tries_dali_on_videos_of_both_forms(mixed, tmp_path):
    for number in range(6):
        (mixed / f"walk/{number}.mp4").write_bytes(filmed(times=range(10 + number)))
    dataset = pack_folder(mixed, tmp_path / "copied", copy=True)
    assert np.array(dataset.column("copied"))[rank_checks._rows_of_both_forms(dataset)].tolist() == [True, True, False]


def in_the_cache(folder, cache, copy):
    return DataInput.find("source", str(folder), Packing(copy=copy)).open(Location.parse(cache), thread_map, ignore)


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_the_cache_keeps_copies_apart_and_encodes_no_video_twice(mixed, tmp_path, monkeypatch, order):
    real, encoded = packer.with_retry, []

    def counting(root, entry, read):
        encoded.extend([entry.path] * (packer.pack_original in read.args))
        return real(root, entry, read)

    monkeypatch.setattr(packer, "with_retry", counting)
    datasets = {copy: in_the_cache(mixed, tmp_path / "cache", copy) for copy in order}
    assert sorted(encoded) == ["walk/cut.mkv", "walk/plain.mp4", "walk/turned.mp4"]
    assert datasets[True].fingerprint != datasets[False].fingerprint
    same_features = datasets[True].index().picture_keys == datasets[False].index().picture_keys
    assert same_features.tolist() == [path == "walk/turned.mp4" for path in datasets[True].column("path")]


def test_a_lost_copy_is_copied_again(mixed, tmp_path):
    index = in_the_cache(mixed, tmp_path / "cache", copy=True).index()
    expected = index.read([0, 1])
    for shard in tmp_path.glob("cache/records/videos/*/*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    assert index.read([0, 1]) == expected


def test_stock_readers_open_the_caches_shards_and_find_no_label(mixed, tmp_path):
    from nvidia.dali import fn, pipeline_def

    expected = set(in_the_cache(mixed, tmp_path / "cache", copy=True).index().read([0, 1]))
    (shard,) = tmp_path.glob("cache/records/videos/*/*.tar")
    samples = list(webdataset.WebDataset([str(shard)], shardshuffle=False))
    assert {sample["mp4"] for sample in samples} == expected
    assert {json.loads(sample["json"])["copied"] for sample in samples} == {False, True}
    assert b"walk" not in shard.read_bytes() and not any("cls" in sample for sample in samples)
    reader = pipeline_def(lambda: fn.readers.webdataset(paths=[str(shard)], ext=["mp4"]))
    (batch,) = reader(batch_size=4, num_threads=1, device_id=None).run()
    assert {np.array(sample).tobytes() for sample in batch} == expected
