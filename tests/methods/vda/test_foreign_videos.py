"""Which videos are familiar, and what the default does with those that are not, in planted features."""

from dataclasses import replace

import numpy as np

from tests.default_on_features import Attempt, Task
from tests.planted import LAYOUT, World
from vda_dist.evaluation.comparison import TargetUse
from vda_dist.methods.vda.layout import MOTION


def test_foreign_videos_change_no_statistic_and_get_no_verdict():
    world = World(0, bias=2.0)
    scene = 3 * ~LAYOUT.columns(MOTION)  # A real backbone's videos share a direction.
    planted = world.videos([20] * 6, shifted=False), world.videos([20] * 6)
    source, actions = (replace(videos, features=videos.features + scene) for videos in planted)
    clean = Attempt(Task(LAYOUT, world.classes, world.names, source), actions.features, actions)
    foreign = world.videos([40] * 6).features - scene
    mixed = replace(clean, target=np.concatenate([foreign, clean.target]))
    target = mixed.run().target_sample()
    assert target.use == TargetUse(videos=360, kept=120, idle=0, foreign=240)
    np.testing.assert_allclose(target.inlier_features, clean.target, atol=1e-5)
    assert (clean.train().verdict, mixed.train().verdict) == ("helped", "unclear")
