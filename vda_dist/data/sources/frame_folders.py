"""Which folders of pictures are videos, and which hold thumbnails, masks or another video's extracted frames."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vda_dist.core.errors import UserError
from vda_dist.core.hashing import digest
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.data.sources.entries import Entry, UnreadableVideo
from vda_dist.data.sources.frames import COMPANIONS, frames_in_order, is_flow

_COMPANIONS = re.compile(rf"(.*[-_. ])?({COMPANIONS})s?", re.IGNORECASE)
_STILLS = re.compile(  # Mostly plurals, as "still" or "take a photo" may be a class
    r"(.*[-_. ])?((raw|key)?frames|images|imgs?|jpe?gs?|pngs?|thumbs|thumbnails?|previews?|screenshots|snapshots?)"
    r"|pics?|pictures|photos|snaps|stills|posters",
    re.IGNORECASE,
)
_FEWEST_BESIDE_VIDEOS = 3


def every_frame_folder(pictures: Mapping[str, str]) -> list[Entry]:
    """Each folder that a list could name. Packing skips one that holds several videos, and says so."""
    return [_entry(folder, stamps, list(stamps)) for folder, stamps in _by_folder(pictures).items()]


def frame_folders(
    root: Location, pictures: Mapping[str, str], videos: Sequence[Entry], skipped: list[Skipped]
) -> list[Entry]:
    """The videos among `pictures`, which are stamps by path. `videos` are the files that have been found."""
    folders, entries = _by_folder(pictures), []
    neighbours = _Neighbours(videos if folders else (), folders)
    for folder, stamps in folders.items():
        frames: list[str] = []
        if not (reason := neighbours.why_no_video(folder)):
            try:
                frames, reason = frames_in_order(stamps), "not among the numbered frames of a video"
            except UnreadableVideo as error:
                if not videos:
                    raise UserError(f"{root / folder} cannot be read, as {error}.") from error
                reason = f"in a folder that cannot be read, as {error}"
            if not neighbours.are_enough(folder, frames):
                frames = []
        if frames:
            entries.append(_entry(folder, stamps, frames))
        if others := sorted(stamps.keys() - frames):
            these = f"it and {len(others) - 1} more pictures are" if len(others) > 1 else "it is a picture that is"
            skipped.append(Skipped(os.path.join(folder, others[0]), f"{these} {reason}"))
    return entries


def _by_folder(pictures: Mapping[str, str]) -> dict[str, dict[str, str]]:
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path, stamp in pictures.items():
        folder, _, name = path.rpartition("/")
        if not is_flow(name):
            folders[folder][name] = stamp
    return dict(folders)


def _entry(folder: str, stamps: Mapping[str, str], frames: list[str]) -> Entry:
    stamp = digest([(os.path.join(folder, name), stamps[name]) for name in sorted(frames)])
    return Entry(folder or ".", stamp, is_frames=True)


class _Neighbours:
    """What lies around the folders of pictures, which tells what they are."""

    def __init__(self, videos: Sequence[Entry], folders: Mapping[str, Mapping[str, str]]) -> None:
        paths = [video.path for video in videos]
        self._folders = folders
        self._with_videos = {path.rpartition("/")[0] for path in paths}
        self._tops_with_videos = {path.partition("/")[0] for path in paths}
        self._videos = {name for path in paths for name in (path, os.path.splitext(path)[0])}
        self._parents = {folder.rpartition("/")[0] for folder in folders if folder}
        # Where frames lie that masks could belong to, and how many they are.
        self._counts = {
            (place, len(stamps))
            for folder, stamps in folders.items()
            if not _COMPANIONS.fullmatch(folder.rpartition("/")[2])
            for place in (folder, folder.rpartition("/")[0])
        }

    def why_no_video(self, folder: str) -> str | None:
        parent, _, name = folder.rpartition("/")
        if _COMPANIONS.fullmatch(name) and self._accompanies(parent, name, len(self._folders[folder])):
            return "taken for masks or the like, beside a video's frames"
        if not self._videos:
            return None
        top, _, below = folder.partition("/")
        if {folder, below, re.sub(r"[-_. ][a-zA-Z]+$", "", folder)} & self._videos:
            return "named after a video file, which is used instead"
        is_a_clip = folder not in self._with_videos and parent in self._with_videos and not _STILLS.fullmatch(name)
        if not parent or _STILLS.fullmatch(top) or (top in self._tops_with_videos and not is_a_clip):
            return "taken for stills beside the video files; name the folder in a list if it is a video"
        return None

    def _accompanies(self, parent: str, name: str, count: int) -> bool:
        """A class may be called "mask", and its clips "mask_1", so the name alone does not tell."""
        is_in_a_clip = len(self._folders.get(parent, ())) > 1
        return is_in_a_clip or ((parent, count) in self._counts and ("/" in parent or name.lower().endswith("s")))

    def are_enough(self, folder: str, frames: Sequence[str]) -> bool:
        """One picture is a video only where it cannot be a folder's cover."""
        if self._videos:
            return len(frames) >= _FEWEST_BESIDE_VIDEOS
        return len(frames) != 1 or not (folder in self._parents or re.search(COMPANIONS, frames[0], re.IGNORECASE))
