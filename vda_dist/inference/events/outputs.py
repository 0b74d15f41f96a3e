"""Writing events as they come, as CSV and as WebVTT subtitles. An earlier file stays until there is something new.

An earlier output is replaced only when the first event is found, or when the command ends successfully. A file of
another kind, such as the user's own subtitles, is never replaced.
"""

import html
import math
import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.evaluation.event_merging import Event
from vda_dist.inference.events.coverage import REASONS, Coverage, Watched, minutes
from vda_dist.inference.events.recordings import Recordings
from vda_dist.video.entries import Span

_WEBVTT = "WEBVTT\n\nNOTE Events found by vda_dist\n"


def check_replaceable(file: Location, signature: str, key: str, kind: str) -> None:
    """Refuse to replace a file unless it is empty or begins with `signature`, as this command's files do."""
    if file.is_folder():
        raise UserError(f"{key}: {file} is a folder. Give the name of a file.")
    if file.holds_other_than(signature):
        raise UserError(f"{key}: {file} exists and is not {kind} of `vda events`. Choose another name.")


class GrowingFile:
    """A text file that begins with `header`. On a disk, each addition is written at once, and survives a kill."""

    def __init__(self, file: Location, header: str) -> None:
        self._file = file
        self._header = header
        self._begun = False

    def add(self, text: str) -> None:
        content = text.encode(errors="replace")
        if not self._begun:
            self._file.write(self._header.encode() + content)
            self._begun = True
        elif self._file.scheme:  # An object cannot be appended to.
            self._file.write(self._file.read() + content)
        else:
            with open(self._file.path, "ab") as file:
                file.write(content)

    def complete(self) -> None:
        """Write the header alone if nothing was added, so that an earlier file does not stay."""
        if not self._begun:
            self.add("")


class Subtitles:
    """Writes WebVTT. `place` is a .vtt file for one video, or a folder with a file for each video.

    The stretches that `watched` comes to know as not judged get cues too. Where `recordings` joins videos, each of them
    gets a cue for its piece of an event.
    """

    def __init__(
        self,
        place: Location,
        paths: Collection[str],
        watched: Mapping[str, Watched],
        recordings: Recordings | None = None,
    ) -> None:
        if place.name.lower().endswith(".vtt"):
            if len(paths) > 1:
                raise UserError(f"--subtitles: each of the {len(paths)} videos needs a file. Give a folder.")
            place.parent.check_writable("--subtitles")
            files = dict.fromkeys(paths, place)
        else:
            place.check_writable("--subtitles")
            files = {path: place / name for path, name in _file_names(paths).items()}
        for file in files.values():
            check_replaceable(file, _WEBVTT, "--subtitles", "a subtitle file")
        self._files = {path: GrowingFile(file, _WEBVTT) for path, file in files.items()}
        self._watched = watched
        self._recordings = recordings or Recordings()
        self._marked_until = dict.fromkeys(paths, 0.0)

    def add(self, event: Event) -> None:
        event = self._recordings.in_recording(event)
        self._mark_unjudged(event.path, event.start)  # Cues must come in order of their starts.
        text = html.escape(" ".join(event.label.split()), quote=False)
        self._add_cue(event.path, event.start, event.end, f"{text} ({event.confidence:.0%})")

    def complete(self) -> None:
        """Give each video that was watched a file, even if it has no event, and note how much was not judged."""
        for path, recording in self._watched.items():
            self._mark_unjudged(path, math.inf)
            if recording.unjudged:
                self._files[path].add(f"\nNOTE {Coverage.of([recording]).describe()}\n")
            for video in self._recordings.pieces(path, Span(0.0, recording.end)):
                self._files[video].complete()

    def _mark_unjudged(self, path: str, until: float) -> None:
        for stretch in self._watched[path].unjudged_between(self._marked_until[path], until):
            length = minutes(stretch.end - stretch.start)
            self._add_cue(
                path, stretch.start, stretch.end, f"[Not judged for {length} minutes: {REASONS[stretch.reason]}]"
            )
        self._marked_until[path] = until

    def _add_cue(self, path: str, start: float, end: float, text: str) -> None:
        for video, piece in self._recordings.pieces(path, Span(start, end)).items():
            self._files[video].add(f"\n{clock(piece.start)} --> {clock(piece.end)}\n{text}\n")


def _file_names(paths: Collection[str]) -> dict[str, str]:
    """Return each video's subtitle file: its name with the ending .vtt, which is what players look for.

    No name leads out of the folder, and no two are alike.
    """
    inside = {}
    for path in paths:
        safe_parts = [part for part in PurePosixPath(path).parts if part.strip("/") not in ("", "..")]
        inside[path] = "/".join(safe_parts)
    stems = {path: os.path.splitext(name)[0] for path, name in inside.items()}
    stem_counts = Counter(stems.values())
    names = {path: stem if stem_counts[stem] == 1 else inside[path] for path, stem in stems.items()}
    if len(set(names.values())) < len(names):
        twice = Counter(names.values()).most_common(1)[0][0]
        raise UserError(f"--subtitles: two videos would share the file {twice}.vtt. Rename one.")
    return {path: f"{name}.vtt" for path, name in names.items()}


def clock(seconds: float) -> str:
    """Format seconds as 01:02:03.450."""
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{thousandths / 1000:06.3f}"
