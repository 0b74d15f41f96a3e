"""Turning uncut recordings and a list of their events into a source, whose videos are windows with labels."""

from collections import Counter
from dataclasses import replace

from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Note, counted
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.domains import kind_of
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Listing
from vda_dist.data.sources.tables import loosely
from vda_dist.data.timed_events import TimedEvents, lacks_background
from vda_dist.data.unlisted_recordings import unlisted_recordings
from vda_dist.jobs.recordings import cut_recordings
from vda_dist.video.entries import Entry
from vda_dist.video.windows.window_reader import Windowing, WindowReader

_MIN_MOVING_BACKGROUND = 5  # With fewer moving windows than this, the background takes the still ones too.


def is_timed(source: DataInput, config: Config) -> bool:
    """Return whether the run takes its background from the time between the source's events."""
    return config.finds_events and bool(config.background) and lacks_background(source, config.background)


def with_background(source: DataInput, config: Config) -> DataInput:
    """Return the source. If it is timed, its whole recordings are added as videos of the background."""
    if not is_timed(source, config):
        return source
    listing, timed = _events_of(source, config)
    background = str(config.background)
    for name in set(listing.classes) - {background}:
        if loosely(name) == loosely(background):
            raise UserError(f"background: '{background}' looks like the source's class '{name}'. Spell them alike.")
    if not timed.events:
        raise UserError(f"source: {source.location} times no event of the classes. Correct `classes`.")
    classes = list(dict.fromkeys([*listing.classes, background]))
    return replace(source, content=replace(listing, entries=timed.entries, classes=classes))


def with_unlisted_recordings(data: dict[str, DataInput], config: Config) -> dict[str, DataInput]:
    """Return a job's `data`, in which each timed source also has the videos that its list leaves out.

    If a split is chosen, it gets none, as they may be those of another split. Nor does it if a listed recording is
    missing, as one of them may be that recording under another name.
    """
    completed = dict(data)
    for role, source in data.items():
        if kind_of(role) == "source" and is_timed(source, config) and not config.lists.source_split:
            listing = source.content
            assert isinstance(listing, Listing)
            if listing.missing:
                continue
            others = [given for other_role, given in completed.items() if other_role != role]
            unlisted = unlisted_recordings(source, others, str(config.background))
            completed[role] = replace(source, content=replace(listing, entries=[*listing.entries, *unlisted]))
    return completed


def in_labelled_windows(
    source: DataInput, config: Config, reader: WindowReader, cache: Location, run: ParallelMap, listen: Listener
) -> DataInput:
    """Return a timed source as the windows that `vda events` would cut. `reader` says which of them are still."""
    listing, timed = _events_of(source, config)
    recordings = replace(source, content=replace(listing, entries=timed.recordings))
    reader = replace(reader, windowing=Windowing(timed.window, above=timed.window, hop=timed.window / 2))

    def labelled(reader: WindowReader) -> tuple[Listing, list[Entry], list[Entry]]:
        cut = cut_recordings(recordings, reader, cache, run, listen).videos.content
        assert isinstance(cut, Listing)
        return cut, *timed.labelled(cut.entries)

    cut, windows, unseen = labelled(reader)
    if _needs_still_windows(timed, windows, unseen, config):
        cut, windows, unseen = labelled(replace(reader, samplings={}))
        _check_times(timed, cut.entries, source.location)

    background = sum(window.label == config.background for window in windows)
    if not background:
        raise UserError(
            f"source: the events of {source.location} leave no room for a window of {timed.window:g} seconds between "
            "them, so it has no background to learn from. Add recordings of what else happens there."
        )
    quiet = len({recording.path for recording in timed.recordings} - {event.path for event in timed.events})
    listen(
        Note(
            f"The source is cut into windows of {timed.window:.1f} seconds: {len(windows) - background + len(unseen)} "
            f"from its {counted(len(timed.events), 'event')}, and {background} of the class '{config.background}' "
            f"from the time between events and from {counted(quiet, 'recording')} with no listed event."
        )
    )
    return replace(source, content=replace(cut, entries=[*windows, *unseen, *timed.clips]))


def _check_times(timed: TimedEvents, all_windows: list[Entry], source: Location) -> None:
    """Refuse a list whose events mostly start too late. The real ones would be learned as background."""
    late = timed.after_the_end(all_windows)
    if 2 * len(late) > len(timed.events):
        raise UserError(
            f"source: {len(late)} of the {len(timed.events)} events of {source} start after the end of their "
            f"recording, such as {late[0].name}. Give the times in seconds from the recording's start."
        )


def _needs_still_windows(timed: TimedEvents, windows: list[Entry], unseen: list[Entry], config: Config) -> bool:
    """Return whether the background, or one of the classes, is mostly still."""
    if sum(window.label == config.background for window in windows) < _MIN_MOVING_BACKGROUND:
        return True
    events = Counter(event.label for event in timed.events)
    return any(2 * count > events[label] for label, count in Counter(event.label for event in unseen).items())


def _events_of(source: DataInput, config: Config) -> tuple[Listing, TimedEvents]:
    assert isinstance(source.content, Listing) and config.background
    return source.content, TimedEvents.of(source.content, config.background)
