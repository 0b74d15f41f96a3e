"""Adapts the default to an uncut recording, finds the events in it, and scores them. It prints a Markdown table.

VDA_TEST_DATA=DIR python -m tests.benchmarks.uncut FOLDER [RECORDING...]

FOLDER gets the recordings and the runs. Choose constants on `set1` and `fights_tuning` alone.
"""

import csv
import os
import sys
from dataclasses import replace
from pathlib import Path

import vda_dist
from tests.benchmarks.recordings import SCRIPTS, compose
from vda_dist.evaluation.event_merging import Event
from vda_dist.evaluation.event_scoring import score_events

BACKGROUND = {"fights/hockey": "nofight"}  # The clips of this class are in a recording, and are no events.
COLUMNS = (
    *("Recording", "Model", "Minutes", "Events", "Found and named", "False in 5 minutes"),
    *("Found, any name", "False in 5 minutes, any name", "Trimmed top-1", "Trimmed clips that fit"),
)


def measure(name, method, data, folder):
    script, (video, listed) = SCRIPTS[name], compose(name, data, folder)
    background, run = BACKGROUND.get(script.source), folder / f"{name}_{method}"
    settings = {"method": method, "test": data / script.footage, "background": background}
    settings |= {"report": False, "cluster.launcher": "inline"}
    result = vda_dist.train(data / script.source, video, run, settings)
    print(name, method, result.get("target_use"), result.get("explanation"), file=sys.stderr)

    finder = vda_dist.load(run).events(video)
    found, ((path, watched),) = list(finder), finder.watched.items()
    with listed.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["label"] != background]
    truth = [Event(path, row["label"], 1.0, float(row["start"]), float(row["end"])) for row in rows]
    nameless = [[replace(event, label="") for event in events] for events in (found, truth)]
    cells = [name, method, f"{watched.seconds / 60:.1f}", len(truth)]
    for score in (score_events(found, truth, watched.seconds), score_events(*nameless, watched.seconds)):
        cells += [f"{score.correct} ({score.recall:.0%})", f"{score.false_alarms_per_hour / 12:.1f}"]
    test = result["test"]
    return [*cells, f"{100 * test['top1']:.1f}", f"{test['fitting']} of {test['videos']}"]


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name in names or ["set2", "fights"]:
        for method in ("vda", "baseline"):
            cells = measure(name, method, Path(os.environ["VDA_TEST_DATA"]), Path(folder))
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
