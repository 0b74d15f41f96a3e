"""Each kind of file that a run or a search stores is damaged in turn."""

import json
import re
import shutil

import pytest

import vda_dist
from tests.support import (
    as_settings,
    assert_same_weights,
    final_weights,
    metrics,
    shipped_weights,
    train_inline,
    train_until,
    tune_inline,
)
from vda_dist.core import lease
from vda_dist.core.checksums import Damaged
from vda_dist.core.errors import UserError
from vda_dist.core.events import Note, StepReport, TrialEvent, ignore
from vda_dist.core.storage import Location
from vda_dist.inference.report.page import write_report
from vda_dist.runs import model_file
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import SavedModel
from vda_dist.search.folder import SearchFolder
from vda_dist.search.predictions import TrialPredictions
from vda_dist.training import checkpoints


def flip(content, at, bit=1):
    return content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :]


def flip_a_value(content):
    """The file stays well-formed: in text, the first digit of a value becomes another."""
    is_text = content[:1] in b"{#" and content[4:8] != bytes(4)
    return flip(content, re.search(rb'(?<!checksum): "?[a-f]*(\d)', content).start(1) if is_text else len(content) // 2)


DAMAGE = {
    "flipped": flip_a_value,
    "zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "cut": lambda content: content[: content.rindex(b"\n", 0, -1) + 1 if content.endswith(b"}\n") else -40],
    "empty": lambda content: b"",
}


def damage(file, how="flipped"):
    content = file.read_bytes()
    file.unlink()  # It may be a link that other runs share.
    file.write_bytes(DAMAGE[how](content))


def warnings(events):
    notes = (each.event if isinstance(each, TrialEvent) else each for each in events)
    return " ".join(note.text for note in notes if isinstance(note, Note) and note.warning)


@pytest.fixture(scope="module")
def searching(settings, videos):
    given = [*settings, "backbone.frozen=true", "method=adda", "search.trials=4", "search.prune=false"]
    return [*given, f"test={videos / 'test'}"]


@pytest.fixture(scope="module")
def search(searching, tmp_path_factory):
    """A finished search, which is also a run with every kind of file."""
    folder = tmp_path_factory.mktemp("search") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, "LEAST_SHARED_BYTES", 1)
        tune_inline([*searching, "report=true"], folder)
    return folder


def outcome(folder):
    result = json.loads((folder / "result.json").read_text())
    return [row | {"seconds": 0} for row in result["search"]["leaderboard"]], result["test"], result["validation"]


def report(run):
    write_report(RunFolder(Location.parse(run)))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        *((name, "predict") for name in ("model.safetensors", "frozen.safetensors", "config.yaml")),
        *((name, "report") for name in ("result.json", "metrics.jsonl", "portrait.npz")),
        *((name, "tune") for name in ("search.json", "trials/001/trial.json", "frozen.safetensors")),
    ],
)
def test_what_cannot_be_made_again_is_refused_by_name(search, searching, tmp_path, name, command):
    run = shutil.copytree(search, tmp_path / "run")
    for how in DAMAGE:
        damage(run / name, how)
        with pytest.raises(UserError, match=f"{re.escape(str(run / name))}.* damaged"):
            {"predict": vda_dist.load, "report": report, "tune": lambda run: tune_inline(searching, run)}[command](run)
        shutil.copyfile(search / name, run / name)


@pytest.mark.parametrize("name", ["inputs.json", "model.safetensors", "result.json", "config.yaml"])
def test_a_damaged_run_is_not_called_finished(settings, finished_run, tmp_path, name):
    run = shutil.copytree(finished_run, tmp_path / "run")
    for how in DAMAGE:
        damage(run / name, how)
        with pytest.raises(UserError, match=f"{name}.* damaged"):
            train_inline(settings, run)
        shutil.copyfile(finished_run / name, run / name)


def test_the_remedy_for_a_damaged_model_restores_it(settings, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "model.safetensors").unlink()
    train_inline(settings, run)
    assert (run / "model.safetensors").read_bytes() == (finished_run / "model.safetensors").read_bytes()


def test_a_config_may_get_other_line_ends_and_be_changed_on_purpose(finished_run, tmp_path):
    file = shutil.copytree(finished_run, tmp_path / "run") / "config.yaml"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    run = RunFolder(Location.parse(file.parent))
    assert run.config().sensitivity == 0.5
    file.write_bytes(file.read_bytes().replace(b"sensitivity: 0.5", b"sensitivity: 0.7"))
    with pytest.raises(UserError, match="delete its `# checksum` line"):
        run.config()
    file.write_bytes(file.read_bytes().partition(b"\n")[2])
    assert run.config().sensitivity == 0.7


READERS = {
    "model.safetensors": lambda run: repr(SavedModel.load(run.model_file)),
    "config.yaml": RunFolder.config,
    "inputs.json": RunFolder.inputs,
    "result.json": RunFolder.result,
    "metrics.jsonl": RunFolder.metrics,
    "trials/001/trial.json": lambda run: SearchFolder(run.location).trials(),
    "trials/001/evidence.safetensors": lambda run: repr(
        TrialPredictions.load(SearchFolder(run.location).run_of(1).predictions_file)
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_a_flipped_bit_anywhere_is_refused_or_changes_nothing(search, tmp_path, name):
    folder = shutil.copytree(search, tmp_path / "run")
    run, content, refused = RunFolder(Location.parse(folder)), (folder / name).read_bytes(), 0
    intact = READERS[name](run)
    places = [*range(0, min(len(content), 120), 7), *range(0, len(content), len(content) // 20), len(content) - 1]
    for number, at in enumerate(places):
        (folder / name).write_bytes(flip(content, at, 1 << number % 8))
        try:
            assert READERS[name](run) == intact
        except UserError as error:
            refused += name in str(error)
    assert refused > len(places) / 2


@pytest.fixture(scope="module")
def stopped(settings, tmp_path_factory):
    """A run with the checkpoints of steps 3 and 4."""
    folder = tmp_path_factory.mktemp("stopped") / "run"
    train_until(5, [*settings, "train.checkpoint_every=1"], folder)
    return folder


@pytest.mark.parametrize("name", ["weights.safetensors", "optimizer.safetensors", "manifest.json", "metrics.jsonl"])
def test_a_damaged_checkpoint_gives_way_to_the_earlier_one(stopped, tmp_path, name):
    folder = shutil.copytree(stopped / "checkpoints", tmp_path / "checkpoints")
    for how in DAMAGE:
        damage(file := folder / "step-000000004" / name, how)
        events = []
        assert checkpoints.load_latest(Location.parse(folder), events.append).step == 3
        assert f"{file} is damaged" in warnings(events)
        shutil.copyfile(stopped / "checkpoints/step-000000004" / name, file)


@pytest.mark.parametrize(("steps", "first"), [([4], 4), ([3, 4], 1)])
def test_a_run_that_goes_back_ends_with_the_same_weights(settings, stopped, finished_run, tmp_path, steps, first):
    run, events = shutil.copytree(stopped, tmp_path / "run"), []
    for file in (
        run / "metrics.jsonl",
        *(run / f"checkpoints/step-{step:09d}/optimizer.safetensors" for step in steps),
    ):
        damage(file)
    settings = [*settings, "train.checkpoint_every=1"]
    train_until(first + 1, settings, run)
    assert checkpoints.load_latest(Location.parse(run / "checkpoints"), events.append).step == first
    train_inline([*settings, "train.log_every=1"], run, events.append)
    assert "damaged" not in warnings(events)
    assert [line["step"] for line in metrics(run) if "loss" in line] == [1, 2, 3, 4, 5, 6]
    assert_same_weights(final_weights(run), final_weights(finished_run), tolerance=0)


def test_a_search_makes_its_damaged_files_again_and_ends_the_same(search, searching, tmp_path):
    def die_in_the_last_trial(event):
        if isinstance(event, TrialEvent) and event.number == 3:
            raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt):
        tune_inline(searching, tmp_path, die_in_the_last_trial)
    shutil.rmtree(tmp_path / "trials/003/checkpoints", ignore_errors=True)
    last = [
        max(trial.glob("checkpoints/*")) / "weights.safetensors" for trial in sorted(tmp_path.glob("trials/00[012]"))
    ]
    stages = list(tmp_path.glob("stages/*/weights.safetensors"))
    files = [tmp_path / "reference.safetensors", tmp_path / "trials/001/evidence.safetensors", *last]
    for file in (*files, *stages, tmp_path / "referee.safetensors"):
        damage(file, "zeroed" if file.name.startswith("weights") else "cut")
    tune_inline(searching, tmp_path, events.append)
    assert all(f"{file} is damaged" in warnings(events) for file in (*files, tmp_path / "referee.safetensors"))
    assert any(f"{file} is damaged" in warnings(events) for file in stages)
    assert outcome(tmp_path) == outcome(search)
    assert_same_weights(shipped_weights(tmp_path), shipped_weights(search), tolerance=0)


def test_a_multirun_writes_its_damaged_manifest_again(settings, finished_run, tmp_path):
    shutil.copytree(finished_run, tmp_path / "run")
    (tmp_path / "multirun.json").write_bytes(bytes(40))
    events = []
    vda_dist.multirun(
        output=tmp_path, settings=as_settings([*settings, "cluster.launcher=inline"]), listen=events.append
    )
    assert "multirun.json is damaged" in warnings(events)
    assert not any(isinstance(each, StepReport) for each in events)
    assert json.loads((tmp_path / "multirun.json").read_text())["runs"] == {"run": {}}


def test_a_damaged_lease_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    Location.parse(tmp_path / ".lease/dead").write(bytes(40))
    with lease.Lease(Location.parse(tmp_path)).held(ignore):
        assert not (tmp_path / ".lease/dead").exists()


def test_a_flipped_bit_in_the_gate_is_refused(search, tmp_path):
    run = shutil.copytree(search, tmp_path / "run")
    file, content = Location.parse(run / "model.safetensors"), (run / "model.safetensors").read_bytes()
    centres = SavedModel.load(file).extras.memory.profile.centres.tobytes()
    file.write(flip(content, content.index(centres)))
    with pytest.raises(Damaged):
        SavedModel.load(file)
