"""Generated datasets of Kinetics' size and of ten times that: start-up, step time and memory.

python -m tests.benchmarks.scale [--folder DIR] [--steps N]

Their shards are hard links to one shard of 256 small videos, so the disk's cache hides what a cold read costs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa

from tests.support import pack_folder, train_inline
from vda_dist.core.events import StepReport, ignore
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import SCHEMA, Dataset
from vda_dist.data.dataset.shards import write_shard
from vda_dist.data.dataset.video_index import shard_name
from vda_dist.data.packing import pack as packing
from vda_dist.data.sources.entries import Entry
from vda_dist.data.sources.listing import Listing
from vda_dist.data.synthetic import DAY, generate
from vda_dist.training import checkpoints
from vda_dist.training.checkpoints import Checkpoint

SIZES, SHARD, CLASSES = (2_560, 240_000, 2_400_000), 256, 400
SETTINGS = [
    "experiment=demo",
    "method=dann",
    "sampling.size=16",
    "sampling.frames=1",
    "train.batch_size=4",
    "report=false",
]
SETTINGS += ["train.log_every=100", "train.checkpoint_every=1000000000", "train.steps=900000000"]


class Enough(Exception):
    pass


def make(folder, count):
    """Each video has a name and a group of its own, as in Kinetics."""
    if Dataset.find(output := Location.parse(folder / str(count))):
        return
    generate(Location.parse(folder / "videos"), DAY, SHARD // 4, seed=0)
    small = Dataset.find(Location.parse(folder / "small")) or pack_folder(folder / "videos", folder / "small")
    with write_shard(output / shard_name(0)) as shard:
        offsets = [
            shard.write_video(str(row), video, "{}") for row, video in enumerate(small.index().read(range(SHARD)))
        ]
    for number in range(1, shards := -(-count // SHARD)):
        os.link(str(output / shard_name(0)), str(output / shard_name(number)))

    rows, classes = np.random.default_rng(0).permutation(count), [f"class {number}" for number in range(CLASSES)]
    names = pa.array(np.sort(derive("video", rows))).cast(pa.string())
    columns = small.table(*SCHEMA.names).take(rows % SHARD)
    changed = {
        "content_id": names.cast(pa.uint64()),
        "key": names,
        "group": names,
        "path": names,
        "shard": rows // SHARD,
    }
    changed |= {"offset": np.array(offsets)[rows % SHARD], "label": pa.array(classes).take(rows % CLASSES)}
    index = pa.table({name: changed.get(name, columns[name]) for name in SCHEMA.names}).cast(SCHEMA)
    packing.commit(index, output, shards, classes, small.packing, [], f"generated {count}")


def measure(folder, count, steps):
    """In a new process that has trained on the smallest dataset, so that the libraries are loaded and not counted."""

    def until(data, run, last):
        began, seen = time.perf_counter(), []

        def listen(event):
            if isinstance(event, StepReport):
                seen.append((time.perf_counter() - began, event.work[0].seconds, psutil.Process().memory_info().rss))
                if event.step >= last:
                    raise Enough

        try:
            train_inline([*SETTINGS, f"source={folder / data}", f"target={folder / data}"], run, listen)
        except Enough:
            return seen

    with TemporaryDirectory(prefix="vda-") as scratch:
        loaded = until(str(SIZES[0]), f"{scratch}/warm", 100)[-1][2]
        seen = until(str(count), f"{scratch}/run", steps)
        peak = peak_bytes()

        # A checkpoint of a short run, as if it were from step 500 million of the long one.
        train_inline(
            [
                *SETTINGS,
                f"source={folder / str(SIZES[0])}",
                f"target={folder / str(SIZES[0])}",
                "train.steps=2",
                "train.checkpoint_every=1",
            ],
            f"{scratch}/short",
        )
        short = Location.parse(f"{scratch}/short/checkpoints")
        (short / "step-000000002").delete()
        state = checkpoints.load_latest(short)
        checkpoints.save(
            Location.parse(f"{scratch}/run/checkpoints"), Checkpoint(500_000_000, state.weights, state.optimizer)
        )
        resumed = until(str(count), f"{scratch}/run", 500_000_100)
    return {
        "Seconds to the first step": seen[0][0] - seen[0][1],
        "Seconds to resume at step 500 million": resumed[0][0] - resumed[0][1],
        "Milliseconds a step": statistics.median(10 * seconds for _, seconds, _ in seen[1:]),
        "MB beyond the libraries, at most": (peak - loaded) / 1e6,
        "MB beyond the libraries, after 1,000 steps": (seen[min(9, len(seen) - 1)][2] - loaded) / 1e6,
        "MB beyond the libraries, at the last step": (seen[-1][2] - loaded) / 1e6,
        "MB of the libraries": loaded / 1e6,
    }


def packing_megabytes(folder, count):
    """What the driver of a pack holds: the listing, each shard's rows and the index. No video is encoded."""
    whole = Dataset.find(Location.parse(folder / str(count)))
    batches, before = whole.batches(*SCHEMA.names), psutil.Process().memory_info().rss
    entries = [
        Entry(f"class {n % CLASSES}/video{n:020d}.mp4", f"{n}:{n:019d}:{n:019d}", whole.classes[n % CLASSES])
        for n in range(count)
    ]

    def as_if_packed(_, tasks):
        for task in tasks:
            os.link(str(whole.location / shard_name(0)), str(task.output / shard_name(task.number)))
        return (packing._Shard(pa.Table.from_batches([batch]), []) for batch in batches)

    with TemporaryDirectory(dir=folder) as scratch:
        packing.pack(
            Listing(whole.location, entries, whole.classes, []),
            Location.parse(scratch),
            whole.packing,
            as_if_packed,
            ignore,
        )
    return (peak_bytes() - before) / 1e6


def peak_bytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default="runs/scale", help="where the datasets are kept")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--only", type=int, help="measure this size in this process")
    parser.add_argument("--packing", action="store_true", help="with --only: measure the driver of a pack")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    if arguments.only:
        packs = {"MB for the driver of a pack": packing_megabytes(folder, arguments.only)} if arguments.packing else {}
        print(json.dumps(packs or measure(folder, arguments.only, arguments.steps)))
        return
    columns = []
    for count in SIZES:
        make(folder, count)
        steps = arguments.steps if count == SIZES[-1] else min(arguments.steps, 2000)
        command = [sys.executable, "-m", __spec__.name, f"--folder={folder}", f"--steps={steps}", f"--only={count}"]
        training, packs = (json.loads(subprocess.check_output([*command, *more])) for more in ([], ["--packing"]))
        columns.append(training | packs)
    print(
        f"| Videos in each domain | {' | '.join(f'{count:,}' for count in SIZES)} |\n" + "|---" * (len(SIZES) + 1) + "|"
    )
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(f"{column[name]:.{0 if 'MB' in name else 1}f}" for column in columns) + " |")


if __name__ == "__main__":
    main()
