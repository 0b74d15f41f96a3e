"""Which videos are familiar, and what the default does with those that are not, in planted features."""

from dataclasses import replace

import numpy as np

from tests.default_on_features import DEFAULTS, Attempt, Source
from tests.planted import LAYOUT, World
from vda_dist.evaluation.comparison import TargetUse
from vda_dist.methods.vda.linear_map import MOTION


def test_foreign_videos_change_no_statistic_and_get_no_verdict():
    world, scene = World(0, bias=2.0), 3 * ~LAYOUT.columns(MOTION)  # A real backbone's videos share a direction.
    videos = world.videos([20] * 6, shifted=False), world.videos([10] * 6)
    source, actions = (replace(each, features=each.features + scene) for each in videos)
    clean = Attempt(Source(source, LAYOUT, lambda classes: world.names), actions.features, actions)
    foreign = world.videos([20] * 6).features - scene
    mixed = replace(clean, target=np.concatenate([foreign, clean.target]))
    target = mixed.source.target(DEFAULTS, mixed.target)
    assert target.use == TargetUse(videos=180, kept=60, idle=0, foreign=120)
    assert target.features.tolist() == clean.target.tolist()
    assert (clean.train().verdict, mixed.train().verdict) == ("helped", "unclear")
