"""Windows to events, and their scores, against values worked by hand."""

from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from vda_dist.evaluation.event_merging import Event, EventMerger, merge_events
from vda_dist.evaluation.event_scoring import score_events


def windows(letters, hop=1.0, path="v"):
    """Two-second windows. A dot fits no class, though its best is `a`, and a space is a window that is missing."""
    for number, letter in enumerate(letters):
        label, start = letter.replace(".", "a"), number * hop
        chances = {name: 0.8 if name == label else 0.1 for name in "abc"}
        if letter != " ":
            yield SimpleNamespace(
                path=path, label=label, start=start, end=start + 2, probabilities=chances, fits=letter != "."
            )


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


def test_an_event_has_its_windows_mean_probability_and_stays_in_its_video():
    events = merge_events(chain(windows("aaba", path="one"), windows("aa", path="two")))
    assert [(event.path, event.confidence) for event in events] == [("one", pytest.approx(0.625)), ("two", 0.8)]


def test_an_event_comes_as_it_ends():
    assert next(merge_events(windows(chain("aaa", repeat("."))))).end == 3.5
    merger = EventMerger()
    assert [len(merger.add(window)) for window in windows("aa..bb")] == [0, 0, 0, 1, 0, 0]
    assert [event.label for event in merger.close()] == ["b"] and merger.close() == []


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
