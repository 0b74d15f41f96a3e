"""A model file holds no single video's features, however few videos a class, a camera or a label has."""

import shutil

import numpy as np
import pytest
import safetensors.numpy
from scipy.spatial.distance import cdist

import vda_dist
from tests.support import train_inline
from vda_dist.evaluation.video_groups import group_videos, unit_rows


def rows_near_videos(run, *folders):
    """The stored tensors with a row that is five times nearer to a video than any other video is, in one block."""
    model = vda_dist.load(run)
    features = np.concatenate([model.describe(list(model.prepare(folder, 0)))[1] for folder in folders])
    tensors = safetensors.numpy.load_file(run / "model.safetensors")
    for name in [name for name in tensors if name.endswith("class_means") and name[:-11] + "mean" in tensors]:
        prefix = name.removesuffix("class_means")
        tensors[name] = tensors[name] / tensors.get(f"{prefix}scale") + tensors[f"{prefix}mean"]
    appearance_width = features.shape[1] - 648  # The motion comes last.
    videos = unit_rows(features[:, :appearance_width])
    to_other_videos = np.sort(cdist(videos, videos), 1)[:, 1]
    found = []
    for name, tensor in tensors.items():
        if tensor.size and tensor.ndim in (1, 2) and tensor.shape[-1] in (appearance_width, features.shape[1]):
            rows = unit_rows(np.atleast_2d(tensor)[:, :appearance_width])
            found += [name] * bool((cdist(rows, videos) < to_other_videos / 5).any())
    return found


@pytest.mark.parametrize("method", ["vda", "dann"])
def test_no_stored_row_is_near_a_video(default, videos, yard, tmp_path, method):
    source = shutil.copytree(videos / "source", tmp_path / "source")
    for label, kept in (("up", 1), ("down", 2)):
        for file in sorted((source / label).glob("*.mp4"))[kept:]:
            file.unlink()
    (tmp_path / "door").mkdir()
    shutil.copy(yard / "up/0012.mp4", tmp_path / "door")
    negative = min((videos / "target").rglob("*.mp4"))
    (tmp_path / "labels.csv").write_text(f"path,label\n{negative},none of these\n")
    settings = [f"method={method}", f"source={source}", f"target=[{videos / 'target'},{tmp_path / 'door'}]"]
    train_inline([*default, *settings, f"target_labels={tmp_path / 'labels.csv'}"], tmp_path / "run")
    assert rows_near_videos(tmp_path / "run", source, videos / "target", tmp_path / "door") == []
    assert not vda_dist.load(tmp_path / "run").predict(negative)[0].fits


def test_groups_are_of_several_similar_videos_of_one_class():
    scenes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], 5))
    features = np.r_[10.0 * scenes, 0, 0, 0][:, None] + np.random.default_rng(1).normal(size=(23, 8))
    groups = group_videos(features, np.r_[np.zeros(20, int), 1, 2, 2])
    expected = [[20, 21, 22], *(np.flatnonzero(scenes == scene).tolist() for scene in range(4))]
    assert sorted(sorted(group.tolist()) for group in groups) == sorted(expected)
    assert group_videos(features[:2]) == []
