"""Joining the files that one camera wrote one after another, as their names, lengths and frames show."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

from vda_dist.config.schema import Packing
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import Entry, Span, UnreadableVideo
from vda_dist.video.originals import Original, picture_span, timeline_of
from vda_dist.video.reading.container import Tick
from vda_dist.video.reading.joined_files import JoinedEntry, Part
from vda_dist.video.reading.timeline import Onward
from vda_dist.video.recorders.file_names import FileName, parse_name
from vda_dist.video.windows.window_reader import MAX_RECORDING_SECONDS

_MAX_GAP = 2.5  # Seconds. A recorder names a file by its own clock, which wavers about the camera's.


@dataclass(frozen=True)
class Outline:
    """A video's length and the form of its frames."""

    span: Span  # From its first picture to its end
    rate: Fraction
    pixel_shape: Fraction | None
    frame_shape: tuple[int, int, int]  # The width, the height and the degrees of rotation


@dataclass(frozen=True)
class _File:
    entry: Entry
    name: FileName
    outline: Outline | None  # None if it cannot be read


def outline_of(original: Original, packing: Packing) -> Outline | None:
    """Return a video's outline, which costs decoding one frame, or None if it cannot be read."""
    try:
        return isolated(_outline, original, packing)
    except (UnreadableVideo, FileNotFoundError, PermissionError):  # Reading its windows gives the reason.
        return None


def _outline(original: Original, packing: Packing, tick: Tick) -> Outline:
    span = picture_span(original, packing, tick)
    with timeline_of(original, packing, tick, MAX_RECORDING_SECONDS, Onward(0.0)) as opened:
        frame = next(opened.frames)
        return Outline(span, opened.rate, opened.pixel_shape, (frame.width, frame.height, frame.rotation))


def join_files(root: Location, entries: Sequence[Entry], outlines: Mapping[str, Outline | None]) -> list[Entry]:
    """Return the `entries`, with one `JoinedEntry` in place of each run of consecutive files.

    `outlines` has each file's outline by its path.
    """
    by_camera = defaultdict(list)
    for entry in entries:
        name = parse_name((root / entry.path).path)
        by_camera[name.camera].append(_File(entry, name, outlines[entry.path]))
    return [_joined(run) for files in by_camera.values() for run in _consecutive_runs(files)]


def _consecutive_runs(files: Sequence[_File]) -> list[list[_File]]:
    """Divide one camera's files wherever one does not follow another, and wherever a run would last over a day."""
    files_at = Counter(file.name.position for file in files)  # Two files in one place are of two cameras after all.
    ordered = sorted(files, key=lambda file: file.name.position)
    runs = [[ordered[0]]]
    seconds = _length(ordered[0])
    for earlier, later in pairwise(ordered):
        is_one_camera = files_at[earlier.name.position] == files_at[later.name.position] == 1
        if is_one_camera and _follows(later, earlier) and seconds + _length(later) <= MAX_RECORDING_SECONDS:
            runs[-1].append(later)
            seconds += _length(later)
        else:
            runs.append([later])
            seconds = _length(later)
    return runs


def _length(file: _File) -> float:
    return file.outline.span.end if file.outline else 0.0


def _follows(later: _File, earlier: _File) -> bool:
    """Return whether the `later` file goes on where the `earlier` one ends, as far as can be told."""
    if not (earlier.outline and later.outline):
        return False
    if earlier.outline.frame_shape != later.outline.frame_shape:
        return False
    if max(earlier.outline.span.start, later.outline.span.start) > _MAX_GAP:
        return False
    unit = later.name.time_unit
    if unit is None:
        return True
    step = later.name.position - earlier.name.position
    is_next_name = step == unit  # What looks like a time may be a counter.
    return is_next_name or abs(step - _length(earlier)) <= max(_MAX_GAP, unit / 2)


def _joined(run: Sequence[_File]) -> Entry:
    first = run[0].entry
    if len(run) == 1:
        return first
    outlines = [file.outline for file in run if file.outline]
    bounds = pairwise(accumulate(map(_length, run), initial=0.0))
    return JoinedEntry(
        path=first.path,
        stamp=digest([(file.entry.path, file.entry.stamp) for file in run]),
        label=first.label,
        parts=tuple(Part(file.entry, start, end) for file, (start, end) in zip(run, bounds, strict=True)),
        rate=max(outline.rate for outline in outlines),
        pixel_shape=outlines[0].pixel_shape,
    )
