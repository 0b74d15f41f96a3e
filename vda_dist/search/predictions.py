"""A trial's predictions, from which a search scores it."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location
from vda_dist.data.loading.split import sample_of
from vda_dist.evaluation import label_free
from vda_dist.evaluation.label_free import Reference
from vda_dist.inference.passes import class_probabilities
from vda_dist.methods.base import Network
from vda_dist.methods.vda.referee import Referee
from vda_dist.methods.vda.source_sums import MAX_VIDEOS
from vda_dist.training.loaded_job import LoadedJob


@dataclass(frozen=True)
class TrialPredictions:
    """`probabilities` are of the targets' samples. `validation_right` says which labelled videos it gets right."""

    probabilities: label_free.Probabilities
    validation_right: NDArray[np.bool_]

    @property
    def classes(self) -> label_free.Labels:
        return np.asarray(self.probabilities.argmax(1))

    def scores(self, referee: Referee, reference: Reference, source_accuracy: float | None) -> dict[str, float]:
        scores = reference.scores(self.classes) | {
            "referee": referee.score(self.classes),
            "information": label_free.information(self.probabilities),
            "bnm": label_free.nuclear_norm(self.probabilities),
            "classes_in_use": label_free.classes_in_use(self.classes),
        }
        if source_accuracy is not None:
            scores["source_accuracy"] = source_accuracy
        if len(self.validation_right):
            scores["validation_accuracy"] = float(self.validation_right.mean())
        return scores | {"combined": label_free.combined(scores)}

    def save(self, file: Location) -> None:
        write_arrays(file, asdict(self))

    @staticmethod
    def load(file: Location) -> "TrialPredictions":
        return read_arrays(file, _from_arrays, "Repeat the command.")


def _from_arrays(
    probabilities: label_free.Probabilities, validation_right: NDArray[np.bool_], **_: object
) -> TrialPredictions:
    """Release 0.1.0 stored more."""
    return TrialPredictions(probabilities, validation_right)


def predict_for_scoring(network: Network, loaded: LoadedJob) -> TrialPredictions:
    context, right = loaded.context, np.zeros(0, bool)
    for split in loaded.answered("validation"):
        assert split.labels is not None
        right = np.append(right, class_probabilities(network, split, context).argmax(1) == split.labels[split.rows])
    each = [class_probabilities(network, split, context) for split in sample_of(loaded.targets(), MAX_VIDEOS)]
    return TrialPredictions(np.concatenate(each), right)
