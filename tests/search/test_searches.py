"""Whole searches, in this process."""

import csv
import json
import random
import shutil
from itertools import product

import numpy as np
import pytest

from tests.support import (
    ALONE,
    assert_same_weights,
    configure_search,
    final_weights,
    metrics,
    pack_folder,
    train_inline,
    tune_inline,
    without,
)
from vda_dist.core.errors import UserError
from vda_dist.core.events import StepReport, TrialEvent
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DAY, NIGHT, World, draw, encode, generate
from vda_dist.inference.predictor import Predictor
from vda_dist.jobs.commands import search_to_run
from vda_dist.launchers.inline import InlineLauncher
from vda_dist.search import budget
from vda_dist.search.sampling import TrialSampler
from vda_dist.search.space import Range


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worlds")
    for seed, (name, world) in enumerate([("day", DAY), ("more day", World(telling=0.0)), ("night", NIGHT)]):
        generate(Location.parse(folder / name), world, 12, seed)
    chance = np.random.default_rng(0)
    for name, each in (("colours", 8), ("reddened", 24)):  # The background's colour is the class, and not the motion.
        for colour, number in product(range(4), range(each)):
            frames = draw(number % 4, World(telling=1.0, shift=colour - number % 4), chance).frames // 2
            if name == "reddened":  # A wall has the first class's colour.
                frames[:, :, :20] = 220, 20, 20
            Location.parse(folder / f"{name}/{colour}/{colour}-{number}.mp4").write(encode(frames))
    return folder


@pytest.fixture
def planted(worlds, variation):
    settings = [f"source={worlds / 'day'}", "experiment=demo", "backbone.frozen=true", "train.steps=60", "report=false"]
    return [*settings, "method=vda", *variation]


def board(result):
    return [
        {key: value for key, value in row.items() if "labels" not in key and key != "seconds"}
        for row in result["search"]["leaderboard"]
    ]


def scrambled(folder, copy):
    shutil.copytree(folder, copy)
    chance, files = random.Random(0), sorted(copy.glob("*/*.mp4"))
    for file, other in zip(files, chance.sample(files, len(files)), strict=True):
        file.rename(other.parent / file.name)
    return copy


@pytest.mark.learned
@pytest.mark.slow
def test_adaptation_that_helps_is_found_and_no_label_has_a_part_in_it(planted, worlds, tmp_path):
    settings = [*planted, f"source={worlds / 'colours'}", "search.trials=4"]
    result = tune_inline([*settings, f"target={worlds / 'reddened'}", f"test={worlds / 'reddened'}"], tmp_path / "run")
    top1 = {
        row["trial"]: row["test_top1_uses_labels"]
        for row in result["search"]["leaderboard"]
        if row["state"] != "pruned"
    }
    assert (result["verdict"], result["method"]) == ("helped", "vda")
    assert result["test"]["top1"] == top1[result["search"]["chosen"]] > top1[0] + 0.1
    assert result["search"]["test_gap_uses_labels"] == max(top1.values()) - result["test"]["top1"]
    packed = str(pack_folder(worlds / "reddened", tmp_path / "packed", copy=True).location)
    assert Predictor(tmp_path / "run").evaluate(packed).top1 == result["test"]["top1"]
    assert Predictor(tmp_path / "run/trials/000").evaluate(packed).top1 == top1[0]
    with open(tmp_path / "run/leaderboard.csv", newline="") as file:
        assert [int(row["trial"]) for row in csv.DictReader(file)] == [row["trial"] for row in board(result)]

    wrong = scrambled(worlds / "reddened", tmp_path / "scrambled")
    other = tune_inline([*settings, f"target={wrong}", f"test={wrong}"], tmp_path / "other")
    assert other["test"]["top1"] < 0.5
    assert board(other) == board(result)
    assert_same_weights(final_weights(tmp_path / "other"), final_weights(tmp_path / "run"), tolerance=0)


@pytest.mark.learned
def test_adaptation_that_harms_is_found_and_the_baseline_is_kept(planted, worlds, tmp_path):
    # A source whose backgrounds told the class would give a model that sorts the target neatly, but by colour.
    settings = [*planted, f"source={worlds / 'more day'}", f"target={worlds / 'day'}", f"test={worlds / 'day'}"]
    settings += [ALONE, "search.trials=4"]
    result = tune_inline(
        [*settings, "method=dann", "parts.motion=1", "method.weight=1000", "method.smoothing=0", "train.lr=0.0004"],
        tmp_path,
    )
    adapted = [row["test_top1_uses_labels"] for row in result["search"]["leaderboard"] if row["method"] == "dann"]
    assert (result["verdict"], result["method"]) == ("harmed", "baseline")
    assert result["test"]["top1"] > max(adapted) + 0.1


@pytest.mark.learned
@pytest.mark.slow
def test_labelled_target_videos_decide_when_given(planted, worlds, tmp_path):
    settings = [*planted, f"target={worlds / 'night'}", f"validation={worlds / 'night'}", "search.trials=3"]
    result = tune_inline(settings, tmp_path)
    accuracies = [row["validation_accuracy"] for row in board(result)]
    assert accuracies == sorted(accuracies, reverse=True)
    assert [row["validation_accuracy"] for row in board(result) if row["chosen"]] == accuracies[:1]
    assert accuracies[0] == Predictor(tmp_path).evaluate(worlds / "night").top1
    assert "Of 48 labelled videos" in result["search"]["explanation"]


@pytest.mark.learned
@pytest.mark.slow
def test_a_search_resumes_to_the_same_end_grows_and_refuses_other_settings(planted, worlds, videos, tmp_path):
    settings = [*planted, f"target={worlds / 'more day'}", ALONE, "method=dann", "train.steps=6", "search.trials=14"]
    unbroken = tune_inline(settings, tmp_path / "unbroken")
    assert "pruned" in [row["state"] for row in board(unbroken)]

    def die_in_the_fourth(event):
        if (
            isinstance(event, TrialEvent)
            and event.number == 3
            and isinstance(event.event, StepReport)
            and event.event.step == 6
        ):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tune_inline(settings, tmp_path / "run", die_in_the_fourth)
    trained = set()

    def note(event):
        if isinstance(event, TrialEvent) and isinstance(event.event, StepReport):
            trained.add(event.number)

    assert board(tune_inline(settings, tmp_path / "run", note)) == board(unbroken)
    assert min(trained) == 3
    trained.clear()
    assert tune_inline([*settings, f"test={videos / 'test'}"], tmp_path / "run", note)["test"]["videos"] == 8
    assert len(board(tune_inline([*settings, "search.trials=15"], tmp_path / "run", note))) == 15
    assert trained == {14}
    with pytest.raises(UserError, match=r"holds a different search: seed of baseline was \d+, not 1000"):
        tune_inline([*settings, "seed=1000"], tmp_path / "run")


def test_a_failed_trial_is_listed_and_methods_take_turns(settings, tmp_path):
    (tmp_path / "space.yaml").write_text("train.lr: [1e30]\n")
    settings = [each for each in settings if not each.startswith("method")]
    own = [
        "search.methods=dann,jan",
        f"search.space={tmp_path / 'space.yaml'}",
        "train.optimizer=sgd",
        "search.trials=8",
    ]
    rows = sorted(board(tune_inline([*settings, *own], tmp_path / "run")), key=lambda row: row["trial"])
    assert [row["method"] for row in rows] == ["baseline", "dann", "jan", "dann", "jan"]  # The space is used up.
    assert all(row["state"] == "failed" and "Lower train.lr" in row["error"] for row in rows[3:])
    assert [row["state"] for row in rows[:3]].count("failed") == 0


@pytest.mark.parametrize(
    ("method", "own", "shared"),
    [
        (
            "sava",
            {"method.confidence": 0.3, "method.adversarial_weight": 3, "method.smoothing": 0.2},
            {"order", "clip_source"},
        ),
        ("sava", {"method.order_weight": 1, "method.align_lr_scale": 1}, {"order"}),
        ("hctransformer", {"method.prototypes": 2, "method.video_weight": 2, "method.context_keep": 1}, {"context"}),
        ("linear", {"parts.keep": 0.5, "parts.confidence": 0.26}, {"source"}),
    ],
)
def test_a_trial_takes_the_stages_that_it_shares_and_ends_as_it_would_alone(settings, tmp_path, method, own, shared):
    settings = [
        *settings,
        f"method={method}",
        "sampling.clips=3",
        "model.hidden=16",
        "train.steps=12",
        "sampling.size=32",
        "pack.copy=false",  # `auto` would copy the videos for one run, and encode them for a search.
    ]
    settings += ["method.mask_threshold=0.1"] * (method == "hctransformer")
    (tmp_path / "space.yaml").write_text(json.dumps({key: [value] for key, value in own.items()}))
    last = 2
    ran = set()

    def note(event):
        if isinstance(event, TrialEvent) and event.number == last and isinstance(event.event, StepReport):
            ran.add(event.event.stage)

    tune_inline([*settings, f"search.space={tmp_path / 'space.yaml'}", "search.trials=4"], tmp_path / "search", note)
    train_inline([*settings, *(f"{key}={value}" for key, value in own.items())], tmp_path / "alone")
    trial = tmp_path / f"search/trials/{last:03d}"
    assert {line["stage"] for line in metrics(trial)} - ran == shared
    assert_same_weights(final_weights(trial), final_weights(tmp_path / "alone"), tolerance=0)


@pytest.mark.parametrize(
    ("arguments", "methods"),
    [
        ("", "vda sava hctransformer"),
        ("parts.motion=0.5 backbone=resnet18 search.trials=4", "vda sava hctransformer"),
        ("search.trials=3", "vda sava"),
        ("search.trials=2", "vda"),
        ("method=vda", "vda"),
        ("method.smoothing=0.1", "vda"),
        ("backbone.frozen=block10", "vda"),
        ("streams=flow", "vda"),
        ("experiment=sava_paper", "sava"),
    ],
)
def test_a_command_that_is_about_no_one_method_searches_several(arguments, methods):
    assert list(configure_search(arguments.split()).spaces) == methods.split()


def test_a_plain_search_follows_the_machine_once_and_leaves_out_what_cannot_run(default, tmp_path, monkeypatch):
    def begin(name, room, *arguments):
        """Return the stored search and the notes of a command that is killed as its first trial starts."""
        notes = []

        def listen(event):
            notes.append(str(event))
            if isinstance(event, TrialEvent):
                raise KeyboardInterrupt

        monkeypatch.setattr(InlineLauncher, "room_for_trials", lambda *_: room)
        with pytest.raises(KeyboardInterrupt):
            tune_inline([*plain, *arguments], tmp_path / name, listen)
        return search_to_run({"output": str(tmp_path / name)}), " ".join(notes)

    plain = [*without("method", default), "sampling.clips=3", "sampling.size=32", "model.hidden=16", "train.steps=12"]
    for room in (4, 1):
        search, _ = begin("all", room)
        assert (list(search.spaces), search.trials) == (["vda", "sava", "hctransformer"], 72)
    sampler, trials = TrialSampler(search, 0), []
    for _ in range(10):
        trials.append(sampler.next_trial(trials))
    assert [trial.method for trial in trials[4:]] == ["vda", "vda", "sava", "vda", "vda", "hctransformer"]

    search, notes = begin("no boxes", 2, "masks.boxes=absent.csv")
    assert (list(search.spaces), search.trials) == (["vda", "sava"], 36)
    assert "leaves out hctransformer: masks.boxes" in notes
    search, notes = begin("one clip", 2, "sampling.clips=1")
    assert (list(search.spaces), search.trials) == (["vda"], 24) and "leaves out sava" in notes
    monkeypatch.setattr(budget, "_VIDEOS_A_CORE", 15)
    search, notes = begin("large", 2)
    assert list(search.spaces) == ["vda"] and "32 videos are too many" in notes


def test_the_users_own_settings_are_not_searched_and_do_not_adapt_the_baseline():
    search = configure_search(
        ["search.methods=[dann,sava]", "train.lr=0.5", "method.weight=2", "parts.standardise=domain"]
    )
    assert [config.train.lr for config in search.defaults.values()] == [0.5] * 3
    assert search.defaults["dann"].method.weight == 2 and search.defaults["baseline"].parts.standardise == "source"
    assert not {"train.lr", "method.weight"} & {key for space in search.spaces.values() for key in space}
    assert configure_search(["experiment=sava_paper"]).baseline.method.name == "baseline"


@pytest.mark.parametrize(
    "text",
    [
        "train.lr: {low: 1e-3, high: 0.1, log: true}\nparts.keep: [0.5, 1]",
        "\ufefftrain:\r\n lr:\r\n  low: 0.001\r\n  high: .1\r\n  log: yes\r\nparts.keep:\r\n- 0.5\r\n- 1  # all\r\n",
    ],
)
def test_a_space_reads_the_same_however_it_was_written(tmp_path, text):
    (tmp_path / "space.yaml").write_text(text)
    expected = {"train.lr": Range(0.001, 0.1, True), "parts.keep": (0.5, 1)}
    assert configure_search([f"search.space={tmp_path / 'space.yaml'}"]).spaces == {"vda": expected}


@pytest.mark.parametrize(
    ("arguments", "space", "message"),
    [
        ("search.trails=3", "", "Did you mean 'search.trials'"),
        ("search.trials=1", "", "search.trials=1 is not allowed"),
        ("search.methods=[dann,jan] search.trials=2", "", "too few"),
        ("search.methods=dann,jam", "", "Unknown method 'jam'"),
        ("method=dann search.methods=jan", "", "both set"),
        ("method.wieght=1 method=dann", "", "Did you mean 'method.weight'"),
        ("", "seed: [1, 2]", "seed cannot be searched"),
        ("", "train.lr: 0.1", "Give a list of choices"),
        ("", "train.lr: [0.1, -1]", "train.lr=-1 is not allowed"),
        ("", "train.lr: {low: 1, high: 0.1}", "low must be below high"),
        ("", "train.lr: [0.1]\ntrain.lr: [1]", "duplicate key"),
        ("", "method.weight: [1]", "no method of this search has"),
        ("train.lr=1", "train.lr: [0.1]", "both set and searched"),
    ],
)
def test_a_mistake_in_a_search_is_named(tmp_path, arguments, space, message):
    (tmp_path / "space.yaml").write_text(space)
    with pytest.raises(UserError, match=message):
        configure_search([*arguments.split(), *[f"search.space={tmp_path / 'space.yaml'}"] * bool(space)])
