"""Telling whether labelled videos belong to one of a model's targets, and what a new camera gets of them if not."""

import os

from vda_dist.core.storage import Location
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.data.sources.named_folders import common_folder
from vda_dist.inference.labelling.label_file import real

_NAMES_COMPARED = 8  # Of the file names that two sets of videos have in common
_SAMPLE_BYTES = 1 << 16


def shares_recordings(target: DataInput, videos: DataInput) -> bool:
    """Return whether any of `videos` lies in the `target`'s folder, is one of its files, or is a copy of one."""
    folder = os.path.join(real(target.location).path, "")
    files = _files_of(videos)
    if any(os.path.join(file.path, "").startswith(folder) for file in files):
        return True
    target_files = _files_of(target)
    if files & target_files:
        return True
    # Recorders give the files of different cameras the same names, so their content is compared too.
    names = sorted({file.name for file in files} & {file.name for file in target_files})[:_NAMES_COMPARED]
    return bool(_samples(files, names) & _samples(target_files, names))


def whole_footage(videos: DataInput, split: str | None) -> Location:
    """Return the path that gives all the footage of `videos`, and not only what a list chooses of it.

    That is the path that the user gave, unless it is a list of segments or has a `split`. For such a list, it is the
    folder that holds the listed recordings, or the recording itself if there is only one.
    """
    listing = videos.content
    if not isinstance(listing, Listing) or not listing.is_listed or videos.location.is_folder():
        return videos.location
    if not split and not any(entry.span for entry in listing.entries):
        return videos.location
    if any(entry.member for entry in listing.entries):
        return listing.root
    return common_folder({listing.root / entry.path for entry in listing.entries}, videos.location)


def _files_of(videos: DataInput) -> set[Location]:
    """Return where each video lies. A packed dataset counts as one video."""
    listing = videos.content
    if not isinstance(listing, Listing):
        return {real(videos.location)}
    root = real(listing.root)
    return {root / entry.path for entry in listing.entries}


def _samples(files: set[Location], names: list[str]) -> set[tuple[int, bytes]]:
    """Return the size and a sample from the middle of each file that has one of these `names`, unless it is empty."""
    samples = set()
    for file in files:
        if file.name in names and file.is_file():
            with file.open() as content:
                size = content.size()
                samples.add((size, content.read_at(min(_SAMPLE_BYTES, size // 2), size // 2)))
    return samples - {(0, b"")}
