"""How many GPUs a run takes, and the batch and the rate that it chooses for them."""

from types import SimpleNamespace

import pytest
import yaml

import vda_dist
from tests.support import (
    as_settings,
    assert_same_weights,
    configure,
    final_weights,
    train_inline,
    train_until,
    without,
)
from vda_dist.api import gather
from vda_dist.config.parsing import parse_config
from vda_dist.config.plain import to_plain, to_yaml
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, ignore
from vda_dist.jobs import sizing
from vda_dist.launchers.ray import launcher as ray_launcher

LEARNING = "method=sava backbone.frozen=block9"


def sized(settings, videos, tmp_path, monkeypatch, gpus=8, cores=96, in_a_cluster=False):
    """The workers, the batch and the rate of a new run on that many videos of each domain."""
    monkeypatch.setattr(ray_launcher.RayLauncher, "_resources", lambda _: (cores, gpus))
    monkeypatch.setattr(ray_launcher.RayLauncher, "uses_gpus", lambda _, cluster: gpus > 0 and cluster.device != "cpu")
    monkeypatch.setattr(ray_launcher.start, "names_a_cluster", lambda: in_a_cluster)
    launcher = ray_launcher.RayLauncher()
    datasets = dict.fromkeys(("source", "target"), SimpleNamespace(videos=videos))
    config = configure(["source=a", "target=b", f"output={tmp_path}", *settings.split()])
    config = sizing.with_batch_chosen(config, dict.fromkeys(datasets, videos), launcher)
    cluster = sizing.cluster_for(SimpleNamespace(config=config, datasets=datasets), launcher)
    return cluster.workers, config.train.batch_size, config.train.lr


@pytest.mark.parametrize(
    ("settings", "videos", "place", "expected"),
    [
        (LEARNING, 240_000, {}, (8, 256, 0.00283)),
        (LEARNING, 240_000, {"in_a_cluster": True, "gpus": 64, "cores": 768}, ((1, 64), 1024, 0.00566)),
        (LEARNING, 240_000, {"gpus": 0}, (1, 32, 0.001)),
        (LEARNING, 240_000, {"cores": 4}, (4, 128, 0.002)),
        (f"{LEARNING} cluster.device=cpu cluster.workers=4", 240_000, {}, (4, 32, 0.001)),
        (f"{LEARNING} cluster.workers=4", 240_000, {}, (4, 128, 0.002)),
        (f"{LEARNING} cluster.batch_scale=4", 240_000, {"gpus": 0}, (1, 128, 0.002)),
        (f"{LEARNING} train.lr=0.05", 240_000, {}, (8, 256, 0.05)),
        # A batch of 16 videos has 128 frames, which keep four GPUs busy.
        (f"{LEARNING} train.batch_size=16", 240_000, {}, (4, 16, 0.001)),
        # 30 epochs of 1,000 videos are 469 steps of 64. With a larger batch, train.min_steps would lengthen the run.
        (f"{LEARNING} train.epochs=30 train.min_steps=400", 1_000, {}, (8, 64, 0.00141)),
        # Sixteen workers would take five of the 72 videos each, as fifteen do.
        ("experiment=sava_paper", 240_000, {"gpus": 16}, (15, 72, 0.01)),
        ("method=vda", 240_000, {}, (8, 32, 0.01)),
        ("method=vda", 100, {}, (1, 32, 0.01)),
        ("method=sava", 240_000, {}, (8, 32, 0.001)),
    ],
)
def test_a_run_takes_the_gpus_that_make_it_faster(settings, videos, place, expected, tmp_path, monkeypatch):
    assert sized(settings, videos, tmp_path, monkeypatch, **place) == expected


@pytest.mark.parametrize(("stated", "batch"), [("train.batch_size=32", 32), ("experiment=sava_paper", 72)])
def test_a_scale_that_is_not_applied_is_not_recorded(stated, batch, tmp_path):
    config = configure(["source=a", "target=b", stated, "cluster.batch_scale=4"])
    assert (config.train.batch_size, config.cluster.batch_scale) == (batch, 1)
    (tmp_path / "config.yaml").write_text(to_yaml(to_plain(config)))
    assert parse_config(gather(tmp_path / "config.yaml", None)).train == config.train


@pytest.fixture
def open_batch(settings):
    """The shared settings without the demo's experiment, which states a batch and a rate."""
    kept = without("experiment", without("train.batch_size", settings))
    return [*kept, "experiment=method_alone", "backbone=tiny"]


def test_a_run_keeps_the_batch_that_it_chose_wherever_it_resumes(open_batch, tmp_path, monkeypatch):
    settings = [*open_batch, "sampling.clips=2", "train.steps=4", "train.checkpoint_every=2"]
    with monkeypatch.context() as on_four_gpus:
        on_four_gpus.setattr(sizing, "batch_scale", lambda *_: 4)
        train_until(3, settings, tmp_path / "run")
    stored = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert (stored["train"]["batch_size"], stored["train"]["lr"], stored["cluster"]["batch_scale"]) == (128, 0.002, 4)
    assert stored["cluster"]["workers"] == "auto"

    events = []
    train_inline(settings, tmp_path / "run", events.append)
    (said,) = (event.text for event in events if isinstance(event, Note) and event.text.startswith("Training on"))
    assert "CPU core" in said and "with 1 worker, a global batch of 128, ZeRO-0" in said and "idle" not in said
    train_inline([*settings, "train.batch_size=128", "train.lr=0.002"], tmp_path / "stated")
    assert_same_weights(final_weights(tmp_path / "run"), final_weights(tmp_path / "stated"), tolerance=0)
    with pytest.raises(UserError, match=r"train\.batch_size=128 and not 32"):
        train_inline([*settings, "train.batch_size=32"], tmp_path / "run")

    again = parse_config(gather(tmp_path / "run/config.yaml", None))
    assert (again.train.batch_size, again.train.lr) == (128, 0.002)
    assert (again.cluster.batch_scale, again.cluster.scale_lr) == (4, True)  # With `init`, both are then scaled back.
    successor = parse_config(gather((), {"init": str(tmp_path / "run"), "target": "another"}))
    assert (successor.train.batch_size, successor.train.lr, successor.cluster.batch_scale) == (32, 0.001, "auto")


def test_a_multirun_finds_its_runs_whatever_they_chose(open_batch, tmp_path, monkeypatch):
    settings = as_settings([*open_batch, "sampling.clips=2", "train.steps=1", "seed=0,1", f"output={tmp_path}"])
    with monkeypatch.context() as on_two_gpus:
        on_two_gpus.setattr(sizing, "batch_scale", lambda *_: 2)
        vda_dist.multirun(settings=settings, listen=ignore)
    vda_dist.multirun(settings=settings, listen=ignore)
    assert sorted(path.parent.name for path in tmp_path.glob("*/result.json")) == ["seed=0", "seed=1"]


def test_a_job_says_how_many_gpus_it_leaves_idle(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("vda_dist.launchers.inline.InlineLauncher.count_gpus", lambda _: 8)
    events = []
    train_inline([*settings, "train.steps=1"], tmp_path, events.append)
    assert any(isinstance(event, Note) and event.text.endswith("It leaves 8 of 8 GPUs idle.") for event in events)
