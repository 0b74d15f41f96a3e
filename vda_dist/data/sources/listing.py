"""Which videos a folder or a list holds, found without decoding any."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vda_dist.core.errors import UserError
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.core.text import WORKBOOK_SUFFIXES
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.entries import Entry, suffix
from vda_dist.data.sources.finder import find_listed
from vda_dist.data.sources.folders import scan
from vda_dist.data.sources.named_folders import PackedVideos, find_in_folders
from vda_dist.data.sources.numbering import check_numbering
from vda_dist.data.sources.rows import Row, once_each
from vda_dist.data.sources.tables import JSON_SUFFIXES
from vda_dist.data.sources.tar_files import scan_shard
from vda_dist.data.sources.video_lists import VideoList

_LIST_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".list", ".lst", *JSON_SUFFIXES)
_REFUSED_AS_LISTS = (".pkl", ".pickle", ".parquet", *WORKBOOK_SUFFIXES)


@dataclass(frozen=True)
class Selection:
    """Which of a folder's videos are meant."""

    video_list: str | None = None
    split: str | None = None
    classes: ClassMap | None = None


EVERYTHING = Selection()


@dataclass(frozen=True)
class Listing:
    """The videos that a folder or a list holds.

    `labels` are all that the data had before a class map, and `missing` counts the listed videos that are not on disk.
    `no_labels` says which columns a list has, if none of them holds labels.
    """

    root: Location
    entries: list[Entry]
    classes: list[str]
    skipped: list[Skipped]
    labels: frozenset[str] = frozenset()
    missing: int = 0
    no_labels: str | None = None
    is_listed: bool = False

    @property
    def first_file(self) -> Location:
        """A file, or a folder of frames, that whoever reads the videos must be able to open."""
        if not self.entries:
            return self.root
        first = self.entries[0]
        return self.root / (first.member.archive if first.member else first.path)

    @property
    def first_unlabelled(self) -> str | None:
        return next((entry.path for entry in self.entries if entry.label is None), None)


def list_videos(location: Location, selection: Selection = EVERYTHING, packed: PackedVideos | None = None) -> Listing:
    """`location` is a folder, a list, one video or one shard. With `packed`, a list may name a dataset's videos."""
    video_list = Location.parse(selection.video_list) if selection.video_list else None
    classes, split = selection.classes, selection.split
    if location.is_folder():
        root = location
    elif not location.is_file():
        raise UserError(f"There is no file or folder {location}. Check the path.")
    elif video_list:
        raise UserError(f"{location} is a file. With a list, name the folder that its paths start from.")
    else:
        root = location.parent
        video_list = location if suffix(location.name) in (*_LIST_SUFFIXES, *_REFUSED_AS_LISTS) else None
    if split and not video_list:
        raise UserError(f"The split '{split}' is a part of a list, and {location} has been given none.")

    skipped: list[Skipped] = []
    found: Sequence[Entry | Row]
    listed = VideoList.read(video_list, split) if video_list else None
    if listed:
        found = listed.rows
    elif root == location:
        found, skipped = scan(root)
    elif suffix(location.name) == ".tar":
        found = scan_shard(root, location.name, skipped)
    else:
        found = [Entry(location.name, str(location.stamp()))]
    if not found:
        cause = f" For one, {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise UserError(f"{video_list or location} holds no videos.{cause} Give video files such as .mp4 or .avi.")

    labels = frozenset(each.label for each in found if each.label is not None)
    if classes and labels:  # Before the search on disk, as a user may have fetched only the classes that they need.
        check_numbering(found, classes.numbering(labels), video_list or location, "`classes`")
        renaming = classes.renaming(labels)
        classes.present(renaming, video_list or location)
        kept = (each for each in found if each.label is None or each.label in renaming)
        found = [replace(each, label=renaming.get(each.label or "")) for each in kept]
    entries = [each for each in found if isinstance(each, Entry)]
    if video_list:
        rows = once_each((each for each in found if isinstance(each, Row)), video_list)
        folders = {row.folder for row in rows} - {None}
        # A folder that the user gives with the list replaces the list's own, unless it names several.
        if len(folders) > 1 or (folders and root != location):
            root, entries, skipped = find_in_folders(rows, video_list, packed)
        else:
            entries, skipped = find_listed(root, rows, video_list)
    present = {entry.label for entry in entries if entry.label is not None}
    order = [name for name in classes.classes if name in present] if classes else sorted(present)
    if not listed:
        return Listing(root, entries, order, skipped, labels)
    return Listing(root, entries, order, skipped, labels, len(skipped), listed.no_labels, is_listed=True)
