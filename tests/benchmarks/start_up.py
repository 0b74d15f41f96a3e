"""The CPU seconds of two short commands with the default model, which are mostly start-up. It downloads X-CLIP.

VDA_TEST_DATA=DIR python -m tests.benchmarks.start_up [--rounds 3] [--code FOLDER]
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = Path(__file__).parents[2]
CLASSES = ("catch", "dribble")
VIDEOS_PER_CLASS = 3


def cpu_seconds(code, *arguments):
    """Run `vda` from the folder `code`, and return its user and system time."""
    environment = os.environ | {"PYTHONPATH": str(code)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is not compiled again at every start.
    command = [sys.executable, "-m", "vda_dist", *map(str, arguments)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=code, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def copy_a_few_videos(origin, folder):
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        for file in sorted((origin / name).iterdir())[:VIDEOS_PER_CLASS]:
            shutil.copy(file, folder / name)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3, help="how often each command is timed")
    parser.add_argument("--code", type=Path, default=PROJECT, help="another checkout to measure")
    options = parser.parse_args()
    code = options.code.resolve()
    data = Path(os.environ["VDA_TEST_DATA"]).resolve() / "hmdb10"
    unseen_video = min((data / "night/test" / CLASSES[0]).iterdir())
    with TemporaryDirectory(prefix="vda-") as folder:
        scratch = Path(folder)
        source = copy_a_few_videos(data / "day/train", scratch / "source")
        target = copy_a_few_videos(data / "night/train", scratch / "target")
        train = ["train", f"source={source}", f"target={target}", f"cache={scratch / 'cache'}"]
        cpu_seconds(code, *train, f"output={scratch / 'first'}")  # This fills the cache.
        rounds = range(options.rounds)
        seconds = {
            "`vda predict` on one video": [
                cpu_seconds(code, "predict", scratch / "first", unseen_video) for _ in rounds
            ],
            "`vda train`, cached": [cpu_seconds(code, *train, f"output={scratch / str(number)}") for number in rounds],
        }
    print("| Command | CPU seconds |\n|---|---|")
    for command, times in seconds.items():
        print(f"| {command} | {statistics.median(times):.1f} |")


if __name__ == "__main__":
    main()
