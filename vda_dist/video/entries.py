"""A video that has been found but not yet decoded."""

import os
from dataclasses import dataclass

# Files with these endings are listed as videos without being opened. Other files are probed.
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265", ".hevc", ".ivf"}
    | {".m2ts", ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".rm"}
    | {".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m", ".264", ".265", ".dav", ".m2t"}
)


def suffix(path: str) -> str:
    """Return a path's ending in lower case, with its dot."""
    return os.path.splitext(path)[1].lower()


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a video, in seconds. With `perhaps_cut`, a file of about that length is taken whole."""

    start: float
    end: float
    perhaps_cut: bool = False


@dataclass(frozen=True, slots=True)
class Box:
    """A part of the upright picture. Its edges are fractions of the picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top


@dataclass(frozen=True, slots=True)
class Member:
    """Where a video lies in a tar file."""

    archive: str
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Entry:
    """A video or a segment. `path` is relative to the listing's root, and `stamp` changes when the file does."""

    path: str
    stamp: str
    label: str | None = None
    group: str | None = None
    span: Span | None = None
    member: Member | None = None
    is_frames: bool = False  # Whether `path` is a folder of pictures
    box: Box | None = None  # The square part of a segment's picture that is packed, if that is not all of it

    @property
    def is_segment(self) -> bool:
        """Whether it is surely a stretch of a longer video, and not a trimmed clip."""
        return self.span is not None and not self.span.perhaps_cut

    @property
    def name(self) -> str:
        """What a message calls the video."""
        return f"{self.path} from {self.span.start:.2f} to {self.span.end:.2f} s" if self.span else self.path


class UnreadableVideo(Exception):
    """A video cannot be used. The message is the reason that is given for skipping it."""
