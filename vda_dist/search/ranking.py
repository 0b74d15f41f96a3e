"""Ranking a search's finished trials, choosing the one to ship, and saying whether adaptation helped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vda_dist.config.schema import Rule
from vda_dist.evaluation.comparison import CLEAR_Z_SCORE
from vda_dist.evaluation.verdict import Verdict, verdict_with_labels, verdict_without_labels
from vda_dist.methods.vda.referee import Referee
from vda_dist.search.folder import Trial
from vda_dist.search.predictions import TrialPredictions

_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Choice:
    """`ranking` has the finished trials from the best to the worst."""

    ranking: list[Trial]
    chosen: Trial
    verdict: Verdict


def objective(scores: Mapping[str, float], rule: Rule) -> float:
    """Labelled target videos outrank any rule. Agreement is known only at the end; until then "combined" stands in."""
    first = scores.get("validation_accuracy", scores.get(rule, scores["combined"]))
    return first + _TIE_BREAK * scores.get("referee", 0.0)


def choose(
    trials: list[Trial], fixed: int, predictions: Mapping[int, TrialPredictions], referee: Referee, rule: Rule
) -> Choice:
    """`trials` are all of the search's, of which the first `fixed` were not drawn. At least one has finished."""
    ranking = _ranked([trial for trial in trials if trial.state == "finished"], predictions, referee, rule)
    judge = _Judge(predictions, referee, rule, rivals=len(ranking) - 1)
    baseline, adapted = (judge.best([each for each in ranking if each.adapts == adapts]) for adapts in (False, True))
    if failed := [trial for trial in trials[:fixed] if not trial.adapts and trial.state != "finished"]:
        reason = f"The baseline in trial {failed[0].number} failed: {failed[0].error} Repeat the command to retry it."
        return Choice(ranking, adapted or ranking[0], Verdict(None, reason))
    assert baseline
    if not adapted:
        return Choice(ranking, baseline, Verdict(None, "No trial that adapts has finished, so the baseline is kept."))

    verdict = judge.verdict(adapted, baseline)
    if verdict.kind == "harmed" or judge.has_more_right(baseline, adapted):
        return Choice(ranking, baseline, replace(verdict, reason=f"{verdict.reason} The baseline is kept."))
    return Choice(ranking, adapted, verdict)


@dataclass(frozen=True)
class _Judge:
    predictions: Mapping[int, TrialPredictions]
    referee: Referee
    rule: Rule
    rivals: int

    def best(self, ranking: list[Trial]) -> Trial | None:
        """The defaults among `ranking`, unless another trial is better by more than luck would give."""
        if not ranking:
            return None
        defaults = min(ranking, key=lambda trial: trial.number)
        if len(self.predictions[defaults.number].validation_right):
            return ranking[0] if self.has_more_right(ranking[0], defaults) else defaults
        if self.rule != "referee":  # The user's own rule decides, but never for a model that is clearly worse.
            return next(trial for trial in ranking if not self._clearly_beats(defaults, trial, CLEAR_Z_SCORE))
        bar = math.sqrt(
            CLEAR_Z_SCORE**2 + 2 * math.log(max(self.rivals, 1))
        )  # The largest of many chance leads is larger.
        return next((trial for trial in ranking if self._clearly_beats(trial, defaults, bar)), defaults)

    def verdict(self, adapted: Trial, baseline: Trial) -> Verdict:
        first, second = self.predictions[adapted.number], self.predictions[baseline.number]
        if len(first.validation_right):
            return verdict_with_labels(first.validation_right, second.validation_right)
        return verdict_without_labels(self.referee.compare(first.classes, second.classes))

    def has_more_right(self, first: Trial, second: Trial) -> bool:
        """Whether the first gets more of the user's labelled videos right, if there are any."""
        ahead, behind = (int(self.predictions[trial.number].validation_right.sum()) for trial in (first, second))
        return ahead > behind

    def _clearly_beats(self, first: Trial, second: Trial, errors: float) -> bool:
        comparison = self.referee.compare(*(self.predictions[trial.number].classes for trial in (first, second)))
        return comparison.margin > 0 and comparison.is_clear(errors)


def _ranked(
    trials: list[Trial], predictions: Mapping[int, TrialPredictions], referee: Referee, rule: Rule
) -> list[Trial]:
    majority = reduce(np.add, (predictions[trial.number].probabilities for trial in trials)).argmax(1)
    scored = []
    for trial in trials:
        classes = predictions[trial.number].classes
        late = {"agreement": float(np.mean(classes == majority)), "referee": referee.score(classes)}
        scored.append(replace(trial, scores=trial.scores | late))
    return sorted(scored, key=lambda trial: (-objective(trial.scores, rule), trial.number))
