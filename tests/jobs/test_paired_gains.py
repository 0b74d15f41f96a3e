import csv
import io
import re

import pytest
from scipy.stats import ttest_rel

import vda_dist
from tests.support import as_settings
from vda_dist.cli.summaries import print_table
from vda_dist.config.parsing import parse_config
from vda_dist.config.settings import from_python
from vda_dist.config.sweep import parse_sweep, parse_table
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.evaluation.accuracy import Score
from vda_dist.jobs.paired_gains import compare
from vda_dist.jobs.result_table import RunOutcome, tabulate
from vda_dist.runs.result import RunResult

FILE = {"multirun": {"row": {"base": {}, "=new": {}, "a, b": {}}, "pair": {"x": {}, "y": {}}, "seed": [0, 1, 2]}}
TOP1 = {
    ("base", "x"): [0.50, 0.60, 0.70],
    ("base", "y"): [0.20, 0.40, 0.30],
    ("=new", "x"): [0.51, 0.62, 0.73],
    ("=new", "y"): [0.25, 0.38, 0.39],
    ("a, b", "x"): [None, 0.50, 0.65],
    ("a, b", "y"): [0.10, 0.20, None],
}


def table_of(settings, *arguments):
    files, given, outcomes = FILE | settings, from_python(as_settings(arguments)), []
    for run in parse_sweep(files, given):
        top1 = TOP1[run.labels["row"], run.labels["pair"]][run.config.seed]
        score = Score(100, top1, (0, 1), top1, {}, [])
        result = RunResult("", "", run.config.seed, 1, [], {}, {"attention_accuracy": 0.25}, score)
        outcomes.append(RunOutcome(run.labels, result, None) if top1 else RunOutcome(run.labels, None, "It broke."))
    return tabulate(outcomes, parse_table(files, given), Location.parse("out/table.csv"))


def by_cell(table):
    return {tuple(row.labels.values()): row for row in table.compared}


def test_gains_are_paired_by_seed_for_each_pair_and_for_their_mean():
    rows = by_cell(table_of({"table.compare_with": ["base", "a, b"]}))
    gain = rows["=new", "x"].gains["base"]  # 1, 2 and 3 points: 2 ± 4.3027 * 1 / sqrt(3)
    assert (gain.mean, *gain.interval) == pytest.approx((0.02, -0.004841, 0.044841), abs=1e-6)
    expected = ttest_rel([0.38, 0.50, 0.56], [0.35, 0.50, 0.50]).confidence_interval(0.95)
    assert rows["=new", "mean of 2"].gains["base"].interval == pytest.approx(tuple(expected))
    assert list(rows["base", "x"].gains) == ["a, b"]


def test_a_seed_that_failed_is_left_out_of_both_sides():
    rows = by_cell(table_of({}, "table.compare_with=base"))
    assert rows["a, b", "x"].gains["base"].values == pytest.approx([-0.10, -0.05])
    mean = rows["a, b", "mean of 2"]
    assert mean.by_seed == pytest.approx({1: 0.35})
    assert (mean.gains["base"].mean, mean.gains["base"].interval) == (pytest.approx(-0.15), None)


def test_the_printed_and_the_written_table(capsys):
    published = [
        {"row": "=new", "pair": "x", "percent": 61.5, "note": "=derived [b]"},
        {"row": "base", "pair": "mean of 2", "percent": 44},
    ]
    table = table_of({"table.published": published}, "table.compare_with=[base,'a, b']")
    print_table(table)
    out = capsys.readouterr().out
    assert re.search(r"=new +x +3 +62\.0 ± 11\.0 .* 61\.5 \(=derived \[b\]\) .* \+2\.0 \(-0\.5 to \+4\.5\)", out)
    assert re.search(r"base +mean of 2 +3 +45\.0 .* 44\.0 +\+15\.0 \(one seed\)", out)
    row = list(csv.DictReader(io.StringIO(table.gains_csv())))[2]
    assert (row["row"], row["published"], row["published_note"]) == ("'=new", "0.6150", "'=derived [b]")
    gain = [row[f"gain_over_base_{part}"] for part in ("mean", "low", "high", "seeds")]
    assert gain == ["0.0200", "-0.0048", "0.0448", "3"]
    assert table.to_csv() == table_of({}).to_csv()


def test_the_command_line_may_leave_out_what_a_file_names():
    settings = {"table.compare_with": "base", "table.published": [{"pair": "mean of 2", "percent": 1}]}
    (row,) = table_of(settings, "row=a, b", "pair=x", "table.measure=attention_accuracy").compared
    assert (row.by_seed, row.gains, row.published) == ({1: 0.25, 2: 0.25}, {}, None)
    assert len(table_of({}, "table.mean_over=null").compared) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compare_with": "bse"}, "no row is named 'bse'"),
        ({"compare": "base"}, "table.compare_with"),
        ({"mean_over": "seed"}, "not an axis to average"),
        ({"measure": "top5"}, "Choose from: test_top1"),
        ({"published": 82.2}, "needs a list of entries"),
        ({"published": [{"row": "base", "percent": "82,2"}]}, "a number from 0 to 100"),
        ({"published": [{"row": "old", "percent": 1}]}, "row has no 'old'"),
        ({"published": [{"row": "base", "percent": 82, 2: None}]}, "A comma ends a value"),
        ({"published": [{"row": "a,\xa0b", "percent": 1}]}, r"row has no 'a,\xa0b'"),
        ({"published": [{"line": "base", "percent": 1}]}, "'line' is not an axis"),
        ({"published": [{"row": "base", "percent": 1}] * 2}, "two figures for base"),
        ({"published": [{"row": "base", "percent": 1}, {"pair": "x", "percent": 1}]}, "different axes"),
    ],
)
def test_a_mistake_is_found_before_any_run(settings, message):
    with pytest.raises(UserError, match=re.escape(message)):
        parse_sweep(FILE, from_python({"table": settings}))


def test_a_measure_that_no_run_has_is_named(settings, tmp_path):
    given, events = [*settings, "cluster.launcher=inline", f"output={tmp_path}", "train.steps=1"], []
    vda_dist.multirun(settings=as_settings([*given, "table.measure=attention_accuracy"]), listen=events.append)
    assert "no run has attention_accuracy" in str(events)


def test_a_single_run_has_no_table():
    with pytest.raises(UserError, match="--multirun"):
        parse_config(as_settings(["table.compare_with=base"]))


def test_a_row_is_compared_within_its_block():
    top1 = {"a / base": 0.1, "a / new": 0.3, "b / base": 0.5, "b / new": 0.6, "c / new": 0.9}
    settings = parse_table({"multirun": {"row": dict.fromkeys(top1)}, "table.compare_with": ["base", "a / new"]}, {})
    rows = compare({(("row", label),): {0: value} for label, value in top1.items()}, settings)
    assert [row.gains["base"].mean if "base" in row.gains else None for row in rows] == pytest.approx(
        [None, 0.2, None, 0.1, None]
    )
    assert rows[-1].gains["a / new"].mean == pytest.approx(0.6)
