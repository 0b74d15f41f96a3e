"""What a report says first: the verdict, and what to do next."""

from dataclasses import dataclass

from vda_dist.data.domains import TARGET
from vda_dist.evaluation.verdict import VerdictKind
from vda_dist.inference.report.data import ReportData
from vda_dist.runs.result import EVENTS_CAVEAT, MEASURE_EVENTS, RunResult

_COLLAPSE_FRACTION = 0.95  # A model that gives one class to this fraction of the videos may have collapsed.
_LABEL = "label a dozen target videos with `vda label --choose` after `vda tune`, and run the command that it prints."
_RULE_OUT = "If some classes never occur in the target, `target_classes=[a,b]` should name those that do."
_NEXT_STEPS: dict[VerdictKind, str] = {
    "helped": f"Check the predicted class shares below, and then use this model. {_RULE_OUT} To measure the gain, "
    "label some target videos and run `vda evaluate` on them.",
    "unclear": f"You can use this model. {_RULE_OUT} To settle the question, {_LABEL}",
    "harmed": "Use the model that does not adapt: train again with `method=baseline`. Check that the target shows the "
    "same actions as the source.",
    None: "Search a method that adapts. If the leaderboard has failed trials, remove the cause and repeat the command.",
}
_AFTER_A_HARMFUL_SEARCH = f"Use this model, which does not adapt. To look further, {_LABEL}"


@dataclass(frozen=True)
class Banner:
    """The box at the top of a report. `style` is its CSS class. In `next_step`, text between backticks is code."""

    style: str
    headline: str
    reason: str
    next_step: str


def banner(result: RunResult, data: ReportData, adapted: bool, from_a_model: bool = False) -> Banner:
    """Return the banner for a run. `from_a_model` says that the run started from another's model, with `init=`."""
    if result.finds_events:
        if verdict := result.verdict:  # Only a search has one, as it must choose a trial.
            return Banner("unclear", verdict.headline, f"{verdict.reason} {EVENTS_CAVEAT}", MEASURE_EVENTS)
        return Banner("unclear", "No verdict.", EVENTS_CAVEAT, MEASURE_EVENTS)
    if verdict := result.verdict:
        kept_baseline = result.search and verdict.kind == "harmed"
        next_step = _AFTER_A_HARMFUL_SEARCH if kept_baseline else _NEXT_STEPS[verdict.kind]
        return Banner(verdict.kind or "unclear", verdict.headline, verdict.reason, next_step)
    compare = "Run `vda tune` with the same arguments. It compares with the baseline, and needs no target labels."
    if not adapted:
        reason = "This model is not adapted to a target."
        return Banner("unclear", "No verdict.", reason, "To adapt, run the default method with `target=FOLDER`.")
    if "source" not in result.videos:
        origin = "was adapted without its source" if from_a_model else "learned from class names alone"
        reason = f"This model {origin}, so there is no baseline to compare it with."
        next_step = "Check the predicted class shares below, and run `vda evaluate` on a few labelled target videos."
        return Banner("unclear", "No verdict.", reason, next_step)
    target = data.samples.get(TARGET.name)
    if target and target.shares.max() >= _COLLAPSE_FRACTION:
        reason = f"It gives one class to {target.shares.max():.0%} of {len(target.labels)} target videos."
        return Banner("harmed", "This model has collapsed, unless the target really has one class.", reason, compare)
    return Banner("unclear", "No verdict.", "One run of this method cannot show whether adaptation helped.", compare)
