"""A source of uncut recordings with a list of their events. All the time that the list leaves out is background."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.video.entries import Entry, Span

_SHORTEST_AND_LONGEST_WINDOW = (2.0, 8.0)  # Seconds
_MIN_OVERLAP = 0.7  # The share of a window, or of a shorter event, that the two must have in common
_MARGIN = 0.25  # In windows. An event's times are seldom exact, so what is nearer to it than this is not background.
_MAX_WINDOWS_OF_AN_EVENT = 8
_MIN_BACKGROUND_LIMIT = 2000  # More background windows than this are kept only in proportion to the events' windows.
_BACKGROUND_PER_EVENT_WINDOW = 4


def lacks_background(source: DataInput, background: str | None) -> bool:
    """Return whether `source` is a timed list that gives no segment the class `background`."""
    listing = source.content
    if not isinstance(listing, Listing) or not any(entry.is_segment for entry in listing.entries):
        return False
    class_map = source.class_map and replace(source.class_map, rest=None)
    named = class_map.renaming(source.labels).values() if class_map else source.labels
    return background not in named


@dataclass(frozen=True)
class TimedEvents:
    """The `events` of whole `recordings`, which have the background's label. `clips` are listed without times."""

    events: list[Entry]
    recordings: list[Entry]
    clips: list[Entry] = field(default_factory=list)

    @staticmethod
    def of(listing: Listing, background: str) -> "TimedEvents":
        """Sort a list's rows. One with neither times nor a label is a recording in which nothing happens."""
        events = []
        clips = []
        recordings: dict[str, Entry] = {}
        for entry in listing.entries:
            is_background = entry.label == background or not (entry.label or entry.span)
            if not (entry.is_segment or is_background):
                clips.append(entry)
                continue
            recordings.setdefault(entry.path, as_recording(entry, background))
            if not is_background:
                events.append(entry)
        for clip in clips:  # A video that has a label as a whole is no background anywhere.
            recordings.pop(clip.path, None)
        return TimedEvents(events, list(recordings.values()), clips)

    @property
    def entries(self) -> list[Entry]:
        return [*self.events, *self.recordings, *self.clips]

    @cached_property
    def window(self) -> float:
        """The length of the windows to learn from, in seconds. It follows the median event."""
        lengths = [_span(event).end - _span(event).start for event in self.events]
        return round(float(np.clip(np.median(lengths), *_SHORTEST_AND_LONGEST_WINDOW)), 2)

    def labelled(self, windows: Iterable[Entry]) -> tuple[list[Entry], list[Entry]]:
        """Choose among the recordings' `windows`, which overlap by half, and give those of events their labels.

        Also return the events that got no window.
        """
        windows_by_path = _by_path(windows)
        events_by_path = _by_path(self.events)
        of_events: list[Entry] = []
        unseen: list[Entry] = []
        background: list[tuple[float, Entry]] = []
        length = self.window
        for path in dict.fromkeys([*events_by_path, *windows_by_path]):
            events = events_by_path[path]
            timed = [window for window in windows_by_path[path] if window.span]
            if not events:  # A recording that was too short to be cut is kept whole.
                background += [(np.inf, window) for window in windows_by_path[path] if not window.span]
            recording = _Recording(timed, length)
            for event in events:
                if not recording.claim(event):
                    unseen.append(event)
            of_events += recording.windows_of_events()
            background += recording.background()
        limit = max(_MIN_BACKGROUND_LIMIT, _BACKGROUND_PER_EVENT_WINDOW * len(of_events))
        return [*of_events, *_hardest(background, limit)], unseen

    def after_the_end(self, windows: Iterable[Entry]) -> list[Entry]:
        """Return the events that start after the last of their recording's `windows`."""
        ends: dict[str, float] = {}
        for window in windows:
            if window.span:
                ends[window.path] = max(window.span.end, ends.get(window.path, 0.0))
        return [event for event in self.events if _span(event).start >= ends.get(event.path, np.inf)]


def as_recording(entry: Entry, background: str) -> Entry:
    """Return the entry's whole video as background. Its windows will be one group, which is held out together."""
    return replace(entry, label=background, group=entry.group or entry.path, span=None)


def in_pieces(labelled: DataInput, window: float) -> DataInput:
    """Return the labelled videos, in which a segment of two windows or more is cut into pieces of about one."""
    listing = labelled.content
    if not isinstance(listing, Listing):
        return labelled
    entries = []
    for entry in listing.entries:
        count = int((_span(entry).end - _span(entry).start) // window) if entry.is_segment else 0
        if count < 2:
            entries.append(entry)
            continue
        edges = np.linspace(_span(entry).start, _span(entry).end, count + 1).tolist()
        pieces = _spread(np.arange(count), _MAX_WINDOWS_OF_AN_EVENT)
        entries += [replace(entry, span=Span(edges[piece], edges[piece + 1])) for piece in pieces]
    return replace(labelled, content=replace(listing, entries=entries))


class _Recording:
    """The windows of one recording in order of time, and the events that they show."""

    def __init__(self, windows: Sequence[Entry], length: float) -> None:
        self._windows = sorted(windows, key=lambda window: _span(window).start)
        self._length = length
        self._starts = np.array([_span(window).start for window in self._windows])
        self._ends = np.array([_span(window).end for window in self._windows])
        self._claims: dict[int, tuple[float, Entry]] = {}  # For a window, its overlap with its event, and that event
        self._events: list[Span] = []

    def claim(self, event: Entry) -> bool:
        """Give the event's label to the windows that show most of it, and return whether there are any."""
        span = _span(event)
        self._events.append(span)
        near = np.arange(np.searchsorted(self._ends, span.start), np.searchsorted(self._starts, span.end))
        overlaps = np.minimum(self._ends[near], span.end) - np.maximum(self._starts[near], span.start)
        showing = np.flatnonzero(overlaps >= _MIN_OVERLAP * min(self._length, span.end - span.start))
        for place in _spread(showing, _MAX_WINDOWS_OF_AN_EVENT):
            number = int(near[place])
            if self._has_the_better_claim(event, overlaps[place], number):
                self._claims[number] = float(overlaps[place]), event
        return bool(len(showing))

    def _has_the_better_claim(self, event: Entry, overlap: float, number: int) -> bool:
        """An event inside a longer one, such as a fall during a walk, wins a window. Else the larger overlap does."""
        if number not in self._claims:
            return True
        rival_overlap, rival = self._claims[number]
        if _is_inside(rival, event):
            return False
        return _is_inside(event, rival) or overlap > rival_overlap

    def windows_of_events(self) -> list[Entry]:
        return [replace(self._windows[number], label=event.label) for number, (_, event) in self._claims.items()]

    def background(self) -> list[tuple[float, Entry]]:
        """Return the windows beyond every event's margin, each with its seconds from the nearest event."""
        events = sorted(self._events, key=lambda span: span.start)
        starts = np.array([*(span.start for span in events), np.inf])
        # For each number of events that have started, this has the latest end among them.
        ends = np.maximum.accumulate([-np.inf, *(span.end for span in events)])
        started = np.searchsorted(starts, self._ends)
        gaps = np.minimum(starts[started] - self._ends, self._starts - ends[started])
        kept = []
        reached = -np.inf
        for number in np.flatnonzero(gaps >= _MARGIN * self._length):
            if self._starts[number] >= reached - _MARGIN * self._length:  # A window that repeats another adds little.
                kept.append((float(gaps[number]), self._windows[number]))
                reached = self._ends[number]
        return kept


def _hardest(background: Sequence[tuple[float, Entry]], limit: int) -> list[Entry]:
    """Return up to `limit` windows. Half are those nearest to events, which show the same people in the same place."""
    by_gap = np.argsort([gap for gap, _ in background], kind="stable")
    nearest = by_gap[: limit // 2]
    others = _spread(np.sort(by_gap[limit // 2 :]), limit - len(nearest))
    return [background[number][1] for number in np.sort([*nearest, *others]).astype(int)]


def _spread(numbers: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many of the `numbers`, at even steps."""
    return numbers if len(numbers) <= most else numbers[np.linspace(0, len(numbers) - 1, most).round().astype(int)]


def _by_path(entries: Iterable[Entry]) -> defaultdict[str, list[Entry]]:
    by_path = defaultdict(list)
    for entry in entries:
        by_path[entry.path].append(entry)
    return by_path


def _is_inside(inner: Entry, outer: Entry) -> bool:
    return _span(outer).start <= _span(inner).start and _span(inner).end <= _span(outer).end


def _span(entry: Entry) -> Span:
    assert entry.span
    return entry.span
