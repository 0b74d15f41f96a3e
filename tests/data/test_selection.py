"""Class maps on whole runs, balanced sampling, and what training warns of."""

import shutil

import numpy as np
import pytest

from tests.support import assert_same_weights, final_weights, pack_folder, snapshot, train_inline
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.data.domains import SOURCE
from vda_dist.data.loading.plan import balanced_rows_at
from vda_dist.data.loading.split import Split
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.inference.predictor import Predictor


def test_a_packed_source_is_cut_and_joined_without_repacking_as_a_raw_one_is(method_alone, videos, tmp_path):
    (tmp_path / "map.csv").write_text("from,to\nup,vertical\ndown,vertical\nleft,left\n")
    packed = pack_folder(videos / "source", tmp_path / "packed")
    settings = [
        *method_alone,
        f"classes={tmp_path / 'map.csv'}",
        f"test={videos / 'test'}",
        "backbone.frozen=true",
        "train.balance=true",
        "pack.copy=false",
    ]
    before = snapshot(tmp_path / "packed")
    result = train_inline([*settings, f"source={packed.location}"], tmp_path / "view")
    train_inline(settings, tmp_path / "raw")
    assert (result["classes"], result["videos"]["target"], result["test"]["videos"]) == (["vertical", "left"], 12, 6)
    assert_same_weights(final_weights(tmp_path / "view"), final_weights(tmp_path / "raw"), tolerance=0)
    assert snapshot(tmp_path / "packed") == before

    (tmp_path / "map.csv").unlink()
    assert Predictor(tmp_path / "view").evaluate(videos / "test").top1 == result["test"]["top1"]
    assert packed.select(ClassMap.parse("[up]")).fingerprint != packed.select(ClassMap.parse("[down]")).fingerprint
    with pytest.raises(UserError, match="names 'sideways'"):
        train_inline([*settings, "classes=[up,sideways]"], tmp_path / "other")


@pytest.mark.parametrize("seed", range(5))
def test_balanced_draws_meet_each_class_equally_and_every_video_in_time(seed):
    labels = np.random.default_rng(seed).choice(4, 80, p=[0.8, 0.1, 0, 0.1])
    split = Split(SOURCE, {}, np.arange(10, 80), labels)
    rows = split.rows[balanced_rows_at(seed, "source", np.arange(3000), split.places_by_class)]
    assert np.bincount(labels[rows]).tolist() == [1000, 1000, 0, 1000]
    assert set(rows) == set(split.rows)
    assert (
        split.rows[balanced_rows_at(seed, "source", np.arange(100, 107), split.places_by_class)] == rows[100:107]
    ).all()


def test_groups_are_numbered_as_they_appear_and_copies_share_one(videos, tmp_path):
    folder = shutil.copytree(videos / "test/up", tmp_path / "in")
    shutil.copytree(videos / "test/down", folder, dirs_exist_ok=True)
    shutil.copy(folder / "0006.mp4", folder / "copy.mp4")
    (folder / "list.csv").write_text("path,group\n0000.mp4,a\n0001.mp4,a\n0006.mp4,\n0007.mp4,\ncopy.mp4,\n")
    dataset = pack_folder(folder / "list.csv", tmp_path / "out")
    groups = dict(zip(dataset.column("path"), dataset.groups().tolist(), strict=True))
    assert groups["0000.mp4"] == groups["0001.mp4"] and groups["0006.mp4"] == groups["copy.mp4"]
    assert list(dict.fromkeys(groups.values())) == [0, 1, 2]


def test_training_warns_of_shared_videos_thin_classes_and_misspelt_labels(settings, videos, tmp_path):
    source = shutil.copytree(videos / "source", tmp_path / "source")
    (source / "rare").mkdir()
    shutil.copy(videos / "test/up/0006.mp4", source / "rare/renamed.mp4")
    (tmp_path / "map.csv").write_text("from,to\nup,vertical\ndwon,vertical\nrare,rare\n")
    events = []
    own = [f"source={source}", f"test={videos / 'test'}", f"classes={tmp_path / 'map.csv'}"]
    train_inline([*settings, *own], tmp_path / "run", events.append)
    warnings = [event.text for event in events if isinstance(event, Note) and event.warning]
    assert len(warnings) == 3
    assert "dwon" in warnings[0] and "very few videos of rare (1)" in warnings[1]
    assert "1 test videos are also in the source" in warnings[2] and "up/0006.mp4" in warnings[2]
