"""Training and prediction on a camera that sees the source's actions from far away."""

import numpy as np
import pytest

import vda_dist
from tests.scenes import recorded
from tests.stream_servers import RATE, footage
from tests.support import train_inline
from vda_dist.data.packing.cached_dataset import ENTRY
from vda_dist.jobs.preflight import Preflight


@pytest.fixture(scope="module")
def far_away(tmp_path_factory):
    """The actions fill 64 of 320 lines, and lie outside the central square."""
    near = footage("up", None, "left")
    frames = np.pad(near, [(0, 0), (200, 56), (16, 496), (0, 0)], "edge")
    folder = tmp_path_factory.mktemp("far_away")
    (folder / "yard.mp4").write_bytes(recorded(frames, RATE, noise=1, crf=20, preset="ultrafast"))
    (folder.parent / "far_away.csv").write_text("path,start,end,label\nyard.mp4,0,1,up\nyard.mp4,2,3,left\n")
    return folder


def test_training_packs_the_boxes_that_prediction_sees(default, far_away, tmp_path, monkeypatch):
    jobs = []
    make_job = Preflight.job
    monkeypatch.setattr(Preflight, "job", lambda *given: jobs.append(make_job(*given)) or jobs[-1])
    test = [f"test={far_away}", f"lists.test={far_away.parent / 'far_away.csv'}"]
    train_inline([*default, f"target={far_away}", "target_window=1", *test], tmp_path)
    model = vda_dist.load(tmp_path)

    seen = {window.start: window.zoom_box for window in model.prepare(far_away, 1) if not window.is_still}
    assert list(seen) == [0, 2] and all(box.height < 0.3 and box.right < 0.2 for box in seen.values())
    for role in ("target", "test"):
        entries = map(ENTRY.validate_json, jobs[0].datasets[role].column("entry"))
        assert {entry.span.start: entry.box for entry in entries} == seen
        assert jobs[0].datasets[role].column("aspect") == [1, 1]


def test_zoom_can_be_switched_off(default, far_away, tmp_path):
    train_inline([*default, "zoom=false"], tmp_path)
    windows = list(vda_dist.load(tmp_path).prepare(far_away, 1))
    assert [(window.is_still, window.zoom_box) for window in windows] == [(False, None), (True, None), (False, None)]
