"""From windows to events. Only the windows in which something moves reach the network."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from PIL import Image

from vda_dist.config.schema import Sampling
from vda_dist.core.errors import UserError
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.evaluation.event_merging import Answer, Event, EventMerger
from vda_dist.video.windows.cutting import MAX_OVERLAP, Window

_LONGEST_WINDOW = 600.0
_PICTURE_SIDE = 200


def checked_hop(window: float, hop: float | None) -> float:
    """By default, windows overlap by half."""
    if not 0 < window <= _LONGEST_WINDOW:
        raise UserError(f"A window of {window:g} seconds cannot be used. Give about the length of one action.")
    if hop is not None and not window / MAX_OVERLAP <= hop <= window:
        raise UserError(
            f"A hop of {hop:g} seconds does not suit windows of {window:g}. "
            f"Give from {window / MAX_OVERLAP:g} to {window:g}."
        )
    return hop or window / 2


def whole_recordings(videos: DataInput) -> tuple[DataInput, dict[str, str]]:
    """Each video once and whole, though a list names segments of it. Also where each one lies, by its path."""
    if not isinstance(listing := videos.content, Listing):
        raise UserError(f"{videos.location} is packed, and events are found in original videos. Give those.")
    entries = {entry.path: replace(entry, span=None) for entry in listing.entries}
    whole = replace(videos, content=replace(listing, entries=list(entries.values())))
    return whole, {path: (listing.root / path).path for path in entries}


@dataclass
class Watched:
    """How many `seconds` of a recording were looked at, and the time at which the last of them `end`s."""

    seconds: float = 0.0
    end: float = 0.0


@dataclass(frozen=True)
class _Still:
    path: str
    start: float
    end: float
    label: str = ""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    fits: bool = False


def answers(
    windows: Iterable[Window | None], classify: Callable[[Sequence[Window]], Iterable[Answer]], batch_size: int
) -> Iterator[tuple[Window, Answer] | None]:
    """Each window with its answer, in order, and None for each cut and at the end. A still one is not classified."""
    batch: list[Window] = []
    for window in chain(windows, [None]):
        moves = window is not None and not window.is_still
        if window and moves:
            batch.append(window)
        if batch and (not moves or len(batch) == batch_size):
            yield from zip(batch, classify(batch), strict=True)
            batch = []
        if not moves:
            yield (window, _Still(window.name, window.start, window.end)) if window else None


class EventFinder(Iterator[Event]):
    """The events of `windows`, each as it ends. None among the windows is a cut, which ends the open event.

    `places` says where each recording lies, by its path, as far as that is known beforehand. `watched` grows as the
    recordings are read, and `picture` shows the latest event.
    """

    def __init__(
        self,
        windows: Iterable[Window | None],
        classify: Callable[[Sequence[Window]], Sequence[Answer]],
        batch_size: int,
        samplings: Mapping[str, Sampling],
        places: Mapping[str, str],
        at_the_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.places = places
        self.watched: dict[str, Watched] = {}
        self._classify, self._batch_size, self._at_the_end = classify, batch_size, at_the_end
        self._largest, self._sampling = max(samplings.items(), key=lambda named: named[1].size)
        self._surest: dict[str, tuple[float, Image.Image]] = {}  # Of the open event's windows, by label
        self.picture = Image.Image()
        self._events = self._find(windows)

    def __next__(self) -> Event:
        return next(self._events)

    def close(self) -> None:
        """Stop reading, and hang up on a stream."""
        self._events.close()

    def _find(self, windows: Iterable[Window | None]) -> Generator[Event, None, None]:
        merger = EventMerger()
        try:
            for answered in answers(windows, self._classify, self._batch_size):
                if not answered:
                    yield from self._pictured(merger.close())
                    continue
                window, answer = answered
                watched = self.watched.setdefault(window.name, Watched())
                is_repeat = window.end <= watched.end  # The same video is given again.
                watched.seconds += window.end - max(window.start, 0.0 if is_repeat else watched.end)
                watched.end = window.end
                ended = self._pictured(merger.add(answer))
                if answer.fits:
                    self._keep_if_surest(window, answer)
                yield from ended
        except (Exception, KeyboardInterrupt, SystemExit):  # What has been seen of the open event is not lost.
            yield from self._pictured(merger.close())
            raise
        self._at_the_end()

    def _pictured(self, ended: list[Event]) -> list[Event]:
        for event in ended:  # A window ends one event at most.
            _, self.picture = self._surest.get(event.label, (0.0, self.picture))
            self._surest = {}
        return ended

    def _keep_if_surest(self, window: Window, answer: Answer) -> None:
        chance = answer.probabilities[answer.label]
        if answer.label not in self._surest or chance > self._surest[answer.label][0]:
            clips = window.pixels[self._largest]
            middle = Image.fromarray(clips[divmod(clips.shape[0] * clips.shape[1] // 2, clips.shape[1])])
            aspect = min(max(window.aspect, 0.25), 4) if self._sampling.fit == "stretch" else 1.0
            size = round(_PICTURE_SIDE * min(aspect, 1)), round(_PICTURE_SIDE / max(aspect, 1))
            self._surest[answer.label] = chance, middle.resize(size)
