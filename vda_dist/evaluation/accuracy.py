"""Scoring predictions against labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import harmonic_mean

import numpy as np
import scipy  # It loads `scipy.stats`, which takes 60 MB, only when that is used.
from numpy.typing import NDArray

from vda_dist.core.errors import UserError
from vda_dist.core.skipped import Skipped
from vda_dist.evaluation.rejection import rejection_threshold


@dataclass(frozen=True)
class ClassScore:
    """The accuracy on the videos of one class."""

    videos: int
    top1: float
    predicted: dict[str, int]  # Its row of the confusion matrix, without the zeros


@dataclass(frozen=True)
class OpenSetScore:
    """The scores of open-set adaptation (Bucci et al., ECCV 2020). Those that need unknown videos are None without."""

    unknown_videos: int  # Of the classes that the model lacks, and of its background class
    os_star: float | None  # The mean over the known classes of the share that fits and is named rightly
    unk: float | None  # The share of unknown videos that fit nothing
    hos: float | None  # The harmonic mean of those two
    auroc: float | None  # The chance that a known video fits better than an unknown one


@dataclass(frozen=True)
class Score:
    """Accuracies run from 0 to 1. `top1_interval` is Wilson's 95% interval, which takes videos as independent.

    `videos` and the accuracies are of the classes that the model has, and go by the best class, whether or not it fits.
    """

    videos: int
    top1: float
    top1_interval: tuple[float, float]
    mean_class_top1: float
    per_class: dict[str, ClassScore]
    skipped: list[Skipped]
    fitting: int | None = None  # How many of the `videos` fit a class. Earlier releases did not count them.
    open_set: OpenSetScore | None = None


@dataclass(frozen=True)
class Answers:
    """For each video, the place of its best class among the model's, and its misfit as measured."""

    guesses: NDArray[np.int64]
    misfits: NDArray[np.float64]
    sensitivity: float

    @property
    def fit(self) -> NDArray[np.bool_]:
        return self.misfits <= rejection_threshold(self.sensitivity)


def score_answers(
    answers: Answers,
    labels: Sequence[str],
    classes: list[str],
    skipped: list[Skipped],
    open_set: bool = False,
    background: str | None = None,
) -> Score:
    """`labels` are the videos' true classes. They may lack some of the model's `classes`.

    If they have others, such as "none of these", the set is scored as an open one too.
    """
    places = {name: place for place, name in enumerate(classes)}
    truth = np.array([places.get(label, -1) for label in labels])
    if not (known := truth >= 0).any():
        raise UserError("No video of the model's own classes can be read. Replace those files.")
    score = _closed_set(answers.guesses[known], truth[known], classes, skipped)
    actions = known & (np.array(labels, object) != background)
    opened = _open_set(answers, truth, actions) if open_set or not known.all() else None
    return replace(score, fitting=int(answers.fit[known].sum()), open_set=opened)


def _open_set(answers: Answers, truth: NDArray[np.int64], known: NDArray[np.bool_]) -> OpenSetScore:
    right, unknown = answers.fit & (answers.guesses == truth), ~known
    os_star = float(np.mean([right[truth == each].mean() for each in set(truth[known])])) if known.any() else None
    unk = float((~answers.fit[unknown]).mean()) if unknown.any() else None
    if os_star is None or unk is None:
        return OpenSetScore(int(unknown.sum()), os_star, unk, None, None)
    pairs = scipy.stats.mannwhitneyu(answers.misfits[unknown], answers.misfits[known], method="asymptotic").statistic
    hos = float(harmonic_mean([os_star, unk]))
    return OpenSetScore(int(unknown.sum()), os_star, unk, hos, float(pairs / known.sum() / unknown.sum()))


def _closed_set(
    guesses: NDArray[np.int64], labels: NDArray[np.int64], classes: list[str], skipped: list[Skipped]
) -> Score:
    """`guesses` and `labels` are each video's places in `classes`."""
    correct = guesses == labels
    interval = scipy.stats.binomtest(int(correct.sum()), len(correct)).proportion_ci(0.95, "wilson")
    per_class = {}
    for label in np.unique(labels):
        own = labels == label
        predicted = Counter(classes[said] for said in np.sort(guesses[own]))
        per_class[classes[label]] = ClassScore(int(own.sum()), float(correct[own].mean()), dict(predicted))
    return Score(
        videos=len(correct),
        top1=float(correct.mean()),
        top1_interval=(float(interval.low), float(interval.high)),
        mean_class_top1=float(np.mean([entry.top1 for entry in per_class.values()])),
        per_class=per_class,
        skipped=skipped,
    )
