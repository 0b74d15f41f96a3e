"""Cutting a target's long recordings into windows, of which those where something moves become its videos."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter

from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Note, Progress, ignore
from vda_dist.core.parallel import ParallelMap
from vda_dist.core.storage import Location
from vda_dist.data.cache.claims import claim, reserve
from vda_dist.data.cache.layout import store_of
from vda_dist.data.cache.shard_file import Record
from vda_dist.data.cache.store import Store, key_of
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.data.dataset.integrity import damaged
from vda_dist.data.dataset.video_index import shard_name
from vda_dist.data.inputs import DataInput
from vda_dist.data.packing.content_ids import hashes_of, in_tasks
from vda_dist.data.packing.decode_subprocess import isolated, noting_faults
from vda_dist.data.packing.encoding import RECIPE
from vda_dist.data.packing.originals import Original, seconds_of
from vda_dist.data.packing.passing_faults import NotPermitted
from vda_dist.data.packing.retrying import despite_faults
from vda_dist.data.sources.entries import Entry, Member, Skipped, Span, UnreadableVideo
from vda_dist.data.sources.listing import Listing
from vda_dist.inference import stretches
from vda_dist.inference.packed_windows import is_long
from vda_dist.inference.window_reader import WindowReader
from vda_dist.inference.windows import Window

T = TypeVar("T")
_RECIPE = 2  # Raise it when other windows would be kept, so that cached ones are found again.
_STRETCHES = TypeAdapter(list[stretches.Stretch])
_WATCHED = TypeAdapter(stretches.WatchedStretch)


@dataclass(frozen=True, slots=True)
class _Question:
    """What is asked about a video, or about one `stretch` of it. The answer is cached under `key`."""

    key: int
    owner: int  # The hash of the video's original
    entry: Entry
    stretch: stretches.Stretch | None = None


@dataclass(frozen=True)
class _Recording:
    """Each of the `unreadable` stretches is what follows the video's path in its name, and a reason."""

    moving: list[tuple[float, float]]
    still: int
    unreadable: list[tuple[str, str]]

    @staticmethod
    def of(windows: Iterable[Window | stretches.Verdict | Skipped]) -> "_Recording":
        """The `windows` are those of a video whose name is empty."""
        moving, unreadable = [], []
        still = 0
        for window in windows:
            if isinstance(window, Skipped):
                unreadable.append((window.path, window.reason))
            elif window.is_still:
                still += 1
            else:
                moving.append((window.start, window.end))
        return _Recording(moving, still, unreadable)


def in_windows(
    target: DataInput, reader: WindowReader, cache: Location, run: ParallelMap, listen: Listener
) -> tuple[DataInput, int]:
    """The target with its long videos cut, and the number of still windows that were left out."""
    content, windowing = target.content, reader.windowing
    assert windowing
    if isinstance(content, Dataset):
        rows = (row for batch in content.batches("start", "frames", "fps") for row in batch.to_pylist())
        places = [place for place, row in enumerate(rows) if is_long(row, windowing)]
    else:
        places = [place for place, entry in enumerate(content.entries) if not entry.span]
    if not places:
        return target, 0
    listing = _as_listing(content) if isinstance(content, Dataset) else content
    if not (recordings := _recordings(target, listing, places, reader, cache, run, listen)):
        return target, 0

    entries: list[Entry] = []
    skipped: list[Skipped] = []
    for place, entry in enumerate(listing.entries):
        own = recordings.get(place)
        entries += [replace(entry, span=Span(*times)) for times in own.moving] if own else [entry]
        skipped += [Skipped(entry.path + stretch, reason) for stretch, reason in own.unreadable] if own else []
    moving, still = (
        sum(len(each.moving) for each in recordings.values()),
        sum(each.still for each in recordings.values()),
    )
    if not entries:
        cause = f"{skipped[0].path}: {skipped[0].reason}" if skipped and not still else "nothing moves in it"
        raise UserError(f"target: {target.location} has nothing to adapt to, as {cause}. Give other footage.")
    cut = f"{len(recordings)} of its videos, into windows of about {windowing.length:.1f} seconds"
    listen(Note(f"The target is cut: {cut}. Of {moving + still} windows, {moving} are kept and {still} are still."))
    return replace(target, content=replace(listing, entries=entries, skipped=listing.skipped + skipped)), still


def _recordings(
    target: DataInput,
    listing: Listing,
    places: list[int],
    reader: WindowReader,
    cache: Location,
    run: ParallelMap,
    listen: Listener,
) -> dict[int, _Recording]:
    """The long videos at those `places` of the listing. What is found is cached by each one's content."""
    assert reader.windowing
    cache.check_writable("cache")
    reserve(cache, target.location)
    root, entries = listing.root, listing.entries
    found = hashes_of(root, [entries[place] for place in places], cache, run, listen)
    hashes = {place: hashed for place, hashed in zip(places, found, strict=True) if isinstance(hashed, int)}
    claim(cache, target.location, np.array(list(hashes.values()), np.uint64))
    if isinstance(target.content, Dataset):
        checksums = target.content.column("checksum")
        for place, hashed in hashes.items():
            if (member := entries[place].member) and not checksums[place].startswith(f"{hashed:016x}"):
                raise damaged(root / member.archive)

    videos = {hashed: entries[place] for place, hashed in hashes.items()}
    store = store_of(cache, "lengths", RECIPE, reader.packing.frame_rate)
    questions = [_Question(hashed, hashed, entry) for hashed, entry in videos.items()]
    seconds = _answers(store, questions, partial(_seconds, root, reader.packing), in_tasks, run, ignore)
    long_videos = [question for question in questions if reader.windowing.cut(float(seconds[question.key]))]

    store = store_of(cache, "windows", RECIPE, _RECIPE, repr(reader))
    watched = store.notes(question.key for question in long_videos)
    to_share = [
        question
        for question in long_videos
        if question.key not in watched and stretches.is_worth_sharing(float(seconds[question.key]))
    ]
    recordings = _watched_in_stretches(to_share, root, reader, cache, run, listen)
    others = [question for question in long_videos if question.key not in recordings]
    notes = _answers(store, others, partial(_watch, root, reader), _one_a_task, run, listen)
    recordings |= {hashed: _Recording(*json.loads(note)) for hashed, note in notes.items()}
    return {place: recordings[hashed] for place, hashed in hashes.items() if hashed in recordings}


def _watched_in_stretches(
    videos: Sequence[_Question],
    root: Location,
    reader: WindowReader,
    cache: Location,
    run: ParallelMap,
    listen: Listener,
) -> dict[int, _Recording]:
    """Each recording by its hash, with a task for each stretch of it. Those that need one pass are left out."""
    store = store_of(cache, "windows", RECIPE, _RECIPE, repr(reader), stretches.RECIPE)
    notes = _answers(store, videos, partial(_divide, root, reader), _one_a_task, run, ignore)
    parts = {
        video.owner: [
            _Question(key_of(video.owner, stretch.first, stretch.stop), video.owner, video.entry, stretch)
            for stretch in _STRETCHES.validate_json(notes[video.key])
        ]
        for video in videos
    }
    notes = _answers(store, [*chain(*parts.values())], partial(_watch_stretch, root, reader), _one_a_task, run, listen)
    recordings = {}
    for hashed, questions in parts.items():
        watched = [_WATCHED.validate_json(notes[question.key]) for question in questions]
        if (windows := stretches.joined(watched)) is not None:
            recordings[hashed] = _Recording.of(windows)
    return recordings


def _answers(
    store: Store,
    questions: Sequence[_Question],
    answer: Callable[[_Question], str],
    divide: Callable[[Sequence[_Question]], Sequence[Sequence[_Question]]],
    run: ParallelMap,
    listen: Listener,
) -> dict[int, str]:
    """The `answer` to each question, by its key. Only those that the store lacks are asked."""
    notes = store.notes(question.key for question in questions)
    tasks = divide([question for question in questions if question.key not in notes])
    for done, found in enumerate(run(partial(_answer_and_store, store, answer), tasks), start=1):
        notes.update(found)
        listen(Progress("Finding what moves in the target", done, len(tasks)))
    if tasks:
        store.merge()
    return notes


def _one_a_task(questions: Sequence[_Question]) -> list[Sequence[_Question]]:
    return [[question] for question in questions]


def _answer_and_store(
    store: Store, answer: Callable[[_Question], str], questions: Sequence[_Question]
) -> dict[int, str]:
    notes, lasting = {}, []
    for question in questions:
        with noting_faults() as faults:
            notes[question.key] = answer(question)
        if not faults:
            lasting.append(Record(question.key, question.owner, note=notes[question.key]))
    store.add(lasting)
    return notes


def _seconds(root: Location, packing: Packing, question: _Question) -> str:
    entry = question.entry
    try:
        return str(float(_surely(root, entry, partial(isolated, seconds_of, Original(root, entry), packing))))
    except UnreadableVideo:  # Packing will give the reason.
        return "0"


def _watch(root: Location, reader: WindowReader, question: _Question) -> str:
    # With another stamp, the helper takes up no reader that a stretch has left. Near damage, that would matter.
    entry = replace(question.entry, stamp=f"{question.entry.stamp} in one pass")
    recording = _surely(root, entry, lambda: _Recording.of(reader.read(Original(root, entry), "").results))
    return json.dumps(astuple(recording))


def _divide(root: Location, reader: WindowReader, question: _Question) -> str:
    entry = question.entry
    return _STRETCHES.dump_json(_surely(root, entry, partial(stretches.divide, reader, Original(root, entry)))).decode()


def _watch_stretch(root: Location, reader: WindowReader, question: _Question) -> str:
    entry = question.entry
    assert question.stretch
    watched = _surely(root, entry, partial(stretches.watch, reader, Original(root, entry), question.stretch))
    return _WATCHED.dump_json(watched).decode()


def _surely(root: Location, entry: Entry, read: Callable[[], T]) -> T:
    """The file has been hashed, so a refusal to open it now is no fact about it."""
    try:
        return despite_faults(root, entry, read)
    except NotPermitted as error:
        raise UserError(f"target: {root / entry.path}: {error}. Allow it to be read, or leave it out.") from error


def _as_listing(dataset: Dataset) -> Listing:
    """A dataset's videos, as members of its shards."""
    table = dataset.table("path", "shard", "offset", "size")
    stamps = {shard: (dataset.location / shard_name(shard)).stamp() for shard in table["shard"].unique().to_pylist()}
    entries = [
        Entry(path, f"{shard}:{offset}:{stamps[shard]}", member=Member(shard_name(shard), offset, size))
        for path, shard, offset, size in zip(*table.to_pydict().values(), strict=True)
    ]
    return Listing(dataset.location, entries, [], dataset.skipped)
