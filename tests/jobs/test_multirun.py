import csv
import json
import re
import statistics
from pathlib import Path

import pytest

import vda_dist
from tests.support import as_settings, assert_same_weights, final_weights, train_inline
from vda_dist.config.sweep import parse_sweep
from vda_dist.core.errors import UserError
from vda_dist.core.events import Progress, StepReport
from vda_dist.methods.dann import Dann


def sweep(settings, output, listen=lambda _: None, **more):
    given = as_settings([*settings, "cluster.launcher=inline", f"output={output}"])
    return vda_dist.multirun(settings=given | more, listen=listen)


def test_a_sweep_shares_its_cache_resumes_and_tabulates(method_alone, videos, tmp_path):
    settings = [*method_alone, f"test={videos / 'test'}", f"cache={tmp_path / 'cache'}", "train.checkpoint_every=3"]
    swept, events = [*settings, "method=source_only,dann", "seed=range(2)"], []

    def die_in_the_third_run(event):
        events.append(event)
        if sum(isinstance(each, StepReport) for each in events) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(swept, tmp_path / "out", die_in_the_third_run)
    events.clear()
    sweep(swept, tmp_path / "out", events.append)
    assert [event.step for event in events if isinstance(event, StepReport)] == [6, 3, 6]
    assert {event.task for event in events if isinstance(event, Progress)} == {"Classifying"}

    events.clear()
    sweep([*settings, "seed=1,2"], tmp_path / "out", events.append)
    assert [event.step for event in events if isinstance(event, StepReport)] == [3, 6]
    (tmp_path / "out/seed=2").rename(tmp_path / "set aside")
    sweep(swept, tmp_path / "out")

    train_inline([*settings, "seed=1"], tmp_path / "alone")
    assert_same_weights(final_weights(tmp_path / "out/method=dann,seed=1"), final_weights(tmp_path / "alone"), 0)
    with open(tmp_path / "out/table.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["method"], row["seeds"]) for row in rows] == [("source_only", "0 1"), ("dann", "0 1")]
    for row in rows:
        results = [json.loads(file.read_text()) for file in tmp_path.glob(f"out/method={row['method']},*/result.json")]
        for column, each in {
            "test": [result["test"]["top1"] for result in results],
            "held_out": [result["validation"]["accuracy"] for result in results],
        }.items():
            found = float(row[f"{column}_top1_mean"]), float(row[f"{column}_top1_std"])
            assert found == pytest.approx((statistics.mean(each), statistics.stdev(each)), abs=1e-4)


def test_a_run_that_fails_is_listed_and_labels_stay_text_and_inside_the_folder(method_alone, tmp_path):
    rows = {"=../../far": {"train.lr": 1e30}, "fine": {}}
    table = sweep([*method_alone, "train.optimizer=sgd"], tmp_path / "out", multirun={"row": rows})
    assert "Lower train.lr" in table.rows[0].errors[0] and table.rows[1].seeds == [0]
    assert table.file.read().decode().splitlines()[1].startswith("'=../../far,")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("method=dann,source_only method.weight=1", "method=source_only: Unknown key 'method.weight'"),
        ("backbone.frozen=block1,layer9", "backbone.frozen=layer9 is not a layer"),
        ("seed=0,1,0", "same value twice"),
        ("seed=range(100000)", "the limit is 10000"),
        ("train.lr=interval(0,1)", "not a list of values"),
    ],
)
def test_a_mistake_in_any_run_is_found_before_the_first(settings, tmp_path, own, message):
    with pytest.raises(UserError, match=re.escape(message)):
        sweep([*settings, *own.split()], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_that_crashes_does_not_end_the_sweep(method_alone, tmp_path, monkeypatch):
    monkeypatch.setattr(Dann, "losses", lambda *_: 1 / 0)
    crashed, fine = sweep([*method_alone, "method=dann,source_only"], tmp_path).rows
    assert (crashed.errors, fine.seeds) == (["ZeroDivisionError: division by zero"], [0])


def test_a_folder_with_other_files_is_refused(settings, tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(UserError, match="not a multirun's"):
        sweep([*settings, "seed=0,1"], tmp_path)


def test_what_is_swept():
    runs = parse_sweep({}, as_settings([r"target=a b,c\,d", "classes=[x,y]", "experiment=demo,[demo,ucf_hmdb]"]))
    assert [(each.config.target, each.config.source) for each in runs] == [
        (target, source) for target in ("a b", "c,d") for source in (None, "UCF-101")
    ]
    assert {each.config.classes for each in runs} == {"[x,y]"}
    file = {"multirun": {"seed": [0, 1, 2], "row": {"a": {"train": {"lr": 1}}, "b": None}}}
    assert [each.config.seed for each in parse_sweep(file, as_settings(["seed=5"]))] == [5, 5]
    assert [each.labels for each in parse_sweep(file, as_settings(["row=b", "seed=1"]))] == [{"seed": "1", "row": "b"}]
    nested = {"multirun": {"train": {"steps": range(1, 3)}, "target": [Path("a,b")]}}
    assert [(each.config.train.steps, each.config.target) for each in parse_sweep({}, nested)] == [
        (1, "a,b"),
        (2, "a,b"),
    ]
    with pytest.raises(UserError, match=r"row=a: train\.lr is given twice"):
        parse_sweep(file, as_settings(["train.lr=2"]))
