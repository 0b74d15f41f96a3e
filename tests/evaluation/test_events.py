"""Windows to events, and their scores, against values worked by hand."""

from itertools import chain, islice, pairwise, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from vda_dist.evaluation.event_merging import MAX_WINDOWS, Event, EventMerger, is_declining
from vda_dist.evaluation.event_scoring import score_events


def merge_events(scored):
    merger = EventMerger()
    for window in scored:
        yield from (event for event, _ in merger.add(window))
    yield from (event for event, _ in merger.close())


def window(number, action, score, hop=1.0, path="v"):
    return SimpleNamespace(path=path, action=action, start=number * hop, end=number * hop + 2, score=score)


def windows(letters, hop=1.0, path="v"):
    """Two-second windows. A letter is a class, a dot is still, and a space is a window that is missing.

    A digit is the class `a` with that many tenths as its score.
    """
    for number, letter in enumerate(letters):
        if letter.isdigit():
            yield window(number, "a", int(letter) / 10, hop, path)
        elif letter != " ":
            yield window(number, letter, 0.0 if letter == "." else 0.8, hop, path)


@pytest.mark.parametrize(
    ("letters", "hop", "expected"),
    [
        (".....", 1, []),
        ("a", 1, [("a", 0, 2)]),
        ("..b..", 1, [("b", 2, 4)]),
        ("..aaaa..", 1, [("a", 2.5, 6.5)]),
        ("aabaa", 1, [("a", 0, 6)]),
        ("aabcaa", 1, [("a", 0, 7)]),
        ("baaac", 1, [("a", 0, 6)]),
        ("aa.aa", 1, [("a", 0, 6)]),
        ("aa  aa", 1, [("a", 0, 7)]),
        ("aa     aa", 1, [("a", 0, 3), ("a", 7, 10)]),
        ("aa..aa", 1, [("a", 0, 2.5), ("a", 4.5, 7)]),
        ("aaabbb", 1, [("a", 0, 3.5), ("b", 3.5, 7)]),
        ("aaaabbaaaa", 0.5, [("a", 0, 6.5)]),
        ("a.a", 2, [("a", 0, 2), ("a", 4, 6)]),
    ],
)
def test_windows_merge_into_events(letters, hop, expected):
    assert [(event.label, event.start, event.end) for event in merge_events(windows(letters, hop))] == expected


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("..123599532100", [(0.9, 5.5, 9.5)]),  # The slopes are no events.
        ("3333339933333", [(0.3, 0, 5), (0.9, 6.5, 8.5), (0.3, 10.5, 14)]),
        ("993333333388", [(0.9, 0, 2.5), (0.3, 4.5, 9), (0.8, 10.5, 13)]),
        ("..55119..", [(0.5, 2.5, 4.5), (0.9, 6, 8)]),
        ("..9669..", [(0.9, 2.5, 6.5)]),  # A dip is no valley.
        ("..919..", [(0.9, 2.5, 5.5)]),  # Nor is one window.
        ("..44449999", [(0.4, 2.5, 5), (0.9, 6.5, 11)]),
    ],
)
def test_an_event_follows_its_peak(letters, expected):
    assert [(event.confidence, event.start, event.end) for event in merge_events(windows(letters))] == expected


def test_an_event_stays_in_its_video_and_a_flicker_lends_it_no_confidence():
    events = merge_events(chain(windows("55b5", path="one"), windows("aa", path="two")))
    assert [(event.path, event.confidence) for event in events] == [("one", 0.5), ("two", 0.8)]


@pytest.mark.parametrize("hop", [0.5, 1, 2])
def test_on_any_scores_events_are_in_order_and_no_high_score_is_far_from_an_event_as_high(hop):
    random = np.random.default_rng(0)
    scores = (1 / (1 + np.exp(-np.convolve(random.normal(-0.4, 1.5, 3000), np.ones(3))))).tolist()
    one_class = [window(number, "a", score, hop) for number, score in enumerate(scores)]
    events = list(merge_events(one_class))
    assert all(before.start < after.start and before.end <= after.end for before, after in pairwise(events))
    for high in (high for high in one_class if high.score > 0.5):
        assert any(
            event.start < high.end and high.start < event.end and event.confidence >= high.score for event in events
        )

    actions = np.repeat(random.choice(list("abc"), 3000), random.integers(1, 5, 3000))
    several = [window(number, actions[number], score, hop) for number, score in enumerate(scores)]
    merger = EventMerger()
    for event, peak in chain(*map(merger.add, several)):
        number = round(peak.start / hop)
        assert (event.label, event.confidence) == (peak.action, peak.score) and event.start < event.end
        assert not is_declining(peak, several[number - 1])


def test_an_endless_event_is_given_in_parts():
    first, second = islice(merge_events(windows(repeat("a"))), 2)
    assert (first.start, first.end, second.start) == (0, MAX_WINDOWS + 1, MAX_WINDOWS + 0.5)


def test_an_event_comes_as_it_ends():
    assert next(merge_events(windows(chain("aaa", repeat("."))))).end == 3.5
    merger = EventMerger()
    assert [len(merger.add(window)) for window in windows("aa..bb")] == [0, 0, 0, 1, 0, 0]
    assert [event.label for event, _ in merger.close()] == ["b"] and merger.close() == []


def test_scores_are_those_worked_by_hand():
    truth = [Event("v", "a", 1, 0, 10), Event("v", "a", 1, 20, 30), Event("v", "b", 1, 40, 50)]
    found = [
        Event("v", "a", 0.9, 0, 10),
        Event("v", "a", 0.8, 1, 10),  # A second find of the same
        Event("v", "a", 0.7, 20, 24),  # An overlap of 0.4
        Event("v", "c", 0.6, 40, 50),  # The wrong name
        Event("idle", "b", 0.5, 40, 50),
    ]
    score = score_events(found, truth, seconds=1800)
    assert (score.correct, score.precision, score.recall, score.false_alarms_per_hour) == (2, 0.4, 2 / 3, 6)
    loose, strict = (1 + 2 / 3) / 2 / 2, 1 / 2 / 2
    expected = {"0.3": loose, "0.4": loose, "0.5": strict, "0.6": strict, "0.7": strict}
    assert score.mean_average_precision == pytest.approx(expected)


def test_a_share_of_nothing_is_none():
    score = score_events([], [], seconds=60)
    assert (score.precision, score.recall, score.mean_average_precision["0.3"], score.false_alarms) == (None,) * 3 + (
        0,
    )


@pytest.mark.parametrize("letters", ["a", "..aaa"])
def test_time_that_goes_back_ends_the_event(letters):
    once = list(merge_events(windows(letters)))
    assert list(merge_events(chain(windows(letters), windows(letters)))) == once * 2
