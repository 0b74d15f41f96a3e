"""The `vda events` command."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from vda_dist import api
from vda_dist.cli.display import console, display, printable
from vda_dist.cli.options import Camera, Decoder, Device
from vda_dist.core.errors import UserError

if TYPE_CHECKING:
    from vda_dist.core.storage import Location
    from vda_dist.evaluation.event_scoring import EventScore
    from vda_dist.inference.events.page import EventsPage


def events(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="A run's folder. Several runs are fused.")],
    videos: Annotated[
        str,
        typer.Argument(
            metavar="VIDEOS|STREAM", help="A video, a folder, a list, an RTSP or HTTP address, a named pipe, or -."
        ),
    ],
    output: Annotated[str | None, typer.Option(help="CSV file to write, instead of standard output.")] = None,
    subtitles: Annotated[str | None, typer.Option(help="A .vtt file to write, or a folder for one a video.")] = None,
    page: Annotated[str | None, typer.Option(help="HTML file to write, with the timeline and pictures.")] = None,
    truth: Annotated[str | None, typer.Option(help="A list of path, label, start and end to score against.")] = None,
    overlap: Annotated[float, typer.Option(help="The intersection over union that counts as a find.")] = 0.3,
    window: Annotated[float | None, typer.Option(help="Seconds of a window. By default, as in training.")] = None,
    hop: Annotated[float | None, typer.Option(help="Seconds between windows. By default, half a window.")] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Between 0 and 1. Higher finds more events, and more false alarms.")
    ] = None,
    camera: Camera = None,
    device: Device = "auto",
    decoder: Decoder = "auto",
    live: Annotated[
        bool | None, typer.Option("--live/--not-live", help="Whether a stream is live. By default, it is found out.")
    ] = None,
    video_list: Annotated[str | None, typer.Option("--list", help="A list of the folder's videos.")] = None,
    split: Annotated[str | None, typer.Option(help="The part of the list to take, such as test.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the score as one JSON object.")] = False,
) -> None:
    """Find when each action happens in uncut videos or a live stream."""
    from vda_dist.core.storage import Location
    from vda_dist.evaluation.event_scoring import score_events
    from vda_dist.inference.events.outputs import GrowingFile, Subtitles
    from vda_dist.inference.events.stream_source import StreamSource
    from vda_dist.inference.events.truth import read_truth, true_events
    from vda_dist.inference.predictions_csv import EVENTS_HEADER, check_replaceable, event_row

    if as_json and not truth:
        raise UserError("--json prints the score, which needs --truth.")
    if not 0 < overlap <= 1:
        raise UserError(f"--overlap: {overlap:g} is not a share. Give more than 0 and at most 1.")
    named = [Location.parse(name) for name in (output, subtitles, page, truth) if name]
    if len(set(named)) < len(named):
        raise UserError("Two of --output, --subtitles, --page and --truth name one file. Give each its own.")
    if output:
        check_replaceable(Location.parse(output))
    table = GrowingFile(Location.parse(output), EVENTS_HEADER) if output else None
    timeline = _page(Location.parse(page)) if page else None
    rows = read_truth(Location.parse(truth), split) if truth else None
    prints = not as_json and (not output or StreamSource.of(videos) is not None)

    with display() as listen:
        model = api.load(*runs, listen=listen, sensitivity=sensitivity, camera=camera, device=device, decoder=decoder)
        finder = model.events(videos, window, video_list, split, hop=hop, live=live)
        true = true_events(rows, finder.places, model.classes, model.class_map, listen) if rows else []
        true = [event for event in true if event.label != model.background]
        cues = Subtitles(Location.parse(subtitles), finder.places) if subtitles else None
        found, score, is_complete = [], None, False
        try:
            _print(EVENTS_HEADER * prints)
            for event in finder:
                if table:
                    table.add(event_row(event))
                if cues:
                    cues.add(event)
                if timeline:
                    timeline.add(event, finder.picture)
                if rows:
                    found.append(event)
                _print(event_row(event) * prints)
            is_complete = True
            if table:
                table.complete()
            if cues:
                cues.complete(finder.watched)
            if rows:
                score = score_events(found, true, sum(each.seconds for each in finder.watched.values()), overlap)
        finally:
            finder.close()
            if timeline and (is_complete or timeline.count):
                timeline.write(finder.watched, true, score, is_complete)
    if score and as_json:
        print(json.dumps(asdict(score)))
    elif score:
        console(stderr=prints).print(_described(score))


def _page(file: Location) -> EventsPage:
    from vda_dist.inference.events.page import EventsPage  # It loads Matplotlib.

    return EventsPage(file)


def _print(text: str) -> None:
    sys.stdout.write(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def _described(score: EventScore) -> str:
    def percent(share: float | None) -> str:
        return "none" if share is None else f"{share:.1%}"

    by_overlap = ", ".join(f"{percent(value)} at {overlap}" for overlap, value in score.mean_average_precision.items())
    return (
        f"Precision: {percent(score.precision)} ({score.correct} of {score.found_events} found events, "
        f"at an overlap of {score.overlap:g})\n"
        f"Recall: {percent(score.recall)} ({score.correct} of {score.true_events} true events)\n"
        f"False alarms an hour: {score.false_alarms_per_hour:.1f} "
        f"({score.false_alarms} in {score.seconds / 60:.1f} minutes)\n"
        f"mAP: {by_overlap}"
    )
