"""A command that relied on the defaults of format version 1 still means the run that it began.

Each line of defaults-1.jsonl has a command's settings, and the config that release 0.1.0 made of them.
"""

import json
from pathlib import Path

import pytest
import yaml

from vda_dist.core.storage import Location
from vda_dist.jobs.commands import run_to_train
from vda_dist.runs.folder import RunFolder

STORED = [json.loads(line) for line in Path(__file__).with_name("defaults-1.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: " ".join(stored["command"].values()))
def test_a_command_that_relied_on_the_defaults_resumes(stored, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored["config"] | {"source": "day"}))

    config = run_to_train(stored["command"] | {"source": "day", "output": str(tmp_path)}).config

    RunFolder(Location.parse(tmp_path)).check_settings(config)
    assert config.train.lr == stored["config"]["train"]["lr"]
