"""The default as users get it: the published X-CLIP, on a few real videos of four HMDB51 classes."""

import re

import pytest
from huggingface_hub import hf_hub_download

from tests.support import configure, train_inline

pytestmark = pytest.mark.slow
CLASSES = ["dribble", "fall_floor", "kick_ball", "push"]


@pytest.fixture(scope="module")
def lists(real_data, tmp_path_factory):
    """Lists of 16 clips by day, and of 16 from other films that are darkened. Each takes every ninth of a class."""
    try:
        hf_hub_download(configure([]).backbone.weights, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the published X-CLIP cannot be downloaded: {error}")
    folder = tmp_path_factory.mktemp("hmdb")
    for light in ("day", "night"):
        videos = real_data.resolve() / "hmdb10" / light / "train"
        rows = [f"{file},{name}" for name in CLASSES for file in sorted((videos / name).iterdir())[::9]]
        (folder / f"{light}.csv").write_text("\n".join(["path,label", *rows]))
    return folder


def test_class_names_alone_classify_real_videos(lists, tmp_path):
    """It gets 11 of 16 right. Guessing gets 9 less than once in 100 tries."""
    result = train_inline([f"classes=[{','.join(CLASSES)}]", f"test={lists / 'day.csv'}", "report=false"], tmp_path)
    assert result["test"]["top1"] >= 9 / 16


def test_the_default_learns_by_day_and_classifies_by_night(lists, tmp_path):
    """The names earn a weight of 0.72, and it gets 14 of 16 right."""
    events = []
    data = [f"source={lists / 'day.csv'}", f"target={lists / 'night.csv'}", f"test={lists / 'night.csv'}"]
    result = train_inline([*data, "report=false"], tmp_path, events.append)
    names_weight = re.search(r"names a weight of (\d\.\d+)", str(events))[1]
    assert float(names_weight) > 0.5
    assert result["test"]["top1"] >= 12 / 16
