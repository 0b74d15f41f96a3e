"""Each of SAVA's equations against a value worked by hand."""

import math
from collections import Counter
from dataclasses import replace
from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import configure, make_batch, make_videos
from vda_dist.config.schema import Sampling
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import ignore
from vda_dist.data.domains import SOURCE, TARGET
from vda_dist.data.loading.readers import Loaded
from vda_dist.data.loading.split import Split
from vda_dist.methods.base import Blueprint, TrainingData
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.methods.losses import adda_losses
from vda_dist.methods.sava.class_overlap import switch_adversary
from vda_dist.methods.sava.losses import attention_loss, clip_order_loss, importance_labels, order_accuracy
from vda_dist.methods.sava.network import ClipEncoder
from vda_dist.methods.sava.order_test import drop_start_where_order_holds
from vda_dist.methods.vda.linear_map import LinearMap
from vda_dist.models.layers.clip_attention import GruAttention, MlpAttention
from vda_dist.models.layers.clip_order import ClipOrderNetwork, shuffle_clips
from vda_dist.video.view_plan import plan_views

ORDERS = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
BARE = ["method=sava", "method.adapter=false", "method.remove_static=false"]  # Clip features are then the inputs.


class Fixed(nn.Module):
    def __init__(self, odds):
        super().__init__()
        self.logits = torch.tensor(odds).log()

    def forward(self, features):
        return self.logits.expand(len(features), -1)


class ReadsTheTime(nn.Module):
    """An order network that sorts the clips by their first channel."""

    def forward(self, shuffled):
        return torch.eye(6)[[ORDERS.index(row) for row in shuffled[..., 0].argsort(1).argsort(1).tolist()]]


def test_every_permutation_has_its_label():
    keys = torch.tensor([[0.9, 0.1, 0.5, 0.7]]).expand(6, -1)  # Leaves out the second of four clips.
    shown, labels = shuffle_clips(keys, (torch.arange(6) + 0.5) / 6, 3)
    assert labels.tolist() == [0, 1, 2, 3, 4, 5]
    assert shown.tolist() == [[(0, 2, 3)[place] for place in order] for order in ORDERS]


def test_the_order_loss_rewards_a_network_that_reads_the_true_order():
    times, seen = torch.arange(5.0).expand(600, 5)[..., None], Counter()

    def oracle(shuffled):
        orders = [ORDERS.index(row) for row in shuffled[..., 0].argsort(1).argsort(1).tolist()]
        seen.update(orders)
        return log(15) * torch.eye(6)[orders]  # The right order gets 15 / (15 + 5).

    loss, accuracy = clip_order_loss(oracle, times, make_videos(times), 3)
    assert (loss.item(), accuracy.item()) == pytest.approx((-log(3 / 4), 1))
    assert len(seen) == 6 and min(seen.values()) > 70


def test_a_video_too_short_to_order_adds_no_loss():
    clips = torch.zeros(2, 4, 1)
    loss, _ = clip_order_loss(Fixed([1.0] * 6), clips, make_videos(clips, frame_counts=[4, 3]), 3)
    assert loss.item() == pytest.approx(log(6) / 2)


def test_the_order_network_shares_one_layer_among_the_pairs():
    network = ClipOrderNetwork(width=1, clips=3, hidden=1, dropout=0.0)
    pair = {"pair_layer.0.weight": torch.tensor([[-1.0, 1]]), "pair_layer.0.bias": torch.zeros(1)}
    network.load_state_dict(pair | {"classifier.weight": torch.eye(6, 3), "classifier.bias": torch.zeros(6)})
    # ReLU(second - first) of the pairs (2, 7), (2, 3) and (7, 3).
    assert network(torch.tensor([[[2.0], [7], [3]]])).tolist() == [[5, 1, 0, 0, 0, 0]]


def test_a_clip_is_important_when_its_classifier_is_right_and_sure():
    scores = torch.tensor([[[0.1, 0.9], [0.3, 0.7], [0.95, 0.05]]])
    assert importance_labels(scores.log(), make_videos(scores, [1]), 0.8).tolist() == [[True, False, False]]


def test_the_attention_loss():
    logits = torch.tensor([[3.0, 4]]).log()  # The sigmoids are 3/4 and 4/5.
    loss, accuracy = attention_loss(logits, torch.tensor([[True, False]]), make_videos(logits), 0.1)
    important, other = 0.9 * log(3 / 4) + 0.1 * log(1 / 4), 0.1 * log(4 / 5) + 0.9 * log(1 / 5)
    assert (loss.item(), accuracy.item()) == pytest.approx((-(important + other) / 2, 0.5))


def test_addas_losses_and_where_their_gradients_go():
    discriminator = nn.Linear(1, 2, bias=False)
    discriminator.weight.data = torch.tensor([[1.0], [0]])  # f_D(x) = sigmoid(x)
    source, target = (
        torch.tensor([[log(4)]], requires_grad=True),
        torch.tensor([[log(3)]], requires_grad=True),
    )
    domain, inverted, accuracy = adda_losses(discriminator, source, target, make_batch(source, [0], target), 0.0)
    assert (domain.item(), inverted.item(), accuracy.item()) == pytest.approx(
        (-log(4 / 5) - log(1 / 4), -log(3 / 4), 0.5)
    )

    (domain + inverted).backward()
    assert source.grad is None
    assert target.grad.item() == pytest.approx(-1 / 4)
    assert discriminator.weight.grad[0].item() == pytest.approx(-log(4) / 5 + 3 * log(3) / 4)


@pytest.mark.parametrize(
    ("pooling", "first_class"),
    [("features", 16**0.75 / (1 + 16**0.75)), ("scores", 3 / 4 * 16 / 17 + 1 / 4 * 1 / 2)],
)
def test_attention_pools_features_or_scores(pooling, first_class):
    method = configure([*BARE, "method.order=none", f"method.pooling={pooling}"]).method
    network = method.network(
        Blueprint(lambda: VideoEncoder([], [Block("rgb", 2)]), width=2, clips=2, classes=2, hidden=2, dropout=0.0)
    )
    network.attention, network.classifier = Fixed([3.0, 1]), nn.Identity()
    clips = torch.tensor([[[log(16), 0], [0, 0]]])
    assert network.video_features(clips)[0].tolist() == pytest.approx([3 / 4 * log(16), 0])

    batch = make_batch(clips[..., None, None], [0], clips[..., None, None])
    (stage,) = (stage for stage in method.stages() if stage.name == "video_source")
    assert stage.losses(network, batch).losses["classification"].item() == pytest.approx(-log(first_class))


def test_the_gru_reads_clips_in_turn_and_the_mlp_reads_them_all():
    torch.manual_seed(0)
    clips = torch.randn(2, 4, 8)
    later = torch.cat([clips[:, :3], -clips[:, 3:]], 1)
    gru, mlp = GruAttention(8, 16), MlpAttention(8, 4, 16)
    assert (gru(clips) != gru(later)).tolist() == [[False, False, False, True]] * 2
    assert (mlp(clips) != mlp(later)).all()


def test_clips_that_share_pixels_add_no_order_loss():
    clips = torch.randn(2, 3, 4)
    overlapping_then_apart = plan_views([8, 100], [1.0, 1.0], Sampling(clips=3, frames=4), None)
    videos = replace(make_videos(clips), views=overlapping_then_apart)

    def guess(shuffled):
        return torch.zeros(2, 6)

    losses = [clip_order_loss(guess, clips, videos, 3, only_apart)[0].item() for only_apart in (False, True)]

    assert losses == pytest.approx([math.log(6), math.log(6) / 2])


@pytest.mark.parametrize(("margin", "expected"), [(0, 1), (9, 2 / 3), (19, 1 / 3), (40, 0)])
def test_the_order_accuracy_counts_only_clips_that_are_far_enough_apart(margin, expected):
    times = torch.arange(5.0).expand(3, 5)[..., None]
    videos = make_videos(times, frame_counts=[10, 25, 100])  # Clips 0, 2 and 4 are 4, 10 and 40 frames apart.
    assert order_accuracy(ReadsTheTime(), times, videos, 3, margin).item() == pytest.approx(expected)


def test_the_order_accuracy_is_the_share_of_the_sets_of_clips_that_are_ordered_rightly():
    times = torch.tensor([1.0, 0, 2, 3]).expand(100, 4)[..., None]  # Two of the four sets have the swapped pair.
    assert order_accuracy(ReadsTheTime(), times, make_videos(times), 3, 0).item() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("features", "expected"), [([[1.0, 10], [5, 20]], [[-2, 3], [2, 6]]), ([[1.0, 10]], [[1, 10]])]
)
def test_a_videos_mean_is_taken_off_its_appearance_but_not_its_motion_nor_its_only_clip(features, expected):
    blocks = [Block("rgb", 1), Block("motion", 1)]
    blueprint = Blueprint(lambda: VideoEncoder([], blocks), 2, clips=len(features), classes=2, hidden=2, dropout=0.0)
    encoder = ClipEncoder(blueprint, adapter=False, remove_static=True)
    assert encoder.from_features(torch.tensor([features]))[0].numpy() == pytest.approx(np.array(expected))


def split_of(domain, times, labels=None):
    """Four videos of three clips, whose channels are the time and the one-hot class."""
    classes = torch.eye(2)[[0, 1, 0, 1]][:, None].expand(4, 3, 2)
    maps = torch.cat([torch.tensor(times).float().expand(4, 3)[..., None], classes], -1)[..., None, None]
    reader = SimpleNamespace(
        pass_size=4,
        index=SimpleNamespace(content_ids=np.arange(4)),
        read=lambda rows, seeds: Loaded(maps[rows], make_videos(maps[rows]).views, bytes=0),
    )
    return Split(domain, {"rgb": reader}, np.arange(4), labels)


@pytest.mark.parametrize(
    ("target_times", "held_out_labels", "threshold", "is_dropped"),
    [
        ([0, 1, 2], [0, 1, 0, 0], 0.6, True),
        ([2, 1, 0], [0, 1, 0, 1], 0.6, False),  # The order does not hold on the target.
        ([0, 1, 2], [0, 1, 1, 0], 0.6, False),  # SAVA's own classifier is at chance.
        ([0, 1, 2], None, 0.6, False),  # Nothing is held out to show that it is not.
        ([0, 1, 2], [0, 1, 0, 1], 1.0, False),
    ],
)
def test_a_target_drops_the_start_only_if_sava_orders_it_and_classifies_alone(
    target_times, held_out_labels, threshold, is_dropped
):
    blueprint = Blueprint(lambda: VideoEncoder([], [Block("rgb", 3)]), 3, 3, 2, 2, 0.0, starts_from_baseline=True)
    network = configure([*BARE, "method.align=mean"]).method.network(blueprint).eval().requires_grad_(False)
    network.order_network = ReadsTheTime()
    network.classifier[1].load_state_dict({"weight": torch.eye(3)[1:], "bias": torch.zeros(2)})
    for domain in (SOURCE, TARGET):
        network.start.set_map(LinearMap(np.zeros((3, 2)), np.array([5.0, 0])), domain)
    target = split_of(TARGET, target_times)
    held_out = [split_of(SOURCE, [0, 1, 2], np.array(held_out_labels))] if held_out_labels else []
    data = TrainingData([target], 2, DistributedContext(), ignore, held_out)

    drop_start_where_order_holds(network, data, 3, threshold)

    (videos,) = target.one_pass(data.context)
    assert network.classify(videos).argmax(1).tolist() == ([0, 1, 0, 1] if is_dropped else [0, 0, 0, 0])
    assert network.start.get_map(SOURCE).bias.tolist() == [5, 0]


@pytest.mark.parametrize(
    ("min_overlap", "balance", "is_on"), [(0.7, False, True), (0.8, False, False), (0.8, True, True)]
)
def test_the_adversary_is_off_if_the_class_shares_overlap_too_little(min_overlap, balance, is_on):
    method = configure([*BARE, "method.align=clip", "method.order=none"]).method
    network = method.network(Blueprint(lambda: VideoEncoder([], [Block("rgb", 3)]), 3, 3, 2, 2, 0.0)).eval()
    network.classifier[1].load_state_dict({"weight": torch.eye(3)[1:], "bias": torch.zeros(2)})
    # Shares of 3/4 and 1/4 overlap the target's halves by 3/4.
    splits = [split_of(SOURCE, [0, 1, 2], np.array([0, 0, 0, 1])), split_of(TARGET, [0, 1, 2])]

    switch_adversary(network, TrainingData(splits, 2, DistributedContext(), ignore), min_overlap, balance)

    clips = torch.ones(1, 3, 3, 1, 1)
    losses = method.stages()[-1].losses(network, make_batch(clips, [0], clips)).losses
    assert (losses["inverted_domain"].item() > 0) == is_on
