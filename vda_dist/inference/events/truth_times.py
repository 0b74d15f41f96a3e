"""Fitting the listed times of true events to the footage that there is, and saying where they do not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, counted, first_few, warning
from vda_dist.evaluation.event_merging import Event
from vda_dist.inference.events.coverage import Watched
from vda_dist.inference.events.recordings import Recordings

_SLACK = 1.0  # Seconds by which a person's times may be off
_NAMES_SHOWN = 5


def on_recordings(events: Sequence[Event], recordings: Recordings, listen: Listener) -> list[Event]:
    """Return the events that start within their files, on the clocks of the recordings. This precedes the search.

    An event that is listed as two halves, one in each of two joined files, becomes one.
    """
    lengths = recordings.lengths({event.path for event in events}, listen)
    listed = _starting_in_time(events, lengths, listen)
    joined: list[Event] = []
    latest: dict[tuple[str, str], tuple[int, str]] = {}  # By recording and label: a place in `joined`, and its file
    for listed_event in sorted(listed, key=lambda event: recordings.in_recording(event).start):
        event = recordings.in_recording(listed_event)
        position, file = latest.get((event.path, event.label), (0, listed_event.path))
        if file != listed_event.path and event.start - joined[position].end <= _SLACK:
            joined[position] = replace(joined[position], end=max(joined[position].end, event.end))
        else:
            position = len(joined)
            joined.append(event)
        latest[event.path, event.label] = position, listed_event.path
    return joined


def within_footage(
    events: Sequence[Event], watched: Mapping[str, Watched], recordings: Recordings, listen: Listener
) -> list[Event]:
    """Return the events cut off at their recordings' ends, once those have been searched.

    Events in footage that could not be read stay, so that they count as missed, and a warning says so.
    """
    ends = {path: recording.end for path, recording in watched.items()}
    events = _starting_in_time(events, ends, listen)  # A stream's length is known only now.
    overrunning = [event for event in events if event.path in ends and event.end > ends[event.path] + _SLACK]
    if overrunning:
        files = _files([recordings.in_file(event) for event in overrunning])
        text = f"--truth has {_count(overrunning)} past the end of {files}. Such events are cut off there."
        if len(watched) > 1 and not recordings.has_joined_files:
            text += " If they go on in the next file, add --continuous."
        listen(warning(text))
    events = [replace(event, end=min(event.end, ends.get(event.path, event.end))) for event in events]
    unread = [recordings.in_file(event) for event in events if _is_mostly_unread(event, watched.get(event.path))]
    if unread:
        listen(warning(f"--truth has {_count(unread)} in unreadable footage of {_files(unread)}, counted as missed."))
    return events


def _starting_in_time(events: Sequence[Event], ends: Mapping[str, float], listen: Listener) -> list[Event]:
    """Return the events without those that start after their videos' `ends`. If most do, refuse the list."""
    measured = [event for event in events if event.path in ends]
    late = {event: None for event in measured if event.start >= ends[event.path]}
    if not late:
        return list(events)
    first = next(iter(late))
    example = f"{first.path} ends at {ends[first.path]:.1f} seconds, and has an event at {first.start:g}"
    if 2 * len(late) > len(measured):
        raise UserError(
            f"--truth: in {len(late)} of {counted(len(measured), 'row')}, the event starts after its video's end: "
            f"{example}. Give times in seconds from the start of that file, and not frame numbers or times of day."
        )
    files = _files(list(late))
    listen(warning(f"--truth has {_count(list(late))} after the end of {files}, left out of the score: {example}."))
    return [event for event in events if event not in late]


def _is_mostly_unread(event: Event, recording: Watched | None) -> bool:
    if recording is None:
        return True
    stretches = recording.unjudged_between(event.start, event.end)
    unread_seconds = sum(stretch.end - stretch.start for stretch in stretches if stretch.reason == "unread")
    return 2 * unread_seconds > event.end - event.start


def _count(events: Sequence[Event]) -> str:
    return counted(len(events), "event")


def _files(events: Sequence[Event]) -> str:
    """Name the events' files for a message."""
    return first_few(sorted({event.path for event in events}), _NAMES_SHOWN)
