"""Events as one HTML page, with a timeline and their pictures. It has no script and fetches nothing."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from vda_dist.core.storage import Location
from vda_dist.evaluation.event_merging import Event
from vda_dist.evaluation.event_scoring import EventScore
from vda_dist.inference.events.finding import Watched
from vda_dist.inference.events.outputs import check_replaceable, clock
from vda_dist.inference.report import figures

MAX_EVENTS = 500  # The most confident are kept.
_MAX_TRUE_EVENTS = 2000
_MAX_EMPTY = 50  # Recordings in which nothing was found
_SIGNATURE = "<!doctype html><!-- vda_dist events -->"


@dataclass(frozen=True, order=True)
class _Shown:
    confidence: float
    number: int
    event: Event = field(compare=False)
    picture: str = field(compare=False)


class EventsPage:
    """Collects events and writes their page. It replaces an earlier page of events, and no other file."""

    def __init__(self, file: Location) -> None:
        file.parent.check_writable("--page")
        check_replaceable(file, _SIGNATURE, "--page", "a page")
        self._file = file
        self.count = 0
        self._shown: list[_Shown] = []

    def add(self, event: Event, picture: Image.Image) -> None:
        self.count += 1
        shown = _Shown(event.confidence, self.count, event, figures.jpeg(np.asarray(picture)))
        if len(self._shown) < MAX_EVENTS:
            heapq.heappush(self._shown, shown)
        else:
            heapq.heappushpop(self._shown, shown)

    def write(
        self, watched: Mapping[str, Watched], truth: Sequence[Event], score: EventScore | None, is_complete: bool
    ) -> None:
        found = defaultdict(list)
        true = defaultdict(list)
        for shown in sorted(self._shown, key=lambda shown: shown.number):
            found[shown.event.path].append(shown)
        for event in truth[:_MAX_TRUE_EVENTS]:
            true[event.path].append(event)
        paths = {*found, *islice((path for path in watched if path not in found), _MAX_EMPTY)}
        labels = {shown.event.label for shown in self._shown} | {event.label for event in truth}
        environment = Environment(
            loader=PackageLoader("vda_dist.inference", "."), autoescape=True, undefined=StrictUndefined
        )
        environment.filters["clock"] = lambda seconds: clock(round(seconds, 1))[:-2].removeprefix("00:")
        environment.filters["percent"] = lambda share: "none" if share is None else f"{share:.0%}"
        page = environment.get_template("events/page.html").render(
            recordings=[(path, watched[path].end, found[path], true[path]) for path in watched if path in paths],
            recording_count=len(watched),
            seconds=sum(recording.seconds for recording in watched.values()),
            count=self.count,
            shown_count=len(self._shown),
            is_truth_cut=len(truth) > _MAX_TRUE_EVENTS,
            colours=dict(zip(sorted(labels), cycle(figures.PALETTE))),
            score=score,
            is_complete=is_complete,
        )
        self._file.write((_SIGNATURE + page).encode(errors="replace"))
