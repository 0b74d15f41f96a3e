"""When `cluster.launcher=auto` does without Ray."""

import pytest
import torch
import torch.distributed as dist

from tests.support import configure
from vda_dist.launchers import factory
from vda_dist.launchers.ray import start


@pytest.fixture
def machine(monkeypatch):
    """Return a function that gives the name of a run's launcher, on a machine of two cores."""

    def launcher(settings, gpus=0, in_a_cluster=False, group=None, searches=False):
        monkeypatch.setattr(start, "names_a_cluster", lambda: in_a_cluster)
        monkeypatch.setattr("joblib.cpu_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(dist, "is_initialized", lambda: group is not None)
        monkeypatch.setattr(dist, "get_backend", lambda: group[0])
        monkeypatch.setattr(dist, "get_world_size", lambda: group[1])
        configs = [configure(["source=any", "target=any", *settings.split()])]
        chosen = factory.launcher_for(configs, searches and factory.search_gains_from_ray(configs))
        return type(chosen).__name__.removesuffix("Launcher").lower()

    return launcher


@pytest.mark.parametrize(
    ("settings", "place", "expected"),
    [
        ("", {}, "inline"),
        ("method=sava backbone.frozen=false", {"gpus": 1}, "inline"),
        ("", {"in_a_cluster": True}, "ray"),
        ("cluster.launcher=ray", {}, "ray"),
        ("cluster.launcher=inline", {"gpus": 8, "in_a_cluster": True}, "inline"),
        ("cluster.workers=2", {}, "ray"),
        ("", {"gpus": 2}, "ray"),
        ("cluster.workers=1", {"gpus": 2}, "inline"),
        ("cluster.device=cpu", {"gpus": 2}, "inline"),
        ("cluster.stall_seconds=60", {}, "ray"),
        ("cluster.restarts=5", {}, "ray"),
        ("", {"searches": True}, "inline"),
        ("", {"searches": True, "gpus": 1}, "ray"),
        ("method=dann", {"searches": True}, "ray"),
        ("method=dann", {"group": ("gloo", 1)}, "inline"),
        ("method=dann", {"group": ("gloo", 1), "gpus": 1}, "ray"),
        ("method=dann", {"group": ("gloo", 2)}, "ray"),
        ("", {"group": ("gloo", 2)}, "inline"),
    ],
)
def test_one_worker_on_this_machine_runs_in_the_callers_process(machine, settings, place, expected):
    assert machine(settings, **place) == expected


@pytest.mark.parametrize("environment", [{"WORLD_SIZE": "8"}, {"WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "none"}])
def test_the_processes_of_torchrun_are_the_workers(machine, monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert machine("method=dann", gpus=8) == "inline"
