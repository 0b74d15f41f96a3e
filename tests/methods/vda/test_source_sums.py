"""Telling the remembered videos of an earlier source among those of a new one."""

import numpy as np
import pytest

from vda_dist.methods.vda.source_sums import is_among


@pytest.mark.parametrize(("spread", "rounding"), [(1.0, 0.04), (0.2, 0.03), (0.02, 0.0)])
def test_a_video_is_recognised_in_another_precision_and_a_similar_one_is_not(spread, rounding):
    """A rounding of 0.03 leaves a cosine of 0.9996, as bf16 does. A fixed camera's videos have little spread."""
    random = np.random.default_rng(0)
    videos = random.normal(size=256) + spread * random.normal(size=(30, 256))
    again = videos[10:] + rounding * random.normal(size=(20, 256))
    assert is_among(videos[:20], again).tolist() == [False] * 10 + [True] * 10
    assert is_among(videos[:0], again).tolist() == []
