"""Finding the videos of a list that says in which folder, or packed dataset, each of them is."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from vda_dist.core.errors import UserError
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.sources.finder import find_listed
from vda_dist.data.sources.rows import Row
from vda_dist.data.sources.tar_files import scan_shard
from vda_dist.data.sources.video_lists import FOLDER_COLUMN
from vda_dist.video.entries import Entry, Span

# It returns the videos of a packed dataset, or None for any other folder.
PackedVideos = Callable[[Location], list[Entry] | None]
ROUNDING = 0.011  # Two times that are written with two decimals may differ by this many seconds.


def find_in_folders(
    rows: list[Row], video_list: Location, packed: PackedVideos | None
) -> tuple[Location, list[Entry], list[Skipped]]:
    """Return the folder above all the named ones, and the present and missing videos with paths that start from it.

    A row that names no folder is in the first that the list names.
    """
    first = next(row.folder for row in rows if row.folder)
    by_folder = defaultdict(list)
    for row in rows:
        by_folder[Location.parse(row.folder or first, video_list.parent)].append(row)
    root = common_folder(by_folder, video_list)
    entries = []
    missing = []
    for folder, folder_rows in by_folder.items():
        prefix = "" if folder == root else os.path.join(os.path.relpath(folder.path, root.path), "")
        present, absent = find_in_folder(folder, folder_rows, video_list, packed)
        entries += [_below(prefix, entry) for entry in present]
        missing += [replace(skip, path=os.path.join(prefix, skip.path)) for skip in absent]
    return root, entries, missing


def find_in_folder(
    folder: Location, rows: list[Row], video_list: Location, packed: PackedVideos | None
) -> tuple[list[Entry], list[Skipped]]:
    """Return the present and the missing videos of one folder, which holds files, shards or a packed dataset."""
    if not folder.is_folder():
        raise UserError(
            f"{video_list} lists videos in {folder}, and there is no such folder. If they have moved, put their new "
            f"place in its column {FOLDER_COLUMN}."
        )
    members = packed(folder) if packed else None
    if members is None and all(".tar/" in row.path for row in rows):
        shards = sorted({row.path.partition(".tar/")[0] + ".tar" for row in rows})
        members = [entry for name in shards if (folder / name).is_file() for entry in scan_shard(folder, name, [])]
    if not members:
        return find_listed(folder, rows, video_list)
    entries = []
    missing = []
    by_path = defaultdict(list)
    for entry in members:
        by_path[entry.path].append(entry)
    for row in rows:
        if member := part_of_member(by_path[row.path], row.span):
            entries.append(replace(member, label=row.label, group=row.group))
        else:
            missing.append(Skipped(row.path, f"it is not among the videos of {folder}"))
    if not entries:
        raise UserError(f"No video of {video_list} is in {folder}. Correct its column {FOLDER_COLUMN}.")
    return entries, missing


def part_of_member(members: Iterable[Entry], span: Span | None) -> Entry | None:
    """Return `span` of one original, if one of the `members` packed from it is the whole or that very segment."""
    for member in members:
        if not member.span:
            return replace(member, span=span)
        if span and max(abs(member.span.start - span.start), abs(member.span.end - span.end)) < ROUNDING:
            return replace(member, span=None)
    return None


def common_folder(folders: Iterable[Location], video_list: Location) -> Location:
    """Return the deepest folder that holds all of `folders`. They must be in one store."""
    first, *others = folders
    for other in others:
        if len({(place.scheme, place.query, place.path.partition("/")[0]) for place in (first, other)}) > 1:
            raise UserError(
                f"{video_list} cannot list videos of both {first} and {other}, which are in different stores. "
                "Keep a list for each."
            )
    return replace(first, path=os.path.commonpath([place.path for place in (first, *others)]))


def _below(prefix: str, entry: Entry) -> Entry:
    """Return an entry whose paths start with the folder `prefix`."""
    member = entry.member and replace(entry.member, archive=os.path.join(prefix, entry.member.archive))
    return replace(entry, path=os.path.join(prefix, entry.path), member=member)
