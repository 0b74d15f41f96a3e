"""The `vda events` command."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from vda_dist import api
from vda_dist.cli.display import console, display, write_csv
from vda_dist.cli.options import Camera, Decoder, Device, Runs, Split, VideoList
from vda_dist.core.errors import UserError

if TYPE_CHECKING:
    from vda_dist.core.storage import Location
    from vda_dist.evaluation.event_scoring import EventScore
    from vda_dist.inference.events.page import EventsPage


def events(
    runs: Runs,
    videos: Annotated[
        str,
        typer.Argument(
            metavar="VIDEOS|STREAM", help="A video, a folder, a list, an RTSP or HTTP address, a named pipe, or -."
        ),
    ],
    output: Annotated[str | None, typer.Option(help="CSV file to write, instead of standard output.")] = None,
    subtitles: Annotated[
        str | None, typer.Option(help="A .vtt file to write, or a folder that gets one such file for each video.")
    ] = None,
    page: Annotated[str | None, typer.Option(help="HTML file to write, with the timeline and pictures.")] = None,
    truth: Annotated[
        str | None, typer.Option(help="Score against this list of true events, with path, label, start and end.")
    ] = None,
    overlap: Annotated[
        float, typer.Option(help="The intersection over union with a true event that makes a found event correct.")
    ] = 0.3,
    window: Annotated[
        float | None, typer.Option(help="The length of a window in seconds. The default is the length in training.")
    ] = None,
    hop: Annotated[
        float | None,
        typer.Option(help="The seconds from one window's start to the next. The default is half a window."),
    ] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Between 0 and 1. A higher value finds more events, with more false alarms.")
    ] = None,
    camera: Camera = None,
    device: Device = "auto",
    decoder: Decoder = "auto",
    live: Annotated[
        bool | None, typer.Option("--live/--not-live", help="Whether a stream is live. By default, this is detected.")
    ] = None,
    video_list: VideoList = None,
    split: Split = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the score as one JSON object.")] = False,
) -> None:
    """Find when each action happens in uncut videos or a live stream."""
    from vda_dist.core.storage import Location
    from vda_dist.evaluation.event_scoring import score_events
    from vda_dist.inference.events.outputs import GrowingFile, Subtitles
    from vda_dist.inference.events.truth import read_truth, true_events
    from vda_dist.inference.predictions_csv import EVENTS_HEADER, check_replaceable, event_row
    from vda_dist.video.streams.stream_source import StreamSource

    if as_json and not truth:
        raise UserError("--json prints the score, which needs --truth.")
    if not 0 < overlap <= 1:
        raise UserError(f"--overlap: {overlap:g} is not a share. Give more than 0 and at most 1.")
    files = [Location.parse(name) for name in (output, subtitles, page, truth) if name]
    if len(set(files)) < len(files):
        raise UserError("Two of --output, --subtitles, --page and --truth name one file. Give each a different name.")
    if output:
        check_replaceable(Location.parse(output))
    table = GrowingFile(Location.parse(output), EVENTS_HEADER) if output else None
    timeline = _events_page(Location.parse(page)) if page else None
    truth_rows = read_truth(Location.parse(truth), split) if truth else None
    prints_events = not as_json and (not output or StreamSource.of(videos) is not None)

    with display() as listen:
        model = api.load(*runs, listen=listen, sensitivity=sensitivity, camera=camera, device=device, decoder=decoder)
        finder = model.events(videos, window, video_list, split, hop=hop, live=live)
        expected = true_events(truth_rows, finder.places, model.classes, model.class_map, listen) if truth_rows else []
        expected = [event for event in expected if event.label != model.background]
        cues = Subtitles(Location.parse(subtitles), finder.places) if subtitles else None
        found = []
        score = None
        is_complete = False
        try:
            if prints_events:
                write_csv(EVENTS_HEADER)
            for event in finder:
                if table:
                    table.add(event_row(event))
                if cues:
                    cues.add(event)
                if timeline:
                    timeline.add(event, finder.picture)
                if truth_rows:
                    found.append(event)
                if prints_events:
                    write_csv(event_row(event))
            is_complete = True
            if table:
                table.complete()
            if cues:
                cues.complete(finder.watched)
            if truth_rows:
                seconds = sum(recording.seconds for recording in finder.watched.values())
                score = score_events(found, expected, seconds, overlap)
        finally:
            finder.close()
            if timeline and (is_complete or timeline.count):
                timeline.write(finder.watched, expected, score, is_complete)
    if score and as_json:
        print(json.dumps(asdict(score)))
    elif score:
        console(stderr=prints_events).print(_describe_score(score))


def _events_page(file: Location) -> EventsPage:
    from vda_dist.inference.events.page import EventsPage  # It loads Matplotlib.

    return EventsPage(file)


def _describe_score(score: EventScore) -> str:
    def percent(fraction: float | None) -> str:
        return "none" if fraction is None else f"{fraction:.1%}"

    by_overlap = ", ".join(f"{percent(value)} at {overlap}" for overlap, value in score.mean_average_precision.items())
    return (
        f"Precision: {percent(score.precision)} ({score.correct} of {score.found_events} found events, "
        f"at an overlap of {score.overlap:g})\n"
        f"Recall: {percent(score.recall)} ({score.correct} of {score.true_events} true events)\n"
        f"False alarms an hour: {score.false_alarms_per_hour:.1f} "
        f"({score.false_alarms} in {score.seconds / 60:.1f} minutes)\n"
        f"mAP: {by_overlap}"
    )
