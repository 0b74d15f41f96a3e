"""Class shares: telling them from a shift, `target_shares`, and the doubt that a dozen labels settle."""

import csv
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import pytest
from typer.testing import CliRunner

import vda_dist
from tests.default_on_features import DEFAULTS, Attempt
from tests.planted import LAYOUT, World
from tests.support import ALONE, last_wins, probabilities, train_inline, tune_inline, without
from vda_dist.cli.main import app
from vda_dist.core.errors import UserError
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DOWN_AT_DUSK, DUSK, generate
from vda_dist.methods.vda.adaptation import Adaptation
from vda_dist.methods.vda.agreement import Agreement
from vda_dist.methods.vda.layout import MOTION
from vda_dist.methods.vda.self_training import SelfTraining
from vda_dist.methods.vda.target_labels import TargetLabels

SELF_TRAINING = SelfTraining(weight=3.0, rounds=3)
SEEDS = range(3)
TAPERED = [40, 25, 15, 10, 6, 4]


def test_agreement_by_hand():
    ahead = np.eye(2) - 0.5
    one_class = Agreement.of(ahead[[0] * 16], ahead[[0] * 16])
    assert (one_class.of_means, one_class.within, one_class.due_to_shares) == (1, 0, 1)
    assert not one_class.is_conclusive

    both_classes = ahead[[0, 1] * 8]
    shifted = Agreement.of(both_classes + 3 * ahead[0], both_classes)
    assert (shifted.of_means, shifted.within, shifted.z_score) == pytest.approx((0, 1, 4))
    assert shifted.due_to_shares == 0 and shifted.is_conclusive


def misleading(seed, counts, source_counts=(20,) * 6):
    """The shift moves the appearance and the motion towards the last class, just as more of that class would."""
    world = World(seed)
    task = replace(world.task(), source=world.videos(source_counts, shifted=False))
    target = world.videos(counts)
    last_class = world.videos([0] * 5 + [200]).features.mean(0) - world.videos([40] * 6).features.mean(0)
    target = replace(target, features=target.features + 2 * last_class)
    return Attempt(task, target.features, target)


@pytest.mark.parametrize(
    ("shares", "counts", "source_counts"), [("even", [15] * 6, TAPERED[::-1]), ("source", TAPERED, TAPERED)]
)
def test_known_shares_undo_a_shift_that_looks_like_other_shares(shares, counts, source_counts):
    for seed in SEEDS:
        attempt = misleading(seed, counts, source_counts)
        top1 = {
            known: attempt.run(replace(DEFAULTS, target_shares=known)).top1(attempt.scored)
            for known in ("auto", shares)
        }
        assert top1[shares] > max(top1["auto"] + 20, 75)


def test_even_shares_are_among_the_classes_that_occur():
    attempt = replace(misleading(0, [0, 0, 15, 15, 0, 15]), allowed=("002", "003", "005"))
    predicted = attempt.run(replace(DEFAULTS, target_shares="even")).probabilities(attempt.target).argmax(1)
    np.testing.assert_allclose(np.bincount(predicted), [0, 0, 15, 15, 0, 15], atol=2)


def test_a_dozen_labels_undo_it_too_and_more_than_a_correction_does():
    settled = []
    corrected = []
    for seed in SEEDS:
        attempt = misleading(seed, [15] * 6)
        target = attempt.run().target_sample()
        adaptation = Adaptation(target, SELF_TRAINING)
        truth = np.repeat(np.arange(6), 15)
        asked = np.arange(len(truth)) % 15 < 2
        labels = TargetLabels(target.features[asked], truth[asked], target.features, target.source_exemplars, LAYOUT)
        for results, alternatives in ((corrected, []), (settled, adaptation.alternatives())):
            model = labels.correct(adaptation.model(), alternatives)
            results.append(np.mean(model(target.features[~asked]).argmax(1) == truth[~asked]))
    assert min(settled) > 0.75 and mean(settled) > mean(corrected) + 0.2


def test_there_is_doubt_only_where_nothing_shows_the_classes():
    world = World(0, bias=2.0)
    one_class = world.attempt([0, 0, 40, 0, 0, 0])
    assert one_class.run().review().videos_in_doubt > 20
    assert not one_class.run(replace(DEFAULTS, target_shares="even")).review().videos_in_doubt
    assert not world.attempt([20] * 6).run().review().videos_in_doubt


def two_classes(seed, counts, moved):
    """Each of the target's blocks that is in `moved` goes that part of the way from the first class to the second."""
    world = World(seed, classes=2, shift=0.2, signal=0.5)
    way = world.videos([0, 500]).features.mean(0) - world.videos([500, 0]).features.mean(0)
    target = world.videos(counts)
    for block, part in moved.items():
        target.features[:] += part * way * LAYOUT.columns(block)
    return Attempt(world.task(), target.features, target)


@pytest.mark.parametrize("seed", SEEDS)
def test_one_of_two_classes_is_not_split_because_the_motion_cannot_tell_which_it_is(seed):
    attempt = two_classes(seed, [60, 0], {MOTION: 0.5})
    run = attempt.run()
    assert run.top1(attempt.scored) > 95 and run.review().videos_in_doubt > 20


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shift_is_removed_if_both_of_two_classes_occur(seed):
    attempt = two_classes(seed, [30, 30], {"rgb": 2.0})
    run = attempt.run()
    assert run.top1(attempt.scored) > 90 and attempt.baseline < 80 and not run.review().videos_in_doubt


@pytest.mark.parametrize("seed", SEEDS)
def test_a_shift_of_two_classes_is_removed_if_the_motion_and_the_names_contradict_the_appearance(seed):
    attempt = two_classes(seed, [57, 3], {"rgb": 3.0})
    assert attempt.run().top1(attempt.scored) > attempt.baseline + 40


def test_a_class_that_the_target_lacked_can_still_be_predicted():
    for world in map(World, SEEDS):
        assert world.attempt([0, 0, 0, 20, 20, 0]).run().top1(world.videos([0, 0, 30, 0, 0, 30])) > 30


def test_a_target_whose_motion_is_all_calmer_is_not_idle():
    world = World(0)
    dim = world.videos([10] * 6)
    dim.features[:, LAYOUT.columns(MOTION)] *= np.repeat([1, 0.4, 1], 54)
    attempt = Attempt(world.task(), np.concatenate([dim.features, world.idle(20)]), dim)
    target = attempt.run().target_sample()
    assert not LAYOUT.is_active(dim.features, target.source.idle_threshold).any()
    assert target.use.idle == 20


def test_self_training_keeps_the_scale_and_the_ruled_out_classes_of_any_logits():
    attempt = World(0).attempt([0, 20, 20, 20, 20, 20])
    logits = attempt.run().network.source.load().baseline().restricted_to(np.arange(6) > 0)(attempt.target)
    truth = np.repeat(np.arange(1, 6), 20)
    corrected = logits + SELF_TRAINING.correction(logits, attempt.target, LAYOUT)(attempt.target)
    assert np.mean(corrected.argmax(1) == truth) > np.mean(logits.argmax(1) == truth)
    assert corrected.argmax(1).all()

    even = np.r_[0, np.full(5, 0.2)]
    once, thrice = (SELF_TRAINING.correction(scale * logits, attempt.target, LAYOUT, even) for scale in (1, 3))
    np.testing.assert_allclose(3 * once(attempt.target), thrice(attempt.target), atol=1e-5)


@pytest.fixture(scope="module")
def dusk(tmp_path_factory):
    """Only the source's class "down" is filmed at dusk. So is all of the target, and `up` has only one class of it."""
    folder = tmp_path_factory.mktemp("dusk")
    generate(Location.parse(folder / "source"), DOWN_AT_DUSK, 6, seed=0)
    generate(Location.parse(folder / "all"), DUSK, 16, seed=1)
    shutil.copytree(folder / "all/up", folder / "only up")
    return folder


def vda(command):
    result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_run_in_doubt_prints_commands_that_settle_it(default, dusk, tmp_path):
    settings = [*default, f"source={dusk / 'source'}", f"target=[{dusk / 'all'},{dusk / 'only up'}]", "report=true"]
    settings += ["cluster.launcher=inline", f"output={tmp_path / 'run'}"]
    printed = vda(shlex.join(["vda", "train", *last_wins(settings)]))
    (doubt,) = train_inline(settings, tmp_path / "run")["shares_in_doubt"]
    assert doubt["target"] == "only up" and "cannot tell whether the target 'only up' is shifted" in printed
    assert doubt["command"] in printed.splitlines()
    assert "--count 12" in (tmp_path / "run/report.html").read_text()

    training_command = vda(f"{doubt['command']} --no-page").splitlines()[-1]
    file = Path(shlex.split(doubt["command"])[-1])
    rows = [row | {"label": "up"} for row in csv.DictReader(file.read_text().splitlines())]
    with file.open("w") as opened:
        writer = csv.DictWriter(opened, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    assert "cannot tell" not in vda(f"{training_command} cluster.launcher=inline report=false")
    predictions = vda_dist.load(tmp_path / "run-labelled", camera="only up").predict(dusk / "only up")
    assert len(rows) == 12 and {prediction.label for prediction in predictions} == {"up"}


@pytest.mark.parametrize("how", ["init", "tune", "dann"])
def test_the_shares_reach_every_way_to_adapt(default, dusk, tmp_path, how):
    """The shares that are given are false, so only a run that holds to them spreads this target over the classes."""
    source = [*without("target", default), f"source={dusk / 'source'}"]
    target = [f"target={dusk / 'only up'}", "target_shares=even"]
    if how == "init":
        train_inline(source, tmp_path / "first")
        train_inline([f"init={tmp_path / 'first'}", *target], tmp_path / "run")
    elif how == "tune":
        tune_inline([*source, *target, "search.trials=2"], tmp_path / "search")
        assert "target_shares: even" in (tmp_path / "search/config.yaml").read_text()
        return
    else:
        train_inline([*source, *target, "method=dann"], tmp_path / "run")
    assert np.bincount(probabilities(tmp_path / "run", dusk / "only up").argmax(1)).max() <= 10


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["target_shares=equal"], "'auto', 'even' or 'source'"),
        (["target_shares=even", "method=dann", ALONE], "only with parts.start=baseline"),
        (["target_shares=source", "train.balance=true"], "count as equally common"),
        (["target_shares=source", "source=null", "classes=[up,down]"], "needs a source"),
    ],
)
def test_shares_that_cannot_be_used_are_refused(default, tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        train_inline([*default, *given], tmp_path)


def test_a_run_that_does_not_adapt_says_that_it_ignores_them(default, tmp_path):
    events = []
    train_inline([*default, "method=baseline", "target_shares=even"], tmp_path, events.append)
    assert any("target_shares is ignored" in getattr(event, "text", "") for event in events)
