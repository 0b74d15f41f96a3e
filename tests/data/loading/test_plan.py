import numpy as np
import pytest

from vda_dist.config.schema import Sampling
from vda_dist.core.seeds import derive, uniform
from vda_dist.data.loading.plan import hold_out, rows_at, share_of
from vda_dist.video.view_plan import plan_views


def test_the_mixer_is_splitmix64():
    # Its first output for the seed 1234567, from the reference implementation.
    assert derive(1234567)[0] == 6457827717110365317


def test_uniform_numbers_are_even_and_unrelated():
    seeds = derive(0, np.arange(20_000))
    numbers = np.hstack([uniform(seeds, "a", 2), uniform(seeds, "b", 1)])
    assert np.abs(np.histogram(numbers, 10, (0, 1))[0] / numbers.size - 0.1).max() < 0.005
    assert np.abs(np.corrcoef(numbers.T) - np.eye(3)).max() < 0.03


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_each_epoch_meets_each_video_once_whatever_is_asked_first(count):
    draws = np.arange(3 * count)
    rows = rows_at(5, "source", draws, count)
    assert (np.sort(rows.reshape(3, count)) == np.arange(count)).all()
    assert [rows_at(5, "source", draws[[at]], count)[0] for at in draws[::-1]] == list(rows[::-1])


def test_seeds_domains_and_epochs_shuffle_differently():
    cases = [(0, "source", 0), (1, "source", 0), (0, "target", 0), (0, "source", 50)]
    assert len({tuple(rows_at(seed, domain, np.arange(50) + at, 50)) for seed, domain, at in cases}) == 4


def test_shares_cover_each_position_once():
    for count in range(1, 12):
        for parts in range(1, 9):
            shares = [share_of(count, part, parts) for part in range(parts)]
            assert len({len(positions) for positions, _ in shares}) == 1
            assert list(np.concatenate([positions[valid] for positions, valid in shares])) == list(range(count))


def test_the_central_view_worked_by_hand():
    views = plan_views([100, 100], [2.0, 0.5], Sampling(clips=2, frames=3, stride=10, fit="crop"), None)
    assert views.frames[0].tolist() == [[15, 25, 35], [65, 75, 85]]
    loose = plan_views([100], [1.0], Sampling(clips=2, frames=3, stride=10, apart=False), None)
    assert loose.frames[0].tolist() == [[20, 30, 40], [60, 70, 80]]
    assert views.boxes.tolist() == [[0.25, 0, 0.75, 1], [0, 0.25, 1, 0.75]]
    assert not views.flips.any()
    assert plan_views([100], [2.0], Sampling(fit="stretch"), None).boxes.tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize("seed", range(30))
def test_random_views_stay_inside_the_video_and_clips_differ(seed):
    random = np.random.default_rng(seed)
    clips, frames, stride = random.integers(1, [9, 17, 5]).tolist()
    sampling = Sampling(clips=clips, frames=frames, stride=stride, fit="crop", min_crop=0.5)
    counts, aspects = np.arange(1, 201), random.uniform(0.3, 3, 200)
    views = plan_views(counts, aspects, sampling, derive(seed, counts))

    assert views.frames.shape == (200, clips, frames)
    assert (views.frames >= 0).all() and (views.frames < counts[:, None, None]).all()
    assert (np.diff(views.frames[counts >= clips, :, 0]) > 0).all()
    assert (np.diff(views.frames[counts >= (frames - 1) * stride + clips]) == stride).all()
    roomy = views.frames[counts >= clips * ((frames - 1) * stride + 1)]
    assert (roomy[:, 1:, 0] > roomy[:, :-1, -1]).all()
    assert (views.boxes >= 0).all() and (views.boxes <= 1).all()
    width, height = (views.boxes[:, 2:] - views.boxes[:, :2]).T
    np.testing.assert_allclose(width * aspects, height)
    assert (np.maximum(width, height) >= 0.5).all()
    assert 60 < views.flips.sum() < 140


def test_clips_that_have_room_never_overlap_and_reach_every_frame():
    def planned(**keys):
        return plan_views([165] * 2000, [1.0] * 2000, Sampling(4, 16, **keys), derive(np.arange(2000)))

    assert not planned().clips_share_pixels().any() and set(planned().frames.ravel()) == set(range(165))
    assert 0.2 < planned(apart=False).clips_share_pixels().mean() < 0.28


def test_clips_that_must_overlap_can_be_cropped_apart():
    together, apart = (
        plan_views([20] * 50, [2.0] * 50, Sampling(4, 16), derive(np.arange(50)), each) for each in (False, True)
    )

    assert together.clips_share_pixels().all() and not apart.clips_share_pixels().any()
    assert apart.boxes.shape == (50, 4, 4) and (apart.frames == together.frames).all()
    assert (apart.boxes >= 0).all() and (apart.boxes <= 1).all()


def test_flipping_can_be_switched_off():
    assert not plan_views([9] * 50, [1.0] * 50, Sampling(flip=False), derive(np.arange(50))).flips.any()


def test_validation_takes_a_share_of_each_class():
    labels = np.repeat([0, 1, 2, 3], [100, 50, 20, 1])
    held = hold_out(labels, np.arange(len(labels)), 0.1, seed=0)
    assert np.bincount(labels[held], minlength=4).tolist() == [10, 5, 2, 0]


@pytest.mark.parametrize("seed", range(10))
def test_validation_takes_whole_groups_and_leaves_half_of_each_class(seed):
    random = np.random.default_rng(seed)
    labels, groups = (
        random.integers(5, size=200),
        np.unique(random.integers(25, size=200), return_inverse=True)[1],
    )
    held = hold_out(labels, groups, 0.2, seed)
    assert 30 <= held.sum() <= 60
    assert not set(groups[held]) & set(groups[~held])
    assert (np.bincount(labels[held], minlength=5) <= np.bincount(labels[~held])).all()
