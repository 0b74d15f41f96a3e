"""Running a network over every video of a dataset."""

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.loader import Split
from vda_dist.events import Listener, Progress
from vda_dist.methods.base import Network
from vda_dist.methods.parts.encoder import VideoEncoder
from vda_dist.team import Team


@torch.no_grad()
def class_probabilities(network: Network, split: Split, team: Team, listen: Listener) -> NDArray[np.float32]:
    """[videos, classes] in the dataset's order, on every rank."""
    total, done, parts = len(split.rows), 0, []
    for videos in split.one_pass(team):
        parts.append(network.classify(videos).softmax(-1)[videos.valid > 0].cpu().numpy())
        done += len(videos.rows) * team.size
        listen(Progress("Classifying", min(done, total), total))
    return _joined(parts, team)


@torch.no_grad()
def learned_features(network: Network, split: Split, team: Team) -> NDArray[np.float32]:
    """What the classifier is given, [videos, D]."""
    given: list[torch.Tensor] = []
    parts = []
    with network.classifier.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
        for videos in split.one_pass(team):
            network.classify(videos)
            by_clip = given.pop().flatten(0, -2).unflatten(0, (len(videos.rows), -1))
            parts.append(by_clip.mean(1)[videos.valid > 0].cpu().numpy())
    return _joined(parts, team)


@torch.no_grad()
def starting_features(encoder: VideoEncoder, split: Split, team: Team) -> NDArray[np.float32]:
    """What the backbone gives before any training or standardising, [videos, D]."""
    encoder.to(team.device)
    parts = [
        encoder.raw_maps(videos).mean((1, 3, 4))[videos.valid > 0].cpu().numpy() for videos in split.one_pass(team)
    ]
    return _joined(parts, team)


def _joined(parts: list[NDArray[np.float32]], team: Team) -> NDArray[np.float32]:
    return np.concatenate(team.gather(np.concatenate(parts)))
