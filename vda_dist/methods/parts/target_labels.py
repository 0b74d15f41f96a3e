"""Semi-supervised adaptation: the classification loss on a few labelled target videos, beside a method's own losses."""

from dataclasses import replace
from typing import Any

from vda_dist.data.batch import Batch
from vda_dist.methods.base import Network, Outcome, Stage, accuracy
from vda_dist.methods.losses import classification_loss

_SHARE = 0.25


def with_target_labels(stage: Stage[Any], weight: float) -> Stage[Any]:
    """Add the loss to a stage that trains a model for the target, and return any other stage as it is.

    The stage's own losses do not see the labelled target videos.
    """
    stage_losses = stage.losses
    if not stage_losses or not stage.predicts:
        return stage

    def losses(network: Network, batch: Batch) -> Outcome:
        labelled = [videos for videos in batch.labelled if videos.domain.is_target]
        others = [
            videos for videos in batch.videos if not any(videos is labelled_videos for labelled_videos in labelled)
        ]
        outcome = stage_losses(network, replace(batch, videos=others))
        for videos in labelled:
            logits = network.classify(videos)
            loss = weight * classification_loss(logits, videos)
            outcome |= Outcome({"target_classification": loss}, {"target_label_accuracy": accuracy(logits, videos)})
        return outcome

    return replace(stage, losses=losses, takes_target_labels=True)


# A run that has no other stage with losses gets this one, to which `with_target_labels` adds the loss.
STAGE: Stage[Network] = Stage(
    "target_labels",
    learns=("classifier",),
    losses=lambda network, batch: Outcome({}),
    uses=(),
    share=_SHARE,
    validate=None,
    appended=True,
)
