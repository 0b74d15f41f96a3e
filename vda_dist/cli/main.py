"""The `vda` command. Each subcommand imports what it needs, so that `vda --help` is instant."""

import io
import json
import signal
import sys
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from vda_dist.cli import summaries
from vda_dist.cli.display import console, display, printable
from vda_dist.errors import VdaError
from vda_dist.events import ignore

app = typer.Typer(
    help="Adapt an action recognition model from labelled source videos to unlabelled target videos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[str, typer.Argument(help="The output folder of `vda train`.")]
Settings = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="Any key of docs/configuration.md.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def demo(
    output: Annotated[str, typer.Option(help="Folder for the videos and the runs.")] = "runs/demo",
) -> None:
    """Generate two domains of video, and train on them with and without adaptation."""
    from vda_dist.demo.run import run_demo

    with display() as listen:
        results = run_demo(output, listen)
    for name, result in results.items():
        console().print(f"Target top-1 with {name}: {summaries.top1(result['test'])}")
    console().print(printable(f"The videos and the runs are in {output}"))


@app.command()
def pack(
    videos: Annotated[str, typer.Argument(metavar="INPUT", help="Class folders, a flat folder or a CSV list.")],
    output: Annotated[str, typer.Argument(help="A new folder for the dataset.")],
    video_list: Annotated[
        str | None, typer.Option("--list", help="CSV of path, label and group; paths start from INPUT.")
    ] = None,
    classes: Annotated[str | None, typer.Option(help="File of the classes to keep, one a line.")] = None,
    codec: Annotated[Literal["h264", "vp9"], typer.Option(help="DALI reads only vp9 without a GPU.")] = "h264",
    launcher: Annotated[Literal["ray", "inline"], typer.Option(help="inline uses threads, not Ray.")] = "ray",
) -> None:
    """Pack videos into WebDataset shards that decode fast."""
    from vda_dist.config import Packing
    from vda_dist.data.summary import summarise
    from vda_dist.runtime.pack import pack_videos

    with display() as listen:
        dataset = pack_videos(videos, output, video_list, classes, Packing(codec), launcher, listen)
    summaries.print_dataset(summarise(dataset))


@app.command()
def inspect(
    dataset: Annotated[str, typer.Argument(help="A packed dataset, or videos to pack into the cache.")],
    as_json: Json = False,
) -> None:
    """Show what a dataset holds, and which files were skipped."""
    from vda_dist.config import Packing, default_cache
    from vda_dist.data.inputs import DataInput
    from vda_dist.data.packing import thread_map
    from vda_dist.data.summary import summarise
    from vda_dist.storage import Location

    videos, cache = DataInput.find("DATASET", dataset, Packing()), Location.parse(default_cache())
    with display() as listen:
        summary = summarise(videos.ready(cache) or videos.open(cache, thread_map, listen))
    if as_json:
        print(json.dumps(summary))
    else:
        summaries.print_dataset(summary)


@app.command()
def train(settings: Settings = None) -> None:
    """Train a model, or resume the run that the same command began.

    vda train source=PATH target=PATH [test=PATH] output=DIR [method=NAME] [backbone=NAME] ...
    """
    from vda_dist.overrides import parse_overrides
    from vda_dist.runtime import driver
    from vda_dist.runtime.launcher import make_launcher

    config = parse_overrides(settings or [])
    with display() as listen, make_launcher(config.cluster.launcher) as launcher:
        result = driver.train(config, launcher, listen if launcher.leads else ignore)
    if launcher.leads:
        summaries.print_result(result, config.output)


@app.command()
def tune(settings: Settings = None) -> None:
    """Search settings without target labels, and say whether adaptation helped.

    vda tune source=PATH target=PATH [test=PATH] output=DIR [search.trials=N] [search.methods=[A,B]] ...
    """
    from vda_dist.runtime.launcher import make_launcher
    from vda_dist.runtime.tune import tune as run_search
    from vda_dist.search.definition import BASELINE, parse_search

    search = parse_search(settings or [])
    config = search.defaults[BASELINE]
    with display() as listen, make_launcher(config.cluster.launcher) as launcher:
        result = run_search(search, launcher, listen)
    summaries.print_search(result["search"])
    summaries.print_result(result, config.output)


@app.command()
def doctor(
    places: Annotated[
        list[str] | None, typer.Argument(help="Folders or URIs that jobs will write to. The default is the cache.")
    ] = None,
) -> None:
    """Check the versions, GPUs, video decoding, storage and the cluster."""
    from vda_dist.config import default_cache
    from vda_dist.runtime.doctor import examine

    faults = 0
    for finding in examine(places or [default_cache()]):
        faults += not finding.ok
        console().print(printable(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.subject}: {finding.detail}"))
    raise typer.Exit(min(faults, 1))


@app.command()
def evaluate(
    run: Run,
    data: Annotated[str, typer.Argument(help="Labelled videos: class folders, a CSV list or a packed dataset.")],
    as_json: Json = False,
) -> None:
    """Score a run's model on labelled videos."""
    from vda_dist.evaluation.predictor import Predictor

    with display() as listen:
        score = asdict(Predictor(run, listen).evaluate(data))
    if as_json:
        print(json.dumps(score))
    else:
        summaries.print_score(score)


@app.command()
def predict(
    run: Run,
    videos: Annotated[str, typer.Argument(help="A video, a folder, a CSV list or a packed dataset.")],
    output: Annotated[str | None, typer.Option(help="CSV file to write, instead of standard output.")] = None,
) -> None:
    """Write the predicted class of each video."""
    from vda_dist.evaluation.predictor import Predictor
    from vda_dist.evaluation.tables import check_replaceable, predictions_csv
    from vda_dist.storage import Location

    file = Location.parse(output) if output else None
    if file:
        check_replaceable(file)
    with display() as listen:
        table = predictions_csv(Predictor(run, listen).predict(videos))
    if file:
        file.write(table.encode())
    else:
        sys.stdout.write(printable(table.replace("\r\n", "\n")) if sys.stdout.isatty() else table)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Clean up as after Ctrl-C.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Names must survive a container's ASCII locale.
    try:
        app(prog_name="vda")
    except (VdaError, OSError) as error:
        console(stderr=True).print(printable(f"Error: {error}"))
        sys.exit(error.exit_code if isinstance(error, VdaError) else 1)
