"""What reviewing alarms costs in a recording of 10 minutes and in one of 100.

python -m tests.benchmarks.review RUN VIDEO    # VIDEO is repeated. The network does not run, so any RUN serves.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import vda_dist
from tests.benchmarks.events import command_cost
from tests.benchmarks.long_recording import write_repeated
from vda_dist.config.schema import Packing
from vda_dist.core.storage import Location
from vda_dist.video.clips.cutting import playable
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import Entry, Span
from vda_dist.video.originals import Original

PACKING = Packing(short_side=480)


def main(run: Path, video: Path, container: str = "mp4") -> None:
    """Each recording has two alarms a minute. The piece is 12 seconds near its end, as the page asks for them."""
    label = vda_dist.load(run).classes[0]
    original = Original(Location.parse(video.parent), Entry(video.name, ""))
    print("| Minutes | Seconds to list | CPU seconds | Peak MB, with a decoder's | Seconds to convert a piece |")
    for minutes in (10, 100):
        with TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "short.mp4").write_bytes(isolated(playable, original, PACKING))
            write_repeated(folder / "short.mp4", folder / "long.video", container, 60 * minutes)
            rows = (f"long.video,{label},0.9,{start},{start + 3}\n" for start in range(0, 60 * minutes, 30))
            (folder / "events.csv").write_text("path,label,confidence,start,end\n" + "".join(rows))
            files = ["--events", folder / "events.csv", "--output", folder / "labels.csv"]
            listing = command_cost("label", run, folder / "long.video", *files, "--no-page")

            piece = Entry("long.video", str(minutes), span=Span(60 * minutes - 30, 60 * minutes - 18))
            began = time.monotonic()
            isolated(playable, Original(Location.parse(folder), piece), PACKING)
            print(f"| {minutes} | {listing} | {time.monotonic() - began:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
