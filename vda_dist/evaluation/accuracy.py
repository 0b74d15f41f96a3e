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


@dataclass(frozen=True)
class ClassScore:
    """The accuracy on the videos of one class."""

    videos: int
    top1: float
    predicted: dict[str, int]  # The class's row of the confusion matrix, without the zeros


@dataclass(frozen=True)
class OpenSetScore:
    """The scores of open-set adaptation (Bucci et al., ECCV 2020). A score is None if it has no videos to go by."""

    unknown_videos: int  # The videos of classes that the model lacks, and of its background class
    os_star: float | None  # The mean over the known classes of the fraction that fits and is named correctly
    unk: float | None  # The fraction of unknown videos that fit no class
    hos: float | None  # The harmonic mean of those two
    auroc: float | None  # The probability that a known video fits better than an unknown one


@dataclass(frozen=True)
class Score:
    """A model's accuracy on labelled videos, from 0 to 1.

    `videos` and the accuracies cover the classes that the model has, and go by the best class, whether or not it fits.
    """

    videos: int
    top1: float
    top1_interval: tuple[float, float]  # Wilson's 95% interval, which assumes that the videos are independent
    mean_class_top1: float
    per_class: dict[str, ClassScore]
    skipped: list[Skipped]
    fitting: int | None = None  # How many of the `videos` fit a class. Earlier releases did not count them.
    open_set: OpenSetScore | None = None
    unjudged: int | None = None  # How many videos, of any class, were too unlike all that the model knows


@dataclass(frozen=True)
class Decisions:
    """What a model decided about each video."""

    predicted: NDArray[np.int64]  # The index of the best class among the model's classes
    scores: NDArray[np.float64]  # How likely the video is to show an action
    thresholds: NDArray[np.float64] | float  # The lowest score with which it fits a class
    is_judged: NDArray[np.bool_]

    @property
    def fits(self) -> NDArray[np.bool_]:
        return self.scores >= self.thresholds


def score_decisions(
    decisions: Decisions,
    labels: Sequence[str],
    classes: list[str],
    skipped: list[Skipped],
    open_set: bool = False,
    background: str | None = None,
) -> Score:
    """Score the decisions against `labels`, the videos' true classes, which need not include all of `classes`.

    If the labels include other classes, such as "none of these", the set is also scored as an open one.
    """
    class_indices = {name: index for index, name in enumerate(classes)}
    truth = np.array([class_indices.get(label, -1) for label in labels])
    has_class = truth >= 0
    if not has_class.any():
        raise UserError("No video of the model's own classes can be read. Replace those files.")
    score = _closed_set_score(decisions.predicted[has_class], truth[has_class], classes, skipped)
    score = replace(score, fitting=int(decisions.fits[has_class].sum()), unjudged=int((~decisions.is_judged).sum()))
    if open_set or not has_class.all():
        is_known = has_class & (np.array(labels, object) != background)
        score = replace(score, open_set=_open_set_score(decisions, truth, is_known))
    return score


def _open_set_score(decisions: Decisions, truth: NDArray[np.int64], is_known: NDArray[np.bool_]) -> OpenSetScore:
    is_unknown = ~is_known
    unknown_videos = int(is_unknown.sum())
    is_correct = decisions.fits & (decisions.predicted == truth)
    class_accuracies = [is_correct[truth == label].mean() for label in set(truth[is_known])]
    os_star = float(np.mean(class_accuracies)) if class_accuracies else None
    unk = float((~decisions.fits[is_unknown]).mean()) if unknown_videos else None
    if os_star is None or unk is None:
        return OpenSetScore(unknown_videos, os_star, unk, None, None)
    hos = float(harmonic_mean([os_star, unk]))
    # Mann and Whitney's U counts the pairs in which the known video scores higher.
    scores = decisions.scores
    ordered_pairs = scipy.stats.mannwhitneyu(scores[is_known], scores[is_unknown], method="asymptotic").statistic
    auroc = float(ordered_pairs / is_known.sum() / unknown_videos)
    return OpenSetScore(unknown_videos, os_star, unk, hos, auroc)


def _closed_set_score(
    predicted: NDArray[np.int64], truth: NDArray[np.int64], classes: list[str], skipped: list[Skipped]
) -> Score:
    """Return the accuracies. `predicted` and `truth` are indices into `classes`."""
    is_correct = predicted == truth
    interval = scipy.stats.binomtest(int(is_correct.sum()), len(is_correct)).proportion_ci(0.95, "wilson")
    per_class = {}
    for label in np.unique(truth):
        in_class = truth == label
        confusions = Counter(classes[index] for index in np.sort(predicted[in_class]))
        accuracy = float(is_correct[in_class].mean())
        per_class[classes[label]] = ClassScore(int(in_class.sum()), accuracy, dict(confusions))
    return Score(
        videos=len(is_correct),
        top1=float(is_correct.mean()),
        top1_interval=(float(interval.low), float(interval.high)),
        mean_class_top1=float(np.mean([score.top1 for score in per_class.values()])),
        per_class=per_class,
        skipped=skipped,
    )
