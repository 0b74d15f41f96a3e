"""Events as one HTML page, with a timeline and their pictures. It has no script and fetches nothing."""

import heapq
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from vda_dist.core.storage import Location
from vda_dist.evaluation.event_curve import OperatingPoint, rounded_down
from vda_dist.evaluation.event_merging import Event
from vda_dist.inference.events import wording
from vda_dist.inference.events.coverage import REASONS, Coverage, Watched
from vda_dist.inference.events.curve_figure import curve_figure
from vda_dist.inference.events.outputs import check_replaceable, clock
from vda_dist.inference.events.recordings import Recordings
from vda_dist.inference.events.result import SearchResult
from vda_dist.inference.report import figures
from vda_dist.video.entries import Span

MAX_EVENTS = 500  # The most confident are kept.
_MAX_TRUE_EVENTS = 2000
_MAX_EMPTY = 50  # Recordings in which nothing was found
_MAX_POINTS = 12  # The rows of the curve's table
_SIGNATURE = "<!doctype html><!-- vda_dist events -->"


@dataclass(frozen=True, order=True)
class _Shown:
    confidence: float
    number: int
    event: Event = field(compare=False)
    picture: bytes = field(compare=False)


class EventsPage:
    """Collects events and writes their page. It replaces an earlier page of events, and no other file."""

    def __init__(self, file: Location) -> None:
        file.parent.check_writable("--page")
        check_replaceable(file, _SIGNATURE, "--page", "a page")
        self._file = file
        self._count = 0
        self._shown: list[_Shown] = []

    def add(self, event: Event, picture: bytes) -> None:
        """Add an event, with its picture as a JPEG."""
        self._count += 1
        shown = _Shown(event.confidence, self._count, event, picture)
        if len(self._shown) < MAX_EVENTS:
            heapq.heappush(self._shown, shown)
        else:
            heapq.heappushpop(self._shown, shown)

    def write(
        self,
        watched: Mapping[str, Watched],
        truth: Sequence[Event],
        result: SearchResult,
        is_complete: bool,
        recordings: Recordings | None = None,
    ) -> None:
        """Write the page. The files that `recordings` joins share one timeline."""
        recordings = recordings or Recordings()
        found = defaultdict(list)
        true = defaultdict(list)
        for shown in sorted(self._shown, key=lambda shown: shown.number):
            found[recordings.in_recording(shown.event).path].append(shown)
        for event in truth[:_MAX_TRUE_EVENTS]:
            true[event.path].append(event)
        empty = sorted((path for path in watched if path not in found), key=lambda path: not watched[path].unjudged)
        paths = {*found, *empty[:_MAX_EMPTY]}
        score = result.score
        labels = {shown.event.label for shown in self._shown} | {event.label for event in truth}
        environment = Environment(
            loader=PackageLoader("vda_dist.inference", "."), autoescape=True, undefined=StrictUndefined
        )
        environment.filters["clock"] = lambda seconds: clock(round(seconds, 1))[:-2].removeprefix("00:")
        environment.filters["percent"] = lambda share: "none" if share is None else f"{share:.0%}"
        environment.filters["rate"] = wording.rate
        environment.filters["threshold"] = lambda threshold: f"{rounded_down(threshold):.12g}"
        environment.filters["jpeg"] = lambda content: figures.data_url("jpeg", content)
        environment.filters["coverage"] = lambda recording: Coverage.of([recording]).describe()
        environment.filters["in_recording"] = recordings.in_recording
        environment.filters["files"] = lambda path: list(recordings.pieces(path, Span(0.0, watched[path].end)))
        environment.filters["link"] = self._link_to
        page = environment.get_template("events/page.html").render(
            recordings=[(path, watched[path], found[path], true[path]) for path in watched if path in paths],
            recording_count=len(watched),
            result=result,
            shown_count=len(self._shown),
            is_truth_cut=len(truth) > _MAX_TRUE_EVENTS,
            colours=dict(zip(sorted(labels), cycle(figures.PALETTE))),
            reasons=REASONS,
            score_lines=wording.describe_score(score, result.coverage.judged_seconds) if score else {},
            chart=curve_figure(result.curve, score) if score else None,
            points=_best_points(result.curve),
            is_complete=is_complete,
        )
        self._file.write((_SIGNATURE + page).encode(errors="replace"))

    def _link_to(self, clip: str | None) -> str | None:
        """Return a clip's address relative to the page, or None if there is no clip or it is in another store."""
        file = Location.parse(clip) if clip else None
        if not file or file.scheme != self._file.scheme:
            return None
        return quote(os.path.relpath(file.path, self._file.parent.path))


def _best_points(curve: Sequence[OperatingPoint]) -> list[OperatingPoint]:
    """Return a few points for a table, from the strictest. No other point has their recall with fewer false alarms."""
    strictest_by_recall = {point.correct: point for point in curve if point.correct}
    loosest_by_rate = {point.false_alarms: point for point in reversed(strictest_by_recall.values())}
    points = list(loosest_by_rate.values())
    step = max((len(points) - 1) / (_MAX_POINTS - 1), 1)
    return [points[round(row * step)] for row in range(min(len(points), _MAX_POINTS))]
