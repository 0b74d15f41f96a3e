import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import vda_dist
from tests.support import ALONE, pack_folder, snapshot, train_inline
from vda_dist.core.errors import UserError
from vda_dist.data.synthetic import MOTIONS, NIGHT, draw, encode
from vda_dist.inference.prediction import Prediction
from vda_dist.inference.predictions_csv import predictions_csv
from vda_dist.inference.predictor import Predictor


@pytest.mark.learned
@pytest.mark.parametrize("frozen", ["false", "block1", "true"])
def test_raw_packed_and_single_videos_get_the_same_answer(settings, videos, tmp_path, frozen, variation):
    settings = [*settings, f"backbone.frozen={frozen}", f"test={videos / 'test'}", "pack.codec=vp9", *variation]
    settings += [ALONE, "model.hidden=128"]  # All the units of a narrow layer can start dead.
    result = train_inline(settings, tmp_path / "run")
    shutil.rmtree(tmp_path / "run/checkpoints")
    predictor = Predictor(str((tmp_path / "run").rename(tmp_path / "moved")))

    raw = predictor.predict(str(shutil.copytree(videos / "test", tmp_path / "raw")))
    packed = pack_folder(videos / "test", tmp_path / "packed", "vp9").location
    for original, copy in zip(raw, predictor.predict(str(packed)), strict=True):
        assert (original.path, original.end) == (copy.path, copy.end)
        assert original.probabilities == pytest.approx(copy.probabilities, abs=0.02)
    assert len({prediction.confidence for prediction in raw}) == 8
    (alone,) = predictor.predict(str(videos / "test" / raw[3].path))
    assert (alone.label, alone.confidence) == (raw[3].label, pytest.approx(raw[3].confidence, abs=1e-4))
    right = np.mean([prediction.path.startswith(f"{prediction.label}/") for prediction in raw])
    assert right == predictor.evaluate(str(videos / "test")).top1
    assert predictor.evaluate(str(packed)).top1 == result["test"]["top1"]


def test_predicting_keeps_no_copy_of_the_videos(finished_run, videos, tmp_path):
    cache = Path(os.environ["VDA_CACHE"])
    before = snapshot(cache)
    assert len(Predictor(str(finished_run)).predict(str(shutil.copytree(videos / "test", tmp_path / "new")))) == 8
    assert snapshot(cache) == before


def without_checksum(run):
    return (run / "config.yaml").read_text().partition("\n")[2]


def test_a_stored_config_cannot_name_code_to_import(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    config = run / "config.yaml"
    config.write_text(without_checksum(run).replace("method:\n", "method:\n  _target_: no.such.Thing\n"))
    assert Predictor(str(run)).classes == json.loads((run / "result.json").read_text())["classes"]


@pytest.mark.parametrize(
    ("stored", "planted", "message"),
    [
        ("name: dann", "name: planted.Method", "No method 'planted.Method' is installed"),
        ("family: tiny", "family: planted", "Unknown backbone.family 'planted'"),
        ("family: tiny", "family: planted:build", "Unknown backbone.family"),
        ("seed: 0", "seed: !!python/name:planted.seed", "is not the config of a run"),
    ],
)
def test_a_stored_config_cannot_choose_a_module(finished_run, tmp_path, monkeypatch, stored, planted, message):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(run)
    (run / "config.yaml").write_text(without_checksum(run).replace(stored, planted))
    with pytest.raises(UserError, match=message):
        Predictor(run)


def test_an_unfinished_or_damaged_run_is_named(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    model = run / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        Predictor(str(run))
    model.unlink()
    with pytest.raises(UserError, match="no model yet"):
        Predictor(str(run))


def test_names_stay_text_in_a_spreadsheet():
    table = predictions_csv(
        [Prediction("=1+1.mp4", "@sum", 0.5, 0, 1, {}, True), Prediction('a,"b".mp4', "run", 1.0, 0, 1, {}, True)]
    )
    assert list(csv.reader(io.StringIO(table))) == [
        ["path", "label", "confidence", "start", "end", "fits"],
        ["./=1+1.mp4", "'@sum", "0.5000", "0.00", "1.00", "true"],
        ['a,"b".mp4', "run", "1.0000", "0.00", "1.00", "true"],
    ]


def test_runs_are_fused_by_class_name(finished_run, settings, videos, tmp_path):
    train_inline([*settings, "seed=1", "classes=[up,right,left,down]", "pack.codec=vp9"], tmp_path / "other")
    first, second, fused = (
        vda_dist.load(*runs).predict(videos / "test", window=0.5)
        for runs in ([finished_run], [tmp_path / "other"], [finished_run, tmp_path / "other"])
    )
    assert len(fused) == 16
    for one, two, both in zip(first, second, fused, strict=True):
        assert both.probabilities == pytest.approx(
            {name: (p + two.probabilities[name]) / 2 for name, p in one.probabilities.items()}, abs=1e-6
        )

    train_inline([*settings, "classes=[up,left,down]"], tmp_path / "fewer")
    with pytest.raises(vda_dist.UserError, match="only one has the class 'right'"):
        vda_dist.load(finished_run, tmp_path / "fewer")


@pytest.mark.learned
def test_a_long_video_is_told_in_windows_with_their_times(settings, tmp_path, variation):
    keys = dict(each.split("=") for each in [*settings, *variation]) | {
        "method": "vda",
        "train.steps": 30,
        "cluster.launcher": "inline",
    }
    vda_dist.train(keys.pop("source"), keys.pop("target"), tmp_path / "run", keys | {"backbone.frozen": True})
    order, random = [3, 0, 1, 2] * 9, np.random.default_rng(0)
    (tmp_path / "long.mp4").write_bytes(encode(np.concatenate([draw(label, NIGHT, random).frames for label in order])))
    model = vda_dist.load(tmp_path / "run")

    windows = model.predict(tmp_path / "long.mp4", window=1)
    assert [(each.label, each.start, each.end) for each in windows] == [
        (list(MOTIONS)[k], n, n + 1) for n, k in enumerate(order)
    ]
    assert [each.start for each in model.predict(tmp_path / "long.mp4")] == list(range(0, 36, 2))
    assert [(each.start, each.end) for each in model.predict(tmp_path / "long.mp4", window=0)] == [(0, 36)]
