"""Finding events in windows. Only the windows in which something moves reach the network."""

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
    """Check the window and the hop, and return the hop. By default, windows overlap by half."""
    if not 0 < window <= _LONGEST_WINDOW:
        raise UserError(f"A window of {window:g} seconds cannot be used. Give about the length of one action.")
    if hop is not None and not window / MAX_OVERLAP <= hop <= window:
        raise UserError(
            f"A hop of {hop:g} seconds does not suit windows of {window:g}. "
            f"Give from {window / MAX_OVERLAP:g} to {window:g}."
        )
    return hop or window / 2


def whole_recordings(videos: DataInput) -> tuple[DataInput, dict[str, str]]:
    """Return each video once and whole, even if a list names segments of it, and its location by its path."""
    listing = videos.content
    if not isinstance(listing, Listing):
        raise UserError(f"{videos.location} is packed, and events are found in original videos. Give those.")
    entries = {entry.path: replace(entry, span=None) for entry in listing.entries}
    whole = replace(videos, content=replace(listing, entries=list(entries.values())))
    return whole, {path: (listing.root / path).path for path in entries}


@dataclass
class Watched:
    """How many `seconds` of a recording have been read, and the time at which the latest window ends."""

    seconds: float = 0.0
    end: float = 0.0


@dataclass(frozen=True)
class _StillAnswer:
    """The answer for a still window, which is never part of an event."""

    path: str
    start: float
    end: float
    label: str = ""
    probabilities: Mapping[str, float] = field(default_factory=dict)
    fits: bool = False


def answers(
    windows: Iterable[Window | None], classify: Callable[[Sequence[Window]], Iterable[Answer]], batch_size: int
) -> Iterator[tuple[Window, Answer] | None]:
    """Yield each window with its answer, in order, and None at each interruption and at the end.

    A still window is not classified.
    """
    batch: list[Window] = []
    for window in chain(windows, [None]):
        is_moving = window is not None and not window.is_still
        if window and is_moving:
            batch.append(window)
        if batch and (not is_moving or len(batch) == batch_size):
            yield from zip(batch, classify(batch), strict=True)
            batch = []
        if not is_moving:
            yield (window, _StillAnswer(window.name, window.start, window.end)) if window else None


class EventFinder(Iterator[Event]):
    """Yields the events of `windows`, each as it ends. None among the windows is a gap, which ends the open event.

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
        self._classify = classify
        self._batch_size = batch_size
        self._at_the_end = at_the_end
        self._largest_name, self._sampling = max(samplings.items(), key=lambda named: named[1].size)
        self._best_pictures: dict[str, tuple[float, Image.Image]] = {}  # For each label, the open event's best one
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
                    yield from self._with_picture_set(merger.close())
                    continue
                window, answer = answered
                watched = self.watched.setdefault(window.name, Watched())
                is_repeat = window.end <= watched.end  # The same video is given again.
                watched.seconds += window.end - max(window.start, 0.0 if is_repeat else watched.end)
                watched.end = window.end
                ended = self._with_picture_set(merger.add(answer))
                if answer.fits:
                    self._keep_if_most_confident(window, answer)
                yield from ended
        except (Exception, KeyboardInterrupt, SystemExit):  # What has been seen of the open event is not lost.
            yield from self._with_picture_set(merger.close())
            raise
        self._at_the_end()

    def _with_picture_set(self, ended: list[Event]) -> list[Event]:
        """Return the `ended` events, after setting `picture` to show the last of them."""
        for event in ended:  # A window ends one event at most.
            _, self.picture = self._best_pictures.get(event.label, (0.0, self.picture))
            self._best_pictures = {}
        return ended

    def _keep_if_most_confident(self, window: Window, answer: Answer) -> None:
        """Keep the window's middle frame if no window of the open event was more confident of its label."""
        probability = answer.probabilities[answer.label]
        if answer.label not in self._best_pictures or probability > self._best_pictures[answer.label][0]:
            clips = window.pixels[self._largest_name]
            frames = clips.reshape(-1, *clips.shape[2:])
            middle = Image.fromarray(frames[len(frames) // 2])
            aspect = min(max(window.aspect, 0.25), 4) if self._sampling.fit == "stretch" else 1.0
            size = round(_PICTURE_SIDE * min(aspect, 1)), round(_PICTURE_SIDE / max(aspect, 1))
            self._best_pictures[answer.label] = probability, middle.resize(size)
