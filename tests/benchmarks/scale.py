"""A rehearsal of Kinetics' size: `vda train` on Ray from raw folders to 1,000 steps, killed once in each phase.

python -m tests.benchmarks.scale [--videos 24000 240000] [--folder DIR]

The source has 400 classes, and the target a twentieth as many videos. The videos and the network are tiny, so what is
measured is the cost of handling so many. Halfway through each phase the driver gets SIGKILL, and the same command is
run again. Starting five times costs the same at any size and flatters the total, so each phase's growth is shown too.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

import av
import numpy as np

from tests.benchmarks.process_tree import ProcessTree

CLASSES = 400
STEPS = 1000
SOURCE_VIDEOS_A_TARGET_VIDEO = 20
SIDE = 64
RATE = 30
MOST_DRIVER_MB = 1000
SETTINGS = [
    *("experiment=method_alone", "method=dann"),
    *("backbone=tiny", "backbone.frozen=true", "backbone.views=1", "cluster.launcher=ray"),
    *("sampling.clips=2", "sampling.frames=1", "sampling.size=16", f"train.steps={STEPS}"),
    "cluster.cpus_per_worker=1",  # So small a network only loses time to a second thread.
]
# The command itself, but that its log has a line for every event, and not one in ten seconds.
VDA = "from vda_dist.cli import display; display._SECONDS_BETWEEN_LINES = 0; import vda_dist.__main__"
PHASES = {"Reading": "Hashing", "Packing": "Packing", "Features": "Features", "Training": "Training"}
BETWEEN = "Starting, listing, indexing and saving"
_MEASURING = "Finding the lengths"  # This counts as listing, and its many lines are not logged.
_PROGRESS = re.compile(rf"(?P<task>(?P<word>{'|'.join(PHASES)})\b.*?) (?P<done>\d+)/(?P<total>\d+)")


def generate(folder, count):
    """Each video has two key frames: its class's picture, and that of its number in the class. So no two are alike."""
    targets = count // SOURCE_VIDEOS_A_TARGET_VIDEO
    template = io.BytesIO()
    with av.open(template, "w", format="mp4") as output:
        track = output.add_stream("libx264", RATE, {"g": "1", "crf": "35", "x264-params": "cpu-independent=1"})
        track.width = track.height = SIDE
        colours = np.random.default_rng(0).integers(256, size=(CLASSES + (count + targets) // CLASSES + 1, 4, 4, 3))
        for picture in colours.astype(np.uint8).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2):
            output.mux(track.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        output.mux(track.encode(None))

    template.seek(0)
    with av.open(template, "r") as pictures:
        stream = pictures.streams.video[0]
        packets = [bytes(packet) for packet in pictures.demux(stream) if packet.size]
        for number in range(count + targets):
            place, label = divmod(number, CLASSES)
            subfolder = folder / (f"source/class {label:03d}" if number < count else "target")
            subfolder.mkdir(parents=True, exist_ok=True)
            write_video(
                subfolder / f"video_{number:011d}_000010.mp4", stream, [packets[label], packets[CLASSES + place]]
            )


def write_video(file, template, key_frames):
    with av.open(str(file), "w") as output:
        track = output.add_stream_from_template(template, opaque=True)
        for number, content in enumerate(key_frames):
            packet = av.Packet(content)
            packet.stream = track
            packet.time_base = Fraction(1, RATE)
            packet.pts = packet.dts = number
            packet.duration = 1
            packet.is_keyframe = True
            output.mux(packet)


@dataclass
class Rehearsal:
    """One run of `videos` source videos, through all the commands that it takes. Seconds are by phase."""

    videos: int
    cpu_seconds: Counter = field(default_factory=Counter)
    wall_seconds: Counter = field(default_factory=Counter)
    killed_in: list[str] = field(default_factory=list)
    trees: list[ProcessTree] = field(default_factory=list)

    def run(self, folder):
        generate(folder, self.videos)
        places = [f"{key}={folder / key}" for key in ("source", "target", "cache", "output")]
        while not self._command([*SETTINGS, *places]):
            continue
        result = json.loads((folder / "output/result.json").read_text())
        used = result["videos"]
        assert self.killed_in == list(PHASES.values()), f"It was killed only in {self.killed_in}."
        assert (result["steps"], len(result["classes"])) == (STEPS, CLASSES)
        assert used["source"] + used["validation"] == self.videos == used["target"] * SOURCE_VIDEOS_A_TARGET_VIDEO

    def _command(self, arguments):
        """Run the command until it ends or is due to be killed, and return whether it finished."""
        driver = subprocess.Popen([sys.executable, "-c", VDA, "train", *arguments], stderr=subprocess.PIPE, text=True)
        tree = ProcessTree(driver.pid)
        self.trees.append(tree)
        try:
            if self._follow(driver, tree):
                driver.kill()
            code = driver.wait()
        finally:
            survivors = tree.end(patience=5)
        log(f"The driver ended with {code} and a peak of {tree.peak_rss / 1e6:.0f} MB. Left running: {survivors}")
        assert code in (0, -9), "The command failed."
        return code == 0

    def _follow(self, driver, tree):
        """Add up each phase's seconds, and return whether the time has come to kill the driver."""
        phase, task = BETWEEN, None
        began = time.monotonic()
        cpu_before = 0.0

        def close_phase():
            nonlocal began, cpu_before
            tree.sample()
            self.wall_seconds[phase] += time.monotonic() - began
            self.cpu_seconds[phase] += tree.cpu_seconds - cpu_before
            began = time.monotonic()
            cpu_before = tree.cpu_seconds

        for line in lines_of(driver, every_second=tree.sample):
            if line.startswith(_MEASURING):
                continue
            if not (progress := _PROGRESS.match(line)):
                log(line)
                continue
            done, total = int(progress["done"]), int(progress["total"])
            if progress["task"] != task:
                close_phase()
                log(f"{line} (the driver's peak so far is {tree.peak_rss / 1e6:.0f} MB)")
                phase, task = PHASES[progress["word"]], progress["task"]
            if done == total:
                close_phase()
                log(line)
                phase, task = BETWEEN, None
            elif 2 * done > total and phase not in self.killed_in:
                close_phase()
                log(f"Killing the driver at: {line}")
                self.killed_in.append(phase)
                return True
        close_phase()
        return False

    def seconds(self):
        """Return the CPU and the wall seconds of each phase, and of all."""
        rows = {phase: (self.cpu_seconds[phase], self.wall_seconds[phase]) for phase in (*PHASES.values(), BETWEEN)}
        return rows | {"All": (self.cpu_seconds.total(), self.wall_seconds.total())}

    def bytes(self):
        return {
            "The driver's peak RSS": max(tree.peak_rss for tree in self.trees),
            "The driver's peak PSS": max(tree.peak_pss for tree in self.trees),
            "The largest other process": max(tree.largest_other_rss for tree in self.trees),
        }


def lines_of(process, every_second):
    """The lines of its standard error. `every_second` is called meanwhile, whether or not any come."""
    lines = SimpleQueue()

    def read():
        for line in process.stderr:
            lines.put(line.rstrip())

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    due = 0.0
    while reader.is_alive() or not lines.empty():
        if time.monotonic() >= due:
            every_second()
            due = time.monotonic() + 1
        try:
            yield lines.get(timeout=0.25)
        except Empty:
            continue


def log(text):
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def print_table(rehearsals):
    first, last = rehearsals[0], rehearsals[-1]
    print(f"| Source videos | {' | '.join(f'{rehearsal.videos:,}' for rehearsal in rehearsals)} | Growth |")
    print("|---" * (len(rehearsals) + 2) + "|")
    for phase in first.seconds():
        pairs = [rehearsal.seconds()[phase] for rehearsal in rehearsals]
        cells = " | ".join(f"{cpu:,.0f} ({wall:,.0f})" for cpu, wall in pairs)
        cpu_growth, wall_growth = np.divide(pairs[-1], pairs[0])
        print(f"| {phase}, CPU (wall) seconds | {cells} | {cpu_growth:.1f} ({wall_growth:.1f}) |")
    for name in first.bytes():
        print(f"| {name}, MB | {' | '.join(f'{rehearsal.bytes()[name] / 1e6:,.0f}' for rehearsal in rehearsals)} | |")
    most_growth = last.videos / first.videos
    print(f"\nTargets: a growth of at most {most_growth:g}, and a driver under {MOST_DRIVER_MB} MB.", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--videos", type=int, nargs="+", default=[24_000, 240_000], help="the sizes of the source")
    parser.add_argument("--folder", type=Path, default="runs", help="where to write, which takes 8 KB a video")
    arguments = parser.parse_args()
    os.environ.pop("RAY_ADDRESS", None)  # The processes of another Ray would not be measured.
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rehearsals = []
    for videos in arguments.videos:
        rehearsals.append(Rehearsal(videos))
        with TemporaryDirectory(prefix="scale-", dir=arguments.folder.absolute()) as folder:
            rehearsals[-1].run(Path(folder))
        print_table(rehearsals)


if __name__ == "__main__":
    main()
