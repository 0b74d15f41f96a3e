"""Finding the videos that a timed list leaves out. Nothing happens in them, so they are background."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.folders import scan
from vda_dist.data.sources.listing import Listing
from vda_dist.data.timed_events import as_recording
from vda_dist.video.entries import Entry


def unlisted_recordings(source: DataInput, others: Iterable[DataInput], background: str) -> list[Entry]:
    """Return the videos of a list's folder that it leaves out, unless one of the job's `others` has them.

    A target that has all of the listed videos too keeps none out, as it may be that whole folder.
    """
    listing = source.content
    assert isinstance(listing, Listing)
    listed = _files_of(listing)
    taken = set(listed)
    for other in others:
        files = _files_of(other.content) if isinstance(other.content, Listing) else set()
        if other.key != "target" or not listed <= files:
            taken |= files
    videos = scan(listing.root)[0] if source.location == listing.root else _beside_the_listed(listing)
    return [
        as_recording(replace(entry, group=None), background)
        for entry in videos
        if not entry.member and _real_path(listing.root / entry.path) not in taken
    ]


def _beside_the_listed(listing: Listing) -> Iterator[Entry]:
    """Yield the videos that lie in the very folder of a listed one. Any other folder may hold unrelated videos."""
    folders = {_real_path((listing.root / entry.path).parent): os.path.dirname(entry.path) for entry in listing.entries}
    for folder in sorted(folders.values()):
        for entry in scan(listing.root / folder if folder else listing.root)[0]:
            if "/" not in entry.path:
                yield replace(entry, path=os.path.join(folder, entry.path))


def _files_of(listing: Listing) -> set[str]:
    return {_real_path(listing.root / path) for path in {entry.path for entry in listing.entries}}


def _real_path(location: Location) -> str:
    """Return one spelling of a path, which is the same through whatever link the file is reached."""
    return os.path.normpath(location.path) if location.scheme else os.path.realpath(location.path)
