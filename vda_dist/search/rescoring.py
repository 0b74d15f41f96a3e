"""Bringing a search's records up to date with other `validation` videos than its trials were scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vda_dist.search.folder import SearchFolder, Trial
from vda_dist.search.predictions import TrialPredictions


def rescore(trials: Sequence[Trial], right: Mapping[int, NDArray[np.bool_]], folder: SearchFolder) -> None:
    """Store which validation videos each finished trial gets `right`, and drop what was measured on the earlier ones.

    `right` goes by the trial's number, and is empty if the search no longer has such videos.
    """
    for trial in trials:
        trial.scores.pop("validation_accuracy", None)
        trial.rungs.clear()  # Later trials must not be stopped by a comparison with another measure.
        if trial.state == "finished":
            validation_right = right.get(trial.number, np.zeros(0, bool))
            file = folder.run_of(trial.number).predictions_file
            replace(TrialPredictions.load(file), validation_right=validation_right).save(file)
            if len(validation_right):
                trial.scores["validation_accuracy"] = float(validation_right.mean())
        folder.record(trial)
