"""The recordings that are searched, and the files that they consist of.

A recording of several files is searched and scored as one video, under the path of its first file. Users see each event
under the file in which it starts.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from vda_dist.config.schema import Packing
from vda_dist.core.events import Listener, Note, Progress, warning
from vda_dist.core.parallel import thread_map
from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.evaluation.event_merging import Event
from vda_dist.video.entries import Entry
from vda_dist.video.originals import Original
from vda_dist.video.reading.joined_files import JoinedEntry
from vda_dist.video.recorders.joining import Outline, join_files, outline_of

_SHORTEST_PIECE = 0.01  # Seconds. Times are written to this precision.


def with_files_joined(videos: DataInput, listen: Listener) -> DataInput:
    """Return the `videos`, with each camera's consecutive files as one, and say how many recordings that makes."""
    listing = videos.content
    assert isinstance(listing, Listing)
    files = listing.entries
    recordings = join_files(listing.root, files, _outlines(listing.root, files, videos.packing, listen))
    if len(recordings) == len(files) > 1:
        listen(
            warning(
                f"--continuous joined none of the {len(files)} files. Consecutive files have one frame size, and "
                "names that differ only in a counter, or in times that leave no gap."
            )
        )
    elif len(recordings) < len(files):
        listen(Note(f"The {len(files)} files are {len(recordings)} recording{'s' * (len(recordings) > 1)}."))
    return replace(videos, content=replace(listing, entries=recordings))


def _outlines(root: Location, files: Sequence[Entry], packing: Packing, listen: Listener) -> dict[str, Outline | None]:
    """Return each file's outline by its path, or None for one that cannot be read."""
    outlines = {}
    originals = [Original(root, entry) for entry in files]
    for entry, outline in zip(files, thread_map(partial(outline_of, packing=packing), originals), strict=True):
        outlines[entry.path] = outline
        listen(Progress("Measuring", len(outlines), len(files)))
    return outlines


class Recordings:
    """Converts events between a recording's clock and those of its files.

    Attributes:
        places: Where each file lies, by its path.
    """

    def __init__(self, videos: DataInput) -> None:
        listing = videos.content
        assert isinstance(listing, Listing)
        self.packing = videos.packing
        self._root = listing.root
        self._entries = {entry.path: entry for entry in listing.entries}
        self._joined = {entry.path: entry for entry in listing.entries if isinstance(entry, JoinedEntry)}
        self._parts = {part.entry.path: (path, part) for path, entry in self._joined.items() for part in entry.parts}
        self.places = {path: (listing.root / path).path for path in self._entries | self._parts}

    def original(self, recording: str) -> Original:
        """Return the recording with this path, to read from."""
        return Original(self._root, self._entries[recording])

    def files_of(self, recording: str) -> list[str]:
        """Return the paths of a recording's files, in order."""
        joined = self._joined.get(recording)
        return [part.entry.path for part in joined.parts] if joined else [recording]

    def lengths(self, files: Collection[str], listen: Listener) -> dict[str, float]:
        """Return the seconds at which each of these files ends, leaving out those that cannot be read."""
        parts = {path: self._parts[path][1] for path in files if path in self._parts}
        others = [self._entries[path] for path in files if path not in parts]
        outlines = _outlines(self._root, others, self.packing, listen)
        lengths = {path: outline.span.end for path, outline in outlines.items() if outline}
        return lengths | {path: part.end - part.start for path, part in parts.items()}

    def in_recording(self, event: Event) -> Event:
        """Return an event of a file on the clock of the whole recording."""
        if event.path not in self._parts:
            return event
        recording, part = self._parts[event.path]
        return _moved(event, recording, part.start)

    def in_file(self, event: Event) -> Event:
        """Return a recording's event under the file in which it starts. It may end beyond that file's length."""
        if event.path not in self._joined:
            return event
        part = self._joined[event.path].parts_from(event.start + _SHORTEST_PIECE)[0]
        return _moved(event, part.entry.path, -part.start)

    def pieces(self, event: Event) -> list[Event]:
        """Return an event of a file as one piece for each file that shows some of it."""
        whole = self.in_recording(event)
        if whole.path not in self._joined:
            return [event]
        parts = self._joined[whole.path].parts_from(whole.start + _SHORTEST_PIECE)
        return [
            _moved(replace(whole, end=min(whole.end, part.end)), part.entry.path, -part.start)
            for part in takewhile(lambda part: part.start < whole.end - _SHORTEST_PIECE, parts)
        ]


def _moved(event: Event, path: str, seconds: float) -> Event:
    return replace(event, path=path, start=max(event.start + seconds, 0.0), end=event.end + seconds)
