"""Each of SAVA's equations against a value worked by hand."""

import math
from collections import Counter
from dataclasses import replace
from math import log

import pytest
import torch
from torch import nn

from tests.support import configure, make_batch, make_videos
from vda_dist.config.schema import Sampling
from vda_dist.methods.base import Blueprint
from vda_dist.methods.encoder import Block, VideoEncoder
from vda_dist.methods.sava.losses import adda_losses, attention_loss, clip_order_loss, importance_labels
from vda_dist.models.layers.clip_attention import GruAttention, MlpAttention
from vda_dist.models.layers.clip_order import ClipOrderNetwork, shuffle_clips
from vda_dist.video.view_plan import plan_views

ORDERS = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]


class Fixed(nn.Module):
    def __init__(self, odds):
        super().__init__()
        self.logits = torch.tensor(odds).log()

    def forward(self, features):
        return self.logits.expand(len(features), -1)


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
    method = configure(["method=sava", "method.adapter=false", "method.order=none", f"method.pooling={pooling}"]).method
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
