"""`vda cache`: listing, pruning, removing one dataset, and the bound."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vda_dist
from tests.data.cache.test_paying_once import FROZEN, opened
from tests.support import ALONE, pack_folder, snapshot, train_inline
from vda_dist.cli.main import app
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.core.sizes import parse_size
from vda_dist.core.storage import Location
from vda_dist.data.cache.holds import holding

HASH = "0123456789abcdef" * 2
EARLIER = [f"datasets/{HASH}/shard-000000.tar", f"features/{HASH}/view-0/shard-000001.tar", f"sheets/{HASH}.jpg"]
EARLIER += [f"boxes/{HASH}/part-000000.npy", f"records/videos/{HASH}/.{HASH}.partial"]
USERS = ["notes.txt", "datasets/mine/shard-000000.tar", f"datasets/{HASH}/mine.mp4", "weights/best.safetensors"]


@pytest.fixture(scope="module")
def filled(settings, videos, tmp_path_factory):
    """A cache after one run. The source was used before the target."""
    folder = tmp_path_factory.mktemp("filled")
    train_inline([*settings, *FROZEN, f"cache={folder / 'cache'}"], folder / "run")
    shutil.rmtree(folder / "cache/weights", ignore_errors=True)
    return folder / "cache"


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def names(cache):
    return [Path(data.name).name for data in vda_dist.list_cache(cache).data]


def vda(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


def test_it_lists_data_by_name_with_the_sizes_on_disk(cache, videos):
    (cache / "weights").mkdir()
    (cache / f"weights/{HASH * 2}.safetensors").write_bytes(bytes(1000))
    listed = json.loads(vda("cache", "--json", "--cache", cache))
    assert [data["name"] for data in listed["data"]] == [str(videos / "target"), str(videos / "source")]
    on_disk = sum(len(content) for file, content in snapshot(cache).items() if file.name != "CACHEDIR.TAG")
    assert (listed["bytes"], listed["backbones"], listed["leftovers"]) == (on_disk, 1000, 0)
    assert sum(data["bytes"] for data in listed["data"]) == pytest.approx(on_disk - 1000, abs=20)
    assert all(data["videos"] and data["features"] and not data["in_use"] for data in listed["data"])
    assert str(videos / "source") in (text := vda("cache", "--cache", cache)) and "backbones" in text
    assert (cache / "CACHEDIR.TAG").read_text().startswith("Signature: 8a477f597d28d172789f06886806bc55")


def test_prune_frees_the_oldest_first_and_no_file_of_a_user(cache):
    for name in [*EARLIER, *USERS, f"weights/{HASH * 2}.safetensors"]:
        Location.parse(cache / name).write(b"x" * 100)
        os.utime(cache / name, (time.time() - 3600,) * 2)
    target = vda_dist.list_cache(cache).data[0]
    assert "Freed" in vda("cache", "prune", "--keep", f"{1.2 * target.bytes / 1000:.1f}kB", "--cache", cache)
    assert names(cache) == ["target"] and vda_dist.list_cache(cache).bytes <= 1.2 * target.bytes
    assert vda_dist.prune_cache(cache=cache).left == 0
    assert {str(file.relative_to(cache)) for file in snapshot(cache)} == {*USERS, "CACHEDIR.TAG"}


def test_a_users_folder_is_not_tagged(videos, tmp_path):
    Location.parse(tmp_path / "inputs/mine.mp4").write(b"x")
    opened(videos / "test/up", tmp_path)
    assert list(tmp_path.rglob("CACHEDIR.TAG")) == [tmp_path / "records/CACHEDIR.TAG"]


def test_a_running_job_keeps_its_data_and_a_dead_one_does_not(videos, tmp_path):
    opened(videos / "test", tmp_path)
    with holding(Location.parse(tmp_path)) as hold:
        index = opened(videos / "test/up", tmp_path).index()  # Its videos share a shard with the others.
        expected, left_behind = index.read([0, 1]), hold.file.read_json()
        with pytest.raises(UserError, match="A running job uses these videos"):
            vda_dist.remove_from_cache(videos / "test", tmp_path)
        vda_dist.prune_cache(cache=tmp_path)
        assert [(data.name, data.in_use) for data in vda_dist.list_cache(tmp_path).data] == [
            (str(videos / "test/up"), True)
        ]
        stored = b"".join(snapshot(tmp_path).values())
        assert all(video in stored for video in expected) and index.read([0, 1]) == expected
    hold.file.write_json(left_behind | {"renewed": time.time() - 3600})
    assert vda_dist.prune_cache(cache=tmp_path).left == 0


@pytest.mark.parametrize("remote", [False, True])
def test_removed_videos_are_gone_from_shards_that_they_shared(videos, tmp_path, request, remote):
    cache = request.getfixturevalue("s3") if remote else Location.parse(tmp_path)
    whole = opened(videos / "test", str(cache))
    contents = dict(zip(whole.column("path"), whole.index().read(range(8)), strict=True))
    opened(videos / "test/up", str(cache))
    with pytest.raises(UserError, match="holds nothing of"):
        vda_dist.remove_from_cache(videos / "test/u", str(cache))
    assert vda_dist.remove_from_cache(videos / "test/up", str(cache)).removed == [str(videos / "test/up")]
    stored = b"".join((cache / path).read() for path in cache.walk())
    assert {path for path, video in contents.items() if video not in stored} == {"up/0006.mp4", "up/0007.mp4"}
    assert len(set(opened(videos / "test", str(cache)).index().read(range(8)))) == 8


@pytest.mark.parametrize("packed", [False, True])
def test_remove_takes_the_windows_that_a_list_has_cut_from_the_videos(videos, tmp_path, packed):
    camera, cache = videos / "test", tmp_path / "cache"
    if packed:
        pack_folder(camera, camera := tmp_path / "packed")
    rows = [f"up/0006.mp4,0.2,0.7,{camera}", f"up/0015.mp4,0.2,0.7,{videos / 'source'}"]
    (tmp_path / "labels.csv").write_text("\n".join(["path,start,end,videos_folder", *rows]))
    opened(camera, cache)
    labelled = opened(tmp_path / "labels.csv", cache)
    contents = dict(zip(labelled.column("path"), labelled.index().read([0, 1]), strict=True))
    vda_dist.remove_from_cache(camera, cache)
    stored = b"".join(snapshot(cache).values())
    assert [Path(path).name for path, video in contents.items() if video in stored] == ["0015.mp4"]


def test_remove_takes_the_features_too(cache, videos):
    source = vda_dist.list_cache(cache).data[1]
    assert f"Removed {videos / 'target'}" in vda("cache", "--cache", cache, "remove", videos / "target")
    assert vda_dist.list_cache(cache).bytes == pytest.approx(source.bytes, rel=0.05) and names(cache) == ["source"]
    vda_dist.remove_from_cache(videos, cache)
    assert list(snapshot(cache)) == [cache / "CACHEDIR.TAG"]


def test_the_bound_frees_all_but_the_jobs_own(settings, videos, cache, tmp_path, monkeypatch):
    camera, events = shutil.copytree(videos / "test", tmp_path / "camera"), []
    settings = [*settings, ALONE, *FROZEN, f"target={camera}", f"cache={cache}"]
    train_inline([*settings, "sampling.clips=3"], tmp_path / "first")
    for file in cache.glob("records/features/*/used"):
        os.utime(file, (0, 0))
    before = vda_dist.list_cache(cache).data[0]
    shutil.rmtree(camera / "up")
    monkeypatch.setenv("VDA_CACHE_LIMIT", "1kB")
    train_inline(settings, tmp_path / "second", events.append)
    assert names(cache) == ["camera", "source"] and len(list(cache.glob("records/features/*"))) == 1
    assert 0 < vda_dist.list_cache(cache).data[0].videos < 0.9 * before.videos
    assert any(isinstance(each, Note) and "were freed" in each.text for each in events)
    shards = set(cache.glob("records/*/*/*.*"))
    train_inline(settings, tmp_path / "third")
    assert set(cache.glob("records/*/*/*.*")) == shards


def test_sizes_as_people_write_them():
    sizes = ["0", "20GB", " 1.5 tb", "500M", "1GiB", 7]
    assert [parse_size(size, "") for size in sizes] == [0, 20 * 10**9, 15 * 10**11, 5 * 10**8, 2**30, 7]
    for size in ("", "lots", "-1GB", "1,5GB", "5 GB please"):
        with pytest.raises(UserError, match=r"--keep: .* is not a size"):
            parse_size(size, "--keep")
