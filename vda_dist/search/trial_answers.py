"""Running a search's finished trials on videos that they were not scored on, without training them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Progress, ignore
from vda_dist.data.loading.split import Split, sample_of
from vda_dist.evaluation.label_free import Probabilities
from vda_dist.inference.passes import class_probabilities, starting_features
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS
from vda_dist.models.weights import Weights
from vda_dist.search.preparation import judging_config
from vda_dist.training import checkpoints
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.video.views import Rows


@dataclass(frozen=True)
class TrialAnswers:
    """What one trial says of the job's `validation` videos."""

    probabilities: Probabilities  # [videos, classes], in the dataset's order
    by_camera: Rows  # The dataset's rows, camera by camera

    def right(self, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return which of the videos that have a class it gets right, in the order of `TrialPredictions`."""
        rows = self.by_camera[labels[self.by_camera] < self.probabilities.shape[1]]
        return np.asarray(self.probabilities[rows].argmax(1) == labels[rows])


@dataclass(frozen=True)
class Answers:
    """Each finished trial's answers by its number, and features that no trial has trained, to compare videos by."""

    trials: dict[int, TrialAnswers]
    features: NDArray[np.float32]  # Of the `validation` videos, [videos, D]
    target_features: NDArray[np.float32]  # Of the targets' samples, end to end


def answer_validation(jobs: Mapping[int, Job], context: DistributedContext, listen: Listener) -> Answers:
    """Run the trials, whose `jobs` go by their numbers, on their `validation` videos. Every rank must call it."""
    first = next(iter(jobs.values()))
    judge = LoadedJob(replace(first, config=judging_config(first.config)), context, listen)
    encoder = judge.builder.encoder()

    def features_of(splits: Sequence[Split]) -> NDArray[np.float32]:
        return np.concatenate([starting_features(encoder, split, context) for split in splits])

    features = features_of([judge.unlabelled("validation")])
    target_features = features_of(sample_of(judge.targets(), MAX_SAMPLE_VIDEOS))
    trials = {}
    for number, job in jobs.items():
        trials[number] = _answers_of(job, context, listen)
        listen(Progress("Running the trials", len(trials), len(jobs)))
    return Answers(trials, features, target_features)


def final_weights(job: Job, listen: Listener) -> Weights | None:
    """Return the weights of a finished trial's last checkpoint, or None if that is damaged or has been deleted."""
    checkpoint = checkpoints.load_latest(job.run.checkpoints, listen)
    is_last = checkpoint and checkpoint.step == checkpoints.last_step(job.run.checkpoints)
    return checkpoint.weights if checkpoint and is_last else None


def _answers_of(job: Job, context: DistributedContext, listen: Listener) -> TrialAnswers:
    weights = final_weights(job, ignore)
    if weights is None:
        raise UserError(
            f"{job.run.checkpoints} is damaged or has been deleted, and this search needs it to run that trial on "
            "more videos. Copy it again, or choose another output."
        )
    loaded = LoadedJob(job, context, listen)
    network = loaded.builder.network(weights).to(context.device)
    splits = loaded.by_camera(loaded.unlabelled("validation"), loaded.builder.encoder(), "validation")
    rows = np.concatenate([split.rows for split in splits])
    probabilities = np.concatenate([class_probabilities(network, split, context) for split in splits])
    return TrialAnswers(probabilities[np.argsort(rows)], rows)
