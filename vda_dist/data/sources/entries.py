"""A video that has been found but not yet decoded."""

import os
from dataclasses import dataclass

# Files with these endings are listed without a look inside. Others are probed.
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265", ".hevc", ".ivf"}
    | {".m2ts", ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".rm"}
    | {".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m", ".264", ".265", ".dav", ".m2t"}
)


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of a video, in seconds. With `perhaps_cut`, a file about that long is taken to be the stretch."""

    start: float
    end: float
    perhaps_cut: bool = False


@dataclass(frozen=True, slots=True)
class Member:
    """Where a video lies in a tar file."""

    archive: str
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Entry:
    """`path` is relative to the listing's root, and `stamp` changes when the file does."""

    path: str
    stamp: str
    label: str | None = None
    group: str | None = None
    span: Span | None = None
    member: Member | None = None
    is_frames: bool = False  # `path` is a folder of pictures.

    @property
    def name(self) -> str:
        return f"{self.path} from {self.span.start:.2f} to {self.span.end:.2f} s" if self.span else self.path


class UnreadableVideo(Exception):
    """The message is the reason that the video is skipped."""
