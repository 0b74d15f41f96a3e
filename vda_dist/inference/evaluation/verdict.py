"""Saying whether adaptation helped, from the referee's comparison or from labelled target videos."""

import numpy as np
import scipy
from numpy.typing import NDArray

from vda_dist.methods.comparison import Comparison
from vda_dist.runs.result import Verdict

_SIGNIFICANCE = 0.05


def verdict_without_labels(comparison: Comparison) -> Verdict:
    """`comparison` is of the adapted model with the baseline."""
    if not comparison.videos:
        return Verdict("unclear", "Fewer than two target videos are lively and like the source, so none can be judged.")
    if not comparison.disagreements:
        return Verdict("unclear", f"Both models give the same classes to all of the {comparison.videos} target videos.")
    facts = (
        f"The adapted model and the baseline disagree on {comparison.disagreements} of the {comparison.videos} target "
        f"videos that are neither idle nor foreign. The adapted one is expected to be "
        f"{100 * abs(comparison.lead):.0f} points {'ahead' if comparison.lead >= 0 else 'behind'}, "
        f"with a standard error of {100 * comparison.error:.0f}"
    )
    if comparison.is_clear() and comparison.spread and comparison.lead > 0:
        return Verdict("helped", f"{facts}. That holds only if the target really has the classes that it predicts.")
    if comparison.is_clear():
        return Verdict("helped" if comparison.lead > 0 else "harmed", f"{facts}.")
    if comparison.mostly_idle:
        return Verdict(
            "unclear", f"{facts}, but {comparison.idle} others are idle or foreign, so some of these may be too."
        )
    if not comparison.unanimous or comparison.spread:
        return Verdict("unclear", f"{facts}, but that depends on which classes the target has.")
    return Verdict("unclear", f"{facts}, which is too little to rely on.")


def verdict_with_labels(adapted_right: NDArray[np.bool_], baseline_right: NDArray[np.bool_]) -> Verdict:
    """A sign test on the labelled videos that one model gets right and the other wrong."""
    gained, lost = int(np.sum(adapted_right & ~baseline_right)), int(np.sum(baseline_right & ~adapted_right))
    count = len(adapted_right)
    facts = f"Of {count} labelled videos, the adapted model wins {gained} and loses {lost} against the baseline"
    if gained == lost or scipy.stats.binomtest(gained, gained + lost).pvalue >= _SIGNIFICANCE:
        return Verdict("unclear", f"{facts}, which could be chance.")
    return Verdict("helped" if gained > lost else "harmed", f"{facts}.")
