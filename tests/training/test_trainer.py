import json
import shutil

import pytest
import torch

from tests.support import ALONE, assert_same_weights, final_weights, metrics, pack_folder, train_inline, train_until
from vda_dist.config.schema import Train
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Note, Progress
from vda_dist.methods.base import Outcome, Stage
from vda_dist.methods.dann import Dann
from vda_dist.training import schedule

FROZEN = ["backbone.frozen=true"]


def test_a_run_folder_holds_what_the_docs_promise(finished_run):
    names = {"config.yaml", "inputs.json", "metrics.jsonl", "checkpoints", "model.safetensors", "result.json"}
    assert {path.name for path in finished_run.iterdir()} == names | {"tensorboard"}
    result = json.loads((finished_run / "result.json").read_text())
    assert result["videos"] == {"source": 16, "target": 12, "validation": 4}
    assert result["test"]["videos"] == 8
    training, validation, *closed_forms = metrics(finished_run)
    assert [line["stage"] for line in closed_forms if "validation/accuracy" not in line] == [
        "self_training",
        "standardise",
    ]
    assert (training["step"], training["videos"]) == (6, 60)
    assert training["loss"] == pytest.approx(training["loss/classification"] + training["loss/domain"])
    assert validation["validation/accuracy"] == result["validation"]["accuracy"]


@pytest.mark.parametrize("backbone", [[], FROZEN], ids=["trainable", "frozen"])
def test_the_targets_folders_change_no_weight(settings, videos, tmp_path, backbone):
    files = sorted((videos / "target").rglob("*.mp4"))
    for number, file in enumerate(reversed(files)):
        for moved in (tmp_path / "flat" / f"{number}.mp4", tmp_path / "mixed" / f"c{number % 3}" / file.name):
            moved.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, moved)
    weights = []
    for number, target in enumerate([videos / "target", tmp_path / "flat", tmp_path / "mixed"]):
        run = tmp_path / f"run{number}"
        train_inline([*settings, *backbone, f"target={target}", f"cache={tmp_path / f'cache{number}'}"], run)
        weights.append(final_weights(run))
    assert_same_weights(weights[1], weights[0], tolerance=0)
    assert_same_weights(weights[2], weights[0], tolerance=0)


def test_the_test_set_changes_no_weight(settings, finished_run, tmp_path):
    assert train_inline(settings, tmp_path)["test"] is None
    assert_same_weights(final_weights(tmp_path), final_weights(finished_run), tolerance=0)


def test_a_changed_video_is_noticed_and_no_stale_cache_is_used(settings, videos, tmp_path):
    target = shutil.copytree(videos / "target", tmp_path / "target")
    settings = [*settings, *FROZEN, f"target={target}", f"cache={tmp_path / 'cache'}"]

    def tasks(output, *more):
        events = []
        train_inline([*settings, *more], tmp_path / output, events.append)
        return {event.task for event in events if isinstance(event, Progress)}

    assert len(tasks("first")) == 4
    assert tasks("again") == set()
    shutil.copy(videos / "test/up/0006.mp4", next(target.rglob("*.mp4")))
    assert tasks("changed") == {"Packing target", "Features of the target"}
    tasks("fresh", f"cache={tmp_path / 'empty'}")
    assert_same_weights(final_weights(tmp_path / "changed"), final_weights(tmp_path / "fresh"), tolerance=0)
    with pytest.raises(UserError, match="the target has changed"):
        tasks("first")
    # The tiny backbone's weights come from the seed.
    for number, change in enumerate(["seed=1", "sampling.stride=1", "backbone.views=3"]):
        assert tasks(f"other{number}", change) == {"Features of the source", "Features of the target"}


def test_a_finished_run_is_looked_up_and_a_new_test_set_is_scored(settings, videos, finished_run, tmp_path):
    run, events = shutil.copytree(finished_run, tmp_path / "run"), []
    train_inline([*settings, f"test={videos / 'test'}"], run, events.append)
    assert events[-1] == Note(f"{run} is already finished.")
    shutil.rmtree(run / "checkpoints")
    assert train_inline([*settings, f"test={videos / 'target'}"], run)["test"]["videos"] == 12
    assert not (run / "checkpoints").exists()
    assert (run / "model.safetensors").read_bytes() == (finished_run / "model.safetensors").read_bytes()


def test_a_source_class_with_no_readable_video_is_refused(settings, videos, tmp_path):
    source = shutil.copytree(videos / "test", tmp_path / "source")
    for file in source.glob("up/*"):
        file.write_text("a pointer to a file that was never fetched")
    with pytest.raises(UserError, match="no video of the class 'up' can be read"):
        train_inline([*settings, f"source={source}"], tmp_path / "run")


def test_training_through_dali_learns_what_pyav_does(settings, videos, tmp_path):
    packed = [f"{name}={pack_folder(videos / name, tmp_path / name, 'vp9').location}" for name in ("source", "target")]
    losses = {}
    for decoder in ("dali", "pyav"):
        events = []
        train_inline([*settings, ALONE, *packed, f"loader.decoder={decoder}"], tmp_path / decoder, events.append)
        assert any(f"the decoder {decoder}" in getattr(event, "text", "") for event in events)
        losses[decoder] = metrics(tmp_path / decoder)[0]["loss"]
    assert losses["dali"] != losses["pyav"]
    assert losses["dali"] == pytest.approx(losses["pyav"], rel=0.02)


def test_a_loss_that_is_not_finite_stops_the_run_and_is_named(settings, tmp_path, monkeypatch):
    def losses(method, network, batch, honest=Dann.losses):
        values = honest(method, network, batch).losses
        return Outcome(values | {"domain": values["domain"] * (torch.inf if batch.progress >= 0.5 else 1)})

    monkeypatch.setattr(Dann, "losses", losses)
    with pytest.raises(VdaError, match="'domain' is inf at step 4 of the stage 'adapt'"):
        train_inline([*settings, "train.checkpoint_every=3"], tmp_path)
    assert all(weight.isfinite().all() for weight in final_weights(tmp_path).values())
    assert not (tmp_path / "model.safetensors").exists()


def test_a_stage_that_leaves_a_parameter_unused_is_refused(settings, tmp_path, monkeypatch):
    def losses(method, network, batch, honest=Dann.losses):
        return Outcome({"classification": honest(method, network, batch).losses["classification"]})

    monkeypatch.setattr(Dann, "losses", losses)
    with pytest.raises(RuntimeError, match=r"do not use: discriminator\.layers\.0\.weight"):
        train_inline(settings, tmp_path)


def test_a_half_written_checkpoint_is_passed_over_and_old_ones_are_removed(settings, finished_run, tmp_path):
    settings = [*settings, "train.checkpoint_every=1"]
    train_until(5, settings, tmp_path)
    (tmp_path / "checkpoints/step-000000004/manifest.json").unlink()
    (tmp_path / "checkpoints/step-000000004/weights.safetensors").write_bytes(b"cut")
    train_inline(settings, tmp_path)
    assert_same_weights(final_weights(tmp_path), final_weights(finished_run), tolerance=0)
    assert sorted(path.name[-1] for path in (tmp_path / "checkpoints").iterdir()) == ["7", "8"]


def test_the_default_length_suits_the_data():
    whole, half = Stage("whole", (), None), Stage("half", (), None, share=0.5)
    assert schedule.total_steps(Train(), [whole], videos=60) == 400
    assert schedule.total_steps(Train(), [whole, half], videos=60) == 600
    assert schedule.total_steps(Train(), [whole], videos=240_000) == 225_000
    assert schedule.total_steps(Train(steps=7), [whole, half], videos=240_000) == 7


def test_stages_divide_the_steps_by_share():
    stages = [Stage(str(share), (), None, share=share) for share in (1, 0.001, 3)]
    assert schedule.stage_steps(stages, 103) == [range(26), range(26, 27), range(27, 103)]
    with pytest.raises(UserError, match="3 stages"):
        schedule.stage_steps(stages, 2)


@pytest.mark.parametrize(
    ("train", "step", "factor"),
    [
        (Train(schedule="constant", warmup=0.1), 101, 0.2),
        (Train(schedule="constant"), 199, 1.0),
        (Train(schedule="cosine"), 150, 0.5),
        (Train(schedule="inverse"), 170, 8**-0.75),
        (Train(schedule="step"), 149, 1.0),
        (Train(schedule="step"), 175, 0.01),
    ],
)
def test_schedules(train, step, factor):
    assert schedule.rate_factor(train, step, range(100, 200)) == pytest.approx(factor)


def test_a_baseline_trains_as_long_as_its_rivals_on_a_larger_target(settings, videos, tmp_path):
    settings = [each for each in settings if not each.startswith("train.steps")]
    settings += [f"source={videos / 'test'}", f"target={videos / 'source'}", "train.steps=null", "train.min_steps=1"]
    steps = [
        train_inline([*settings, ALONE, "train.epochs=2", f"method={method}"], tmp_path / method)["steps"]
        for method in ("source_only", "dann")
    ]
    assert steps == [8, 8]
