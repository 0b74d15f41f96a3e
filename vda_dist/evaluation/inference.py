"""Running a network over every video of a dataset."""

import numpy as np
import torch
from numpy.typing import NDArray

from vda_dist.data.loader import Split
from vda_dist.events import Listener, Progress
from vda_dist.methods.base import Network
from vda_dist.team import Team


@torch.no_grad()
def class_probabilities(network: Network, split: Split, team: Team, listen: Listener) -> NDArray[np.float32]:
    """[videos, classes] in the dataset's order, on every rank."""
    total, done, parts = len(split.rows), 0, []
    for videos in split.one_pass(team):
        parts.append(network.classify(videos).softmax(-1)[videos.valid > 0].cpu().numpy())
        done += len(videos.rows) * team.size
        listen(Progress("Classifying", min(done, total), total))
    return np.concatenate(team.gather(np.concatenate(parts)))
