"""Unpacking the archive of a format version, and comparing with what its release predicted."""

import json
import tarfile
from pathlib import Path

import pytest

import vda_dist


def unpack(version, root):
    with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    return root


def relocated(root):
    """The archives were made in /stored, and runs name their data by its absolute path."""
    for file in (*root.rglob("config.yaml"), *root.rglob("search.json"), root / "expected.json"):
        file.write_text(file.read_text().replace("/stored/", f"{root}/"))
    return root


def record(stored, name):
    return json.loads((stored / "expected.json").read_text())[name]


def assert_predicts_as_then(stored, name, run=None):
    predictions = vda_dist.load(run or stored / name).predict(stored / "target")
    expected = record(stored, name)["predictions"]
    assert {video.path: video.probabilities for video in predictions} == {
        path: pytest.approx(probabilities, abs=2e-4) for path, probabilities in expected.items()
    }
