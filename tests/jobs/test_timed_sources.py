"""Models of rare events: from uncut recordings with a timed list, and from one class against all others."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import vda_dist
from tests.stream_servers import encoded, footage
from tests.support import train_inline, tune_inline, without
from vda_dist.config.schema import Packing
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note
from vda_dist.data.inputs import DataInput
from vda_dist.data.sources.listing import Selection
from vda_dist.data.timed_events import TimedEvents
from vda_dist.data.unlisted_recordings import unlisted_recordings
from vda_dist.video.entries import Entry, Span

SCRIPTS = {  # Each entry is a second. The disc goes left in the events, and up or right between them.
    "a.mp4": ["up", "up", "right", "right", "left", "left", "up", "up", "right", "right", "left", "left", "up"],
    "b.mp4": ["right", "left", "left", "up", "up", "up", "left", "left", "right", "right", "right", "up"],
    "quiet.mp4": ["up", "up", "right", "right", "up", "right", "right", "up"],
}
EVENTS = "path,label,start,end\na.mp4,left,4,6\na.mp4,left,10,12\nb.mp4,left,1,3\nb.mp4,left,6,8\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    (folder / "room").mkdir()
    for name, script in SCRIPTS.items():
        (folder / "room" / name).write_bytes(encoded(footage(*script), "mp4"))
    (folder / "room.csv").write_text(EVENTS)
    script = ["right", "right", "up", "up", "up", "left", "left", "right", "up", "up"]
    (folder / "new.mp4").write_bytes(encoded(footage(*script), "mp4"))
    return folder


@pytest.fixture(scope="module")
def timed(default, folder):
    source = [f"source={folder / 'room'}", f"lists.source={folder / 'room.csv'}"]
    return [*without("source", without("target", default)), *source, f"target={folder / 'new.mp4'}"]


def trained_with_notes(settings, output):
    events = []
    result = train_inline(settings, output, events.append)
    return result, " ".join(event.text for event in events if isinstance(event, Note))


def found(run, video):
    return [(event.label, round(event.start), round(event.end)) for event in vda_dist.load(run).events(video)]


def stored(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_timed_events_alone_give_a_model_that_finds_them(timed, folder, tmp_path):
    result, notes = trained_with_notes([*timed, "report=true"], tmp_path / "run")
    assert "4 from its 4 events" in notes and "1 recording with no listed event" in notes
    assert result["videos"]["target"] == 5  # A short file is cut too.
    assert vda_dist.load(tmp_path / "run").classes == ["left", "background"]
    assert found(tmp_path / "run", folder / "new.mp4") == [("left", 5, 7)]
    assert found(tmp_path / "run", folder / "room/quiet.mp4") == []
    assert result["finds_events"] and "verdict" not in result
    assert "--truth" in (tmp_path / "run/report.html").read_text()

    _, notes = trained_with_notes(timed, tmp_path / "run")
    assert "already finished" in notes and "stored values" not in notes
    with pytest.raises(UserError, match="with background=background and not idle"):
        train_inline([*timed, "background=idle"], tmp_path / "run")

    adapting = [f"init={tmp_path / 'run'}", f"target={folder / 'room'}", "report=false"]
    train_inline(adapting, tmp_path / "again")
    assert stored(tmp_path / "again")["task"] == "events"
    assert found(tmp_path / "again", folder / "new.mp4") == [("left", 5, 7)]


def test_a_list_alone_takes_only_the_folder_of_its_recordings(timed, folder, tmp_path):
    settings = [*without("lists.source", without("target", timed)), f"source={folder / 'room.csv'}", "background=idle"]
    _, notes = trained_with_notes(settings, tmp_path / "run")
    assert "1 recording with no listed event" in notes and "of the class 'idle'" in notes


def test_an_unlisted_video_that_is_the_target_is_no_background(timed, folder, tmp_path):
    _, notes = trained_with_notes([*timed, f"target={folder / 'room/quiet.mp4'}"], tmp_path / "run")
    assert "0 recordings with no listed event" in notes


def unlisted(source, **others):
    """`source` and each of the `others` are a path, and optionally its list."""

    def find(key, path, video_list=None):
        return DataInput.find(key, str(path), Packing(), Selection(video_list and str(video_list)))

    found = unlisted_recordings(find("source", *source), [find(key, *given) for key, given in others.items()], "idle")
    return [Path(entry.path).name for entry in found]


def test_a_recording_that_is_listed_through_a_link_is_not_also_background(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder / "room")
    (tmp_path / "a.csv").write_text(f"path,label,start,end\n{tmp_path / 'link/a.mp4'},left,4,6\n")
    assert unlisted((folder / "room", tmp_path / "a.csv")) == ["b.mp4", "quiet.mp4"]


def test_a_list_alone_takes_no_video_from_a_folder_that_it_does_not_name(folder, tmp_path):
    for path in ("monday/a.mp4", "monday/quiet.mp4", "tuesday/b.mp4", "holiday/beach.mp4", "monday/later/c.mp4"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "new.mp4", tmp_path / path)
    (tmp_path / "a.csv").write_text("path,label,start,end\nmonday/a.mp4,left,5,7\ntuesday/b.mp4,left,5,7\n")
    assert unlisted((tmp_path / "a.csv",)) == ["quiet.mp4"]


def test_only_a_target_may_be_the_whole_folder_of_a_source(folder, tmp_path):
    (tmp_path / "a.csv").write_text("path,label,start,end\na.mp4,left,4,6\n")
    source = folder / "room", tmp_path / "a.csv"
    assert unlisted(source, test=(folder / "room", folder / "room.csv")) == ["quiet.mp4"]
    assert unlisted(source, target=(folder / "room",)) == ["b.mp4", "quiet.mp4"]


def test_frame_numbers_in_place_of_seconds_are_refused(timed, tmp_path):
    (tmp_path / "a.csv").write_text("path,label,start,end\na.mp4,left,96,144\na.mp4,left,240,288\nb.mp4,left,1,3\n")
    with pytest.raises(UserError, match=r"2 of the 3 events .* start after the end"):
        train_inline([*timed, f"lists.source={tmp_path / 'a.csv'}"], tmp_path / "run")


def test_events_need_a_background_that_the_target_may_have(default, tmp_path):
    with pytest.raises(UserError, match="task=events needs a background"):
        train_inline([*default, "task=events"], tmp_path / "run")
    with pytest.raises(UserError, match="target_classes rules out 'up'"):
        train_inline([*default, "task=events", "background=up", "target_classes=[left,right]"], tmp_path / "run")


def test_a_run_with_a_further_source_keeps_the_task_of_its_init(default, videos, tmp_path):
    train_inline([*without("target", default), "task=events", "background=up"], tmp_path / "run")
    train_inline([f"init={tmp_path / 'run'}", f"source={videos / 'test'}", "report=false"], tmp_path / "again")
    assert stored(tmp_path / "again")["task"] == "events"


def test_a_background_in_which_nothing_moves_is_enough(timed, tmp_path):
    (tmp_path / "a.mp4").write_bytes(encoded(footage(*[None, None, None, None, "left", "left"] * 4), "mp4"))
    rows = "".join(f"a.mp4,left,{start},{start + 2}\n" for start in (4, 10, 16, 22))
    (tmp_path / "a.csv").write_text(f"path,label,start,end\n{rows}")
    train_inline([*without("lists.source", without("target", timed)), f"source={tmp_path / 'a.csv'}"], tmp_path / "run")
    assert len(found(tmp_path / "run", tmp_path / "a.mp4")) == 4


def test_a_method_that_takes_gradient_steps_and_a_search_find_them_too(timed, folder, tmp_path):
    train_inline([*timed, "method=dann"], tmp_path / "dann")
    searched = tune_inline([*timed, "search.trials=3"], tmp_path / "search")
    assert searched["search"]["chosen"] == 1 and searched["verdict"] is None
    for run in ("dann", "search"):
        assert found(tmp_path / run, folder / "new.mp4") == [("left", 5, 7)]


def test_a_recording_whose_name_is_mistyped_in_the_list_is_no_background(timed, tmp_path):
    (tmp_path / "typo.csv").write_text(EVENTS.replace("b.mp4,left,1,3\nb.mp4", "bb.mp4"))
    settings = [*without("target", timed), f"lists.source={tmp_path / 'typo.csv'}"]
    assert "0 recordings with no listed event" in trained_with_notes(settings, tmp_path / "run")[1]


def test_task_clips_takes_the_segments_alone(timed, tmp_path):
    with pytest.raises(UserError, match="has only the class 'left'"):
        train_inline([*timed, "task=clips"], tmp_path / "run")


def test_one_class_of_a_source_stands_against_all_the_others(default, videos, tmp_path):
    result = train_inline(
        [*without("target", default), "classes=[left]", f"test={videos / 'source'}"], tmp_path / "run"
    )
    assert stored(tmp_path / "run")["background"] == "background" and stored(tmp_path / "run")["task"] == "events"
    assert result["test"]["videos"] == 20 and result["test"]["top1"] >= 0.9
    notes = []
    assert vda_dist.load(tmp_path / "run", listen=notes.append).evaluate(videos / "source", open_set=True).videos == 20
    assert any("--truth" in note.text for note in notes if isinstance(note, Note))


def test_a_background_that_is_one_class_among_equals_leaves_a_model_of_clips(default, tmp_path):
    train_inline([*default, "background=up"], tmp_path / "run")
    assert stored(tmp_path / "run")["task"] == "clips"


def windows_of(path, seconds):
    return [Entry(path, "", "idle", span=Span(start, start + 2)) for start in range(seconds - 1)]


def event(path, label, start, end):
    return Entry(path, "", label, span=Span(start, end))


def test_windows_are_labelled_by_overlap_and_keep_a_margin():
    timed = TimedEvents([event("a", "fall", 4.2, 6.2), event("a", "sit", 12, 13), event("b", "fall", 50, 52)], [])
    windows, unseen = timed.labelled(windows_of("a", 18))
    starts = {label: [w.span.start for w in windows if w.label == label] for label in ("fall", "sit", "idle")}
    assert starts == {"fall": [4], "sit": [11, 12], "idle": [0, 7, 9, 14, 16]}
    assert unseen == [timed.events[2]]


@pytest.mark.parametrize("order", [1, -1])
def test_an_event_inside_another_takes_the_windows_that_they_share(order):
    timed = TimedEvents([event("a", "walk", 2, 9), event("a", "fall", 5, 6), event("b", "fall", 0, 1)][::order], [])
    windows, _ = timed.labelled(windows_of("a", 12))
    assert sorted(window.span.start for window in windows if window.label == "fall") == [4, 5]


@pytest.mark.parametrize("seed", range(5))
def test_no_background_window_is_near_an_event(seed):
    random = np.random.default_rng(seed)
    starts = random.uniform(0, 300, 25)
    timed = TimedEvents([event("a", "fall", start, start + random.choice([0.5, 2, 2, 30])) for start in starts], [])
    windows, _ = timed.labelled(windows_of("a", 400))
    background = [window.span for window in windows if window.label == "idle"]
    assert background
    for span in (listed.span for listed in timed.events):
        assert all(max(span.start - window.end, window.start - span.end) >= 0.5 for window in background)


def test_a_long_background_is_limited_and_keeps_what_is_next_to_the_events():
    timed = TimedEvents([event("a", "fall", 9000, 9002)], [])
    starts = [window.span.start for window in timed.labelled(windows_of("a", 20_000))[0] if window.label == "idle"]
    assert len(starts) == 2000 and {8996, 9003} <= set(starts) and min(starts) == 0 and max(starts) > 19_900
