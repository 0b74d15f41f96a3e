"""Finds falls in real uncut recordings, on cameras that the source does not have. It prints a Markdown table.

VDA_TEST_DATA=DIR python -m tests.benchmarks.falls FOLDER [CASE...]

FOLDER gets the runs. Several models search the same footage, so the backbone's output for each window is kept there
too, and a command that is stopped goes on where it was.
"""

import csv
import hashlib
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

import vda_dist
from vda_dist.evaluation.event_matching import are_correct
from vda_dist.inference import loaded_run
from vda_dist.jobs.events import EventSearch, SearchRequest

DATA = Path(os.environ["VDA_TEST_DATA"])
FALLS = DATA / "falls"
OVERLAP = {"ceiling": 0.05}  # Its times are loose.
REVIEWED = 20
STARTS = {
    "coffee": {"source": FALLS / "coffee", "lists.source": FALLS / "coffee.csv"},
    "films": {"source": DATA / "hmdb10/day/train", "classes": ["fall_floor"]},
    "phrase": {"classes": ["a person falls"]},
}
ACTIONS = ["fall", "lie_down", "sit_down", "stand_up", "walk"]
COLUMNS = ("Case", "Found", "False alarms", "An hour", "Minutes", "Not judged", "Average precision")


@dataclass(frozen=True)
class Tally:
    correct: int
    true: int
    false_alarms: int
    minutes: float
    unjudged: float
    precision: float

    def __add__(self, other):
        sums = [vars(self)[name] + vars(other)[name] for name in vars(self)]
        return Tally(*sums[:-1], sums[-1] / 2)

    def cells(self):
        rate = 60 * self.false_alarms / max(self.minutes - self.unjudged, 1e-9)
        figures = (f"{rate:.1f}", f"{self.minutes:.1f}", f"{self.unjudged:.1f}", f"{100 * self.precision:.0f}")
        return [f"{self.correct} of {self.true}", self.false_alarms, *figures]


def keep_backbone_outputs(folder):
    compute = loaded_run._compute_inputs
    folder.mkdir(parents=True, exist_ok=True)

    def kept(stream, windows, key, device):
        files = [folder / f"{hashlib.sha256(window.pixels[key].data).hexdigest()}.npy" for window in windows]
        if missing := {file: window for file, window in zip(files, windows, strict=True) if not file.exists()}:
            for file, output in zip(missing, compute(stream, list(missing.values()), key, device), strict=True):
                np.save(file, output.cpu().numpy())
        return torch.stack([torch.from_numpy(np.load(file)) for file in files]).to(device)

    loaded_run._compute_inputs = kept


def trained(output, settings):
    vda_dist.train(output=output, settings={**settings, "report": False, "cluster.launcher": "inline"}, listen=note)
    return output


def note(event):
    if hasattr(event, "text"):
        print(event.text, file=sys.stderr, flush=True)


def searched(run, room, files=None, truth=None, **options):
    """Return the finished search of a room, or of the `files` that a list names, and its events."""
    truth = truth or FALLS / f"{room}.csv"
    request = SearchRequest(str(FALLS / room), files and str(files), truth=str(truth), overlap=OVERLAP.get(room, 0.3))
    search = EventSearch(request, partial(vda_dist.load, run, listen=note, **options), note)
    with search.running() as finder:
        return search, list(finder)


def tally(run, room, files=None, truth=None):
    search, events = searched(run, room, files, truth)
    score = search.score(events)
    everything, all_events = searched(run, room, files, truth, threshold=0.01)
    precision = everything.score(all_events).mean_average_precision[f"{score.overlap:g}"]
    unjudged = search.finder.unjudged_minutes
    return Tally(score.correct, score.true_events, score.false_alarms, score.seconds / 60, unjudged, precision)


def write_list(file, header, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return file


def halves_of_ceiling(folder):
    """Return two lists that have every second file of the ceiling camera."""
    names = sorted(file.name for file in (FALLS / "ceiling").iterdir())
    return [write_list(folder / f"half_{half}.csv", ["path"], [[name] for name in names[half::2]]) for half in (0, 1)]


def from_start(start, room, is_adapted, folder):
    if is_adapted:
        return tally(trained(folder / f"{start}_{room}", {**STARTS[start], "target": FALLS / room}), room)
    return tally(trained(folder / start, STARTS[start]), room)


def after_review(folder):
    """The truth answers the surest alarms of half of the files, and the other half is scored. Then they swap."""
    adapted = trained(folder / "coffee_ceiling", {**STARTS["coffee"], "target": FALLS / "ceiling"})
    halves = halves_of_ceiling(folder)
    tallies = []
    for reviewed, scored in (halves, halves[::-1]):
        search, events = searched(adapted, "ceiling", reviewed, threshold=0.01)
        alarms = sorted(events, key=lambda event: -event.confidence)[:REVIEWED]
        rows = [
            [FALLS / "ceiling" / alarm.path, "fall" if is_right else "background", alarm.start, alarm.end]
            for alarm, is_right in zip(alarms, are_correct(alarms, search.truth, OVERLAP["ceiling"]), strict=True)
        ]
        answers = write_list(folder / f"answers_{reviewed.name}", ["path", "label", "start", "end"], rows)
        settings = {"init": adapted, "target": FALLS / "ceiling", "target_labels": answers}
        tallies.append(tally(trained(folder / f"reviewed_{reviewed.stem}", settings), "ceiling", scored))
    return tallies[0] + tallies[1]


def several_classes(folder):
    """Half of the ceiling camera's files are the source, and the other half is searched."""
    learned, scored = halves_of_ceiling(folder)
    with (FALLS / "ceiling_actions.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    names = learned.read_text().split()
    rows = [[*row, "train" if row[0] in names else "test"] for row in rows]
    actions = write_list(folder / "actions.csv", [*header, "split"], rows)
    settings = {"source": FALLS / "ceiling", "lists.source": actions, "lists.source_split": "train"}
    run = trained(folder / "actions", {**settings, "classes": ACTIONS, "background": "background"})
    return tally(run, "ceiling", scored, FALLS / "ceiling_actions.csv")


PAIRS = [("coffee", room) for room in ("bedroom", "ceiling", "lecture", "home")]
PAIRS += [("films", "lecture"), ("phrase", "lecture")]
CASES = {
    f"{start}_{room}{'' if is_adapted else '_unadapted'}": partial(from_start, start, room, is_adapted)
    for start, room in PAIRS
    for is_adapted in (False, True)
}
CASES |= {"reviewed": after_review, "several_classes": several_classes}

if __name__ == "__main__":
    output, *chosen = sys.argv[1:]
    keep_backbone_outputs(Path(output, "windows"))
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for case in chosen or CASES:
        print(f"| {' | '.join(map(str, [case, *CASES[case](Path(output).absolute()).cells()]))} |", flush=True)
