"""A model's answer for one video or window, as users get it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from vda_dist.core.events import Listener, warning


@dataclass(frozen=True)
class Prediction:
    """The answer for one video or window. `start` and `end` are in seconds, and `probabilities` has every class."""

    path: str
    label: str
    confidence: float
    start: float
    end: float
    probabilities: dict[str, float]
    fits: bool  # Whether it shows any of the classes. If not, `label` is only the least unlikely one.
    is_window: bool = False  # Whether it is for one of the windows into which a video was cut
    camera: str | None = None  # The target whose statistics were used, if the model has several
    score: float = 0.0  # How likely it is to show `action`, from 0 to 1. It fits if that is at least the threshold.
    action: str = ""  # Its best class other than `background`, which is also its `label` if it fits
    is_judged: bool = True  # False if it is too unlike anything that the model knows

    @property
    def shown_label(self) -> str | None:
        """The label to display. A whole clip always gets its best class, and a window gets none unless it fits."""
        return self.label if self.fits or not self.is_window else None


def warn_of_unjudged(predictions: Sequence[Prediction], listen: Listener) -> None:
    """Say how much could not be judged, if anything. The time that overlapping windows share counts once."""
    unjudged = [prediction for prediction in predictions if not prediction.is_judged]
    if not unjudged:
        return
    seconds = sum(prediction.end - prediction.start for prediction in unjudged)
    for earlier, later in pairwise(unjudged):
        if later.path == earlier.path and earlier.start < later.start < earlier.end:
            seconds -= earlier.end - later.start
    listen(
        warning(
            f"{len(unjudged)} of {len(predictions)} videos or windows ({seconds / 60:.2f} minutes) could not be "
            "judged, as they are unlike all that the model knows. If they are from a new camera, adapt the model to "
            "it with `vda train init=RUN target=FOLDER output=DIR`."
        )
    )
