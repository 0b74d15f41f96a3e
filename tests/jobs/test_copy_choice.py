"""A job copies the videos that it reads a few times, and keeps to its choice."""

import pytest
import yaml

from tests.support import assert_same_weights, final_weights, train_inline
from vda_dist.config.parsing import parse_config
from vda_dist.config.settings import from_arguments
from vda_dist.core.errors import UserError
from vda_dist.core.events import ignore
from vda_dist.jobs import copy_choice, sizing
from vda_dist.jobs.job_data import find_data
from vda_dist.jobs.preflight import Preflight
from vda_dist.launchers.inline import InlineLauncher


@pytest.mark.parametrize(
    ("given", "trials", "expected"),
    [
        ({"backbone.frozen": True, "train.steps": 1000}, 24, True),
        ({"backbone.frozen": True, "backbone.views": 10}, 1, False),
        ({"backbone.frozen": True, "streams": ["rgb", "flow"]}, 1, False),
        ({"train.steps": 19}, 1, True),  # 190 draws from 32 videos
        ({"train.steps": 20}, 1, False),
        ({"train.steps": 19}, 2, False),
        ({"train.steps": 1000, "pack.copy": True}, 1, True),
        ({"train.steps": 1, "pack.copy": False}, 1, False),
    ],
)
def test_the_choice_follows_how_often_a_video_is_read(settings, given, trials, expected):
    config = parse_config(from_arguments(settings) | given)
    assert copy_choice.copies_videos([config], find_data(config, None), trials) is expected


@pytest.mark.parametrize(("scale", "expected"), [(1, True), (8, False)])
def test_a_batch_that_grows_with_the_gpus_counts(videos, tmp_path, monkeypatch, scale, expected):
    monkeypatch.setattr(sizing, "batch_scale", lambda *_: scale)
    places = {"source": str(videos / "source"), "target": str(videos / "target"), "output": str(tmp_path)}
    config = parse_config(places | {"method": "dann", "backbone": "tiny", "train.steps": 2})
    assert Preflight([config], InlineLauncher()).job(ignore).config.pack.copy is expected


def test_a_run_records_its_choice_and_resumes_with_it(settings, tmp_path, monkeypatch):
    run = tmp_path / "run"
    train_inline(settings, run)
    assert yaml.safe_load((run / "config.yaml").read_text())["pack"]["copy"] is True
    expected = final_weights(run)
    (run / "result.json").unlink()
    monkeypatch.setattr(copy_choice, "MAX_READS_OF_A_COPY", 0)
    train_inline(settings, run)
    assert_same_weights(final_weights(run), expected, tolerance=0)
    with pytest.raises(UserError, match=r"pack\.copy=True and not False"):
        train_inline([*settings, "pack.copy=false"], run)
