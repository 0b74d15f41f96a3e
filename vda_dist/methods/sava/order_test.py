"""Using the order task, which needs no labels, to test whether SAVA's own features hold on a target.

Features that follow the scene cannot tell the order of clips, and smooth change alone cannot tell it from its reverse.
So if a network that has learned only the source's order gets well over half of a target's right, its encoder reads that
target's actions. The start, which also reads the scene and cannot be tested in this way, is then left out.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from vda_dist.core.events import Note
from vda_dist.data.batch import LabelledVideos, Videos
from vda_dist.data.loading.split import Split
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, TrainingData, accuracy
from vda_dist.methods.sava.losses import order_accuracy
from vda_dist.methods.sava.network import SavaNetwork

# A clip's motion is measured over 9 frames round it, and the motion's clips lie a little closer than the backbone's.
_MOTION_MARGIN = 12


def source_order_accuracy(network: SavaNetwork, videos: Videos, count: int) -> Tensor:
    """Return this rank's part of the order accuracy of the source's encoder, on clips that share no frames."""
    encoder = network.source_encoder
    margin = _MOTION_MARGIN if encoder.backbone.motion_by_clip and encoder.backbone.added else 0
    return order_accuracy(network.order_network, encoder(videos), videos, count, margin)


def drop_start_where_order_holds(network: SavaNetwork, data: TrainingData, count: int, threshold: float) -> None:
    """Set the start to zero on each target whose order accuracy, on `count` clips, is above `threshold`.

    The classes may differ in something that does not move, such as an object. So SAVA's own classifier must also get at
    least half way from chance to perfect on the held-out source videos.
    """
    if not data.held_out:
        data.listen(Note("No source videos are held out to test SAVA on, so it answers together with the baseline."))
        return
    held_out_accuracy = _mean_over(data.held_out, partial(_accuracy_without_start, network), data)
    classifies_alone = held_out_accuracy >= (1 + 1 / data.classes) / 2
    for split in data.targets:
        ordered = _mean_over([split], partial(source_order_accuracy, network, count=count), data)
        drops_start = classifies_alone and min(ordered, 1.0) > threshold  # A sum of shares can round to over 1.
        if drops_start:
            network.start.set_map(network.start.get_map(split.domain).times(0.0), split.domain)
        data.listen(
            Note(
                f"SAVA orders {ordered:.0%} of the clips of '{split.domain.name}', and classifies "
                f"{held_out_accuracy:.0%} of the held-out source videos by itself. "
                f"It answers {'without' if drops_start else 'together with'} the baseline."
            )
        )


def _accuracy_without_start(network: SavaNetwork, videos: Videos) -> Tensor:
    assert isinstance(videos, LabelledVideos)
    return accuracy(network.video_logits(network.encode(videos)), videos)


def _mean_over(splits: Sequence[Split], measure: Callable[[Videos], Tensor], data: TrainingData) -> float:
    """Return the mean of a measure over the `splits` and all ranks."""
    parts = [measure(videos) for split in splits for videos in data.one_pass(split, MAX_SAMPLE_VIDEOS)]
    return data.context.sum(torch.stack(parts).sum()).item() / len(splits)
