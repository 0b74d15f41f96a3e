"""Saying when videos no longer look like the target."""

import math

import numpy as np
import pytest

import vda_dist
from tests.web.serving import serving
from vda_dist.evaluation.appearance import CameraAppearance
from vda_dist.inference.drift import Drift, drift_of
from vda_dist.runs.cameras import Camera


def scenes(seed):
    """A camera with ten classes, and a way to draw more of its videos."""
    random = np.random.default_rng(seed)
    centre, classes = 3 * random.normal(size=200), random.normal(size=(10, 200))

    def draw(count, among=10, shift=0.0):
        rows = centre + classes[random.integers(among, size=count)] + random.normal(size=(count, 200)) + shift
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    return CameraAppearance.of(draw(200)), draw, random.normal(size=200)


@pytest.mark.parametrize("seed", range(10))
def test_a_shift_is_drift_and_other_class_shares_are_not(seed):
    camera, draw, shift = scenes(seed)
    assert all(drift_of(camera, draw(count, among)) < 1 for count in (8, 100) for among in (1, 2, 10))
    assert all(drift_of(camera, draw(count, shift=shift)) > 1 for count in (8, 100))


def test_the_windows_of_one_recording_may_share_more_than_separate_videos_may():
    camera, draw, shift = scenes(0)

    def drift(amount, paths):
        watcher = Drift([Camera("door", camera)])
        for start, looks in enumerate(draw(100, shift=amount * shift)):
            watcher.add("door", looks, str(start % paths), start)
        return watcher.score("door")

    assert drift(0.7, paths=1) < 1 < drift(0.7, paths=100)
    assert drift(2, paths=1) > 1


def test_it_warns_once_for_each_change_and_forgets_old_videos():
    (camera, draw, shift), events = scenes(0), []
    drift = Drift([Camera("door", camera)], events.append, every=10)
    assert math.isnan(drift.score("door"))
    for amount, warnings in ((0, 0), (shift, 1), (0, 1), (shift, 2)):
        for looks in draw(150, shift=amount):
            drift.add("door", looks)
        assert len(events) == warnings


@pytest.mark.parametrize("command", ["predict", "events"])
def test_the_commands_say_so_only_for_another_world(two_cameras, videos, command):
    for folder, camera, drifted in (("test", "target", False), ("yard_test", None, False), ("yard", "target", True)):
        events = []
        model = vda_dist.load(two_cameras, listen=events.append, camera=camera)
        list(getattr(model, command)(videos / folder))
        assert ("no longer look like the target 'target'" in str(events)) == drifted
        assert (max(model.drift.values()) > 1) == drifted


def test_the_server_exports_it_for_each_camera(two_cameras, yard):
    with serving(vda_dist.load(two_cameras)) as client:
        for file in sorted(yard.rglob("*.mp4")):
            client.ask("/predict?camera=target", file.read_bytes())
        lines = client.ask("/metrics").text.splitlines()
    values = dict(line.split() for line in lines if line.startswith("vda_serve_drift"))
    assert float(values['vda_serve_drift{camera="target"}']) > 1 and values['vda_serve_drift{camera="yard"}'] == "NaN"
