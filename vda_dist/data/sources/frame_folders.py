"""Telling the folders of pictures that are videos from those with thumbnails, masks or extracted frames.

Where there are video files too, a folder of pictures is not a video if it is named after one (`a/` beside `a.mp4`), or
if its name suggests still pictures (`thumbnails/`).
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vda_dist.core.errors import UserError
from vda_dist.core.hashing import digest
from vda_dist.core.skipped import Skipped
from vda_dist.core.storage import Location
from vda_dist.video.entries import Entry, UnreadableVideo
from vda_dist.video.reading.frame_order import COMPANIONS, frames_in_order, is_flow

_COMPANION_FOLDER = re.compile(rf"(.*[-_. ])?({COMPANIONS})s?", re.IGNORECASE)
# These are mostly plurals, as "still" or "take a photo" may be a class.
_STILLS_FOLDER = re.compile(
    r"(.*[-_. ])?((raw|key)?frames|images|imgs?|jpe?gs?|pngs?|thumbs|thumbnails?|previews?|screenshots|snapshots?)"
    r"|pics?|pictures|photos|snaps|stills|posters",
    re.IGNORECASE,
)
_FEWEST_FRAMES_BESIDE_VIDEOS = 3


def every_frame_folder(pictures: Mapping[str, str]) -> list[Entry]:
    """Return each folder that a list could name. Packing skips one that holds several videos, and says so."""
    return [_entry(folder, stamps, list(stamps)) for folder, stamps in _by_folder(pictures).items()]


def frame_folders(
    root: Location, pictures: Mapping[str, str], videos: Sequence[Entry], skipped: list[Skipped]
) -> list[Entry]:
    """Return the videos among `pictures`, which are stamps by path, and add the other pictures to `skipped`.

    `videos` are the video files that have been found beside them.
    """
    folders = _by_folder(pictures)
    entries = []
    neighbours = _Neighbours(videos if folders else (), folders)
    for folder, stamps in folders.items():
        frames: list[str] = []
        reason = neighbours.why_no_video(folder)
        if not reason:
            reason = "not among the numbered frames of a video"
            try:
                frames = frames_in_order(stamps)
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
    """Return the stamp of each picture by its folder and its name, without the pictures of optical flow."""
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
    """Judges a folder of pictures by the videos and the other folders that lie around it."""

    def __init__(self, videos: Sequence[Entry], folders: Mapping[str, Mapping[str, str]]) -> None:
        paths = [video.path for video in videos]
        self._folders = folders
        self._folders_with_videos = {path.rpartition("/")[0] for path in paths}
        self._tops_with_videos = {path.partition("/")[0] for path in paths}
        self._video_names = {name for path in paths for name in (path, os.path.splitext(path)[0])}
        self._parents = {folder.rpartition("/")[0] for folder in folders if folder}
        # Masks could belong to these frames, each given by its folder or that one's parent and by its length.
        self._frame_counts = {
            (place, len(stamps))
            for folder, stamps in folders.items()
            if not _COMPANION_FOLDER.fullmatch(folder.rpartition("/")[2])
            for place in (folder, folder.rpartition("/")[0])
        }

    def why_no_video(self, folder: str) -> str | None:
        """Return the reason that a folder is not taken for a video, or None if it may be one."""
        parent, _, name = folder.rpartition("/")
        if _COMPANION_FOLDER.fullmatch(name) and self._accompanies(parent, name, len(self._folders[folder])):
            return "taken for masks or the like, beside a video's frames"
        if not self._video_names:
            return None
        top, _, below = folder.partition("/")
        if {folder, below, re.sub(r"[-_. ][a-zA-Z]+$", "", folder)} & self._video_names:
            return "named after a video file, which is used instead"
        is_a_clip = (
            folder not in self._folders_with_videos
            and parent in self._folders_with_videos
            and not _STILLS_FOLDER.fullmatch(name)
        )
        if not parent or _STILLS_FOLDER.fullmatch(top) or (top in self._tops_with_videos and not is_a_clip):
            return "taken for stills beside the video files; name the folder in a list if it is a video"
        return None

    def _accompanies(self, parent: str, name: str, count: int) -> bool:
        """Return whether a folder of `count` pictures lies among or beside the frames that it would belong to.

        A class may be called "mask", and its clips "mask_1", so the name alone does not tell.
        """
        is_in_a_clip = len(self._folders.get(parent, ())) > 1
        matches_a_clip = (parent, count) in self._frame_counts
        return is_in_a_clip or (matches_a_clip and ("/" in parent or name.lower().endswith("s")))

    def are_enough(self, folder: str, frames: Sequence[str]) -> bool:
        """Return whether these frames make a video. One picture does only where it cannot be a folder's cover."""
        if self._video_names:
            return len(frames) >= _FEWEST_FRAMES_BESIDE_VIDEOS
        return len(frames) != 1 or not (folder in self._parents or re.search(COMPANIONS, frames[0], re.IGNORECASE))
