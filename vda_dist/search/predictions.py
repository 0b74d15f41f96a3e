"""A trial's predictions, from which a search scores it."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.checksums import read_arrays, write_arrays
from vda_dist.core.storage import Location
from vda_dist.data.loading.split import labels_of, sample_of
from vda_dist.evaluation import label_free
from vda_dist.evaluation.label_free import Reference
from vda_dist.evaluation.referee import Referee
from vda_dist.inference.passes import class_probabilities
from vda_dist.methods.base import MAX_SAMPLE_VIDEOS, Network
from vda_dist.training.loaded_job import LoadedJob


@dataclass(frozen=True)
class TrialPredictions:
    """What a trial's model says of the target. The fields' names are the keys in its stored file."""

    probabilities: label_free.Probabilities  # [videos, classes], for the targets' samples end to end
    validation_right: NDArray[np.bool_]  # Which of the user's labelled `validation` videos it gets right

    @property
    def classes(self) -> label_free.Labels:
        """The most probable class of each video."""
        return np.asarray(self.probabilities.argmax(1))

    def scores(self, referee: Referee, reference: Reference, source_accuracy: float | None) -> dict[str, float]:
        """Return every score that can be computed without the other trials, by its name on the leaderboard."""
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
    probabilities: label_free.Probabilities, validation_right: NDArray[np.bool_], **_unused: object
) -> TrialPredictions:
    """Build the predictions from a stored file, ignoring the further arrays that release 0.1.0 wrote."""
    return TrialPredictions(probabilities, validation_right)


def predict_for_scoring(network: Network, loaded: LoadedJob) -> TrialPredictions:
    """Run a trial's network on the validation videos and the targets' samples. Every rank must call it."""
    validation_right = np.zeros(0, bool)
    for split in loaded.labelled_by_camera("validation"):
        classes = class_probabilities(network, split, loaded.context).argmax(1)
        validation_right = np.append(validation_right, classes == labels_of([split]))
    samples = sample_of(loaded.targets(), MAX_SAMPLE_VIDEOS)
    probabilities = np.concatenate([class_probabilities(network, split, loaded.context) for split in samples])
    return TrialPredictions(probabilities, validation_right)
