"""What the release of format version 2 stored still opens, predicts and resumes. make_version_2.py made it.

Its runs learn from raw folders, and one of the target's videos is a long recording. So a run resumes only if those are
cut, ordered and packed as they were then, also where the cache has been deleted since.
"""

import csv
import json
import shutil

import numpy as np
import pytest

import vda_dist
from tests.runs.test_no_single_videos import rows_near_videos
from tests.stored.archives import assert_predicts_as_then, record, unpack
from tests.support import configure, probabilities, snapshot, train_inline
from vda_dist.api import gather
from vda_dist.config.parsing import parse_config
from vda_dist.config.schema import Parts
from vda_dist.core.events import StepReport, TrialEvent
from vda_dist.core.storage import Location
from vda_dist.data.dataset.dataset import Dataset
from vda_dist.runs.start import InitialRun
from vda_dist.runs.thresholds import store_threshold


@pytest.fixture(params=["with its cache", "without its cache"])
def stored(request, tmp_path, monkeypatch):
    """The stored settings have checksums, so they go on naming the folder in which the archive was made."""
    unpack(2, tmp_path)
    if request.param == "without its cache":
        shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("VDA_CACHE", str(tmp_path / "cache"))
    return tmp_path


def repeat(command, stored, name, output=None, **changes):
    """Repeat the command that began the output `name`, and return its result and its events."""
    settings = record(stored, name)["settings"] | changes
    for role in ("source", "target"):
        settings[role] = settings[role].replace("/stored/", f"{stored}/")
    events = []
    return command(output=output or stored / name, settings=settings, listen=events.append), events


def ranked_trials(leaderboard):
    with leaderboard.open() as lines:
        return [(row["trial"], row["method"], row["settings"]) for row in csv.DictReader(lines)]


def test_a_dataset_opens_whole(tmp_path):
    dataset = Dataset.find(Location.parse(unpack(2, tmp_path) / "packed"))
    assert (dataset.classes, dataset.videos) == (["down", "left", "right", "up"], 16)
    assert len(set(dataset.index().read(range(16)))) == 16


@pytest.mark.parametrize("name", ["models/from_folders", "models/from_packed"])
def test_a_model_predicts_as_it_did_and_its_command_finds_it_finished(stored, name):
    before = snapshot(stored / name)
    assert_predicts_as_then(stored, name)
    result, _ = repeat(vda_dist.train, stored, name)
    assert result == json.loads((stored / name / "result.json").read_text())
    assert snapshot(stored / name) == before


@pytest.mark.parametrize(("run", "first_step"), [("frozen", 3), ("learning", 3)])
def test_an_unfinished_run_resumes_to_the_model_of_an_unbroken_one(stored, run, first_step):
    has_cache = (stored / "cache").exists()
    _, events = repeat(vda_dist.train, stored, f"unfinished/{run}")
    assert any(stored.glob("cache/records/videos/*/*.tar")) != has_cache  # Its cached videos are not packed again.
    assert next(event.step for event in events if isinstance(event, StepReport)) == first_step
    assert_predicts_as_then(stored, f"unfinished/{run}")


def test_a_model_is_migrated_takes_a_threshold_and_passes_on_no_single_video(tmp_path, monkeypatch):
    monkeypatch.setenv("VDA_CACHE", str(tmp_path / "cache"))
    run = unpack(2, tmp_path) / "models/from_folders"
    stored_hash = InitialRun.of(parse_config(gather((), {"init": run}))).fingerprint
    assert stored_hash == "54bf55a1bf670a179433ba6a19153746"  # As that release computed it
    assert np.mean([video.fits for video in vda_dist.load(run).predict(tmp_path / "target") if video.score]) > 0.7
    store_threshold(Location.parse(run), None, 0.9)
    assert vda_dist.load(run).threshold_of(None) == 0.9
    assert InitialRun.of(parse_config(gather((), {"init": run}))).fingerprint == stored_hash
    assert_predicts_as_then(tmp_path, "models/from_folders")

    train_inline([f"init={run}", f"target={tmp_path / 'target'}"], tmp_path / "again")
    assert rows_near_videos(tmp_path / "again", tmp_path / "source") == []
    assert rows_near_videos(run, tmp_path / "source") == ["extras.exemplars"]


def test_an_unfinished_default_keeps_its_source_and_adapts_as_a_new_run_does(stored):
    """That release adapted in another way."""
    _, events = repeat(vda_dist.train, stored, "unfinished/default")
    assert next(event.step for event in events if isinstance(event, StepReport)) == 2
    repeat(vda_dist.train, stored, "unfinished/default", stored / "new", **{"pack.copy": False})
    resumed, new = (probabilities(stored / run, stored / "target") for run in ("unfinished/default", "new"))
    np.testing.assert_allclose(resumed, new, atol=2e-4)


def test_a_stored_run_passes_on_how_it_learned_but_not_to_another_method(tmp_path):
    """Its method has started from the baseline, with motion and self-training, only since that release."""
    run = unpack(2, tmp_path) / "unfinished/frozen"
    for files, settings in (([run / "config.yaml"], {}), ([], {"init": run})):
        assert parse_config(gather(files, settings)).parts == Parts()
        for method in ("vda", "jan"):
            of_a_new_run = configure([f"method={method}"]).parts
            assert parse_config(gather(files, settings | {"method": method})).parts == of_a_new_run != Parts()


def test_an_unfinished_search_resumes_to_the_trials_of_an_unbroken_one(stored):
    _, events = repeat(vda_dist.tune, stored, "search")
    assert {event.number for event in events if isinstance(event, TrialEvent)} == {2, 3}
    assert_predicts_as_then(stored, "search")
    assert ranked_trials(stored / "search/leaderboard.csv") == ranked_trials(stored / "expected-leaderboard.csv")
