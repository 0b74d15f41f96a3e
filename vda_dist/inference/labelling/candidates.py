"""One pass over a target, which keeps the features of a bounded sample of the videos that could be labelled."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from vda_dist.inference.labelling.catalogue import Catalogue
from vda_dist.inference.labelling.choice import weights_of
from vda_dist.inference.labelling.copies import Signature, signature_of
from vda_dist.inference.labelling.overlaps import Occupied, overlap
from vda_dist.inference.labelling.sheet import can_be_listed
from vda_dist.inference.predictor import Predictor
from vda_dist.video.entries import Span
from vda_dist.video.windows.cutting import Window


@dataclass(frozen=True, eq=False)
class Description:
    """What is kept of a window once its pixels are dropped."""

    guess: str  # The model's best class
    weight: float  # How much a label would be worth. It is higher the less sure the model is.
    features: NDArray[np.float32]
    signature: Signature  # For finding copies of the same video


@dataclass(frozen=True)
class Candidate:
    """A video, or a span of one, that could be chosen for labelling."""

    path: str
    span: Span | None
    description: Description


def describe(predictor: Predictor, windows: Sequence[Window]) -> list[Description]:
    """Run the model on a batch of windows, and return the description of each."""
    probabilities, features = predictor.describe(windows)
    rows = zip(windows, probabilities.argmax(1), weights_of(probabilities), features, strict=True)
    # The features are copied, as a view would keep those of the whole batch in memory.
    return [
        Description(predictor.classes[best], float(weight), window_features.copy(), signature_of(window))
        for window, best, weight, window_features in rows
    ]


class Sample:
    """A sample of `size` windows: those whose pixels have the greatest hashes, so that names and order do not matter.

    Exact copies count once. The network runs only on windows that enter the sample. `still` counts the windows that
    were left out because nothing moves in them.
    """

    def __init__(self, predictor: Predictor, catalogue: Catalogue, listed: Occupied, size: int) -> None:
        self._predictor = predictor
        self._catalogue = catalogue
        self._listed = listed
        self._size = size
        self._hashes: list[bytes] = []  # A min-heap
        self._kept: dict[bytes, Candidate | None] = {}
        self.still = 0

    def of(self, windows: Iterable[Window]) -> list[Candidate]:
        """Return the sample of `windows` in order of hash. The windows must come in order of path and time."""
        entering = self._entering(windows)
        while batch := list(islice(entering, self._predictor.batch_size)):
            descriptions = describe(self._predictor, [window for _, window in batch])
            for (hashed, window), description in zip(batch, descriptions, strict=True):
                if hashed in self._kept:
                    self._kept[hashed] = Candidate(window.name, self._catalogue.span(window), description)
        candidates = (self._kept[hashed] for hashed in sorted(self._kept))
        return [candidate for candidate in candidates if candidate]

    def _entering(self, windows: Iterable[Window]) -> Iterator[tuple[bytes, Window]]:
        """Yield each window that enters the sample, with its hash. A later window may push it out again."""
        for window in self._eligible(windows):
            hashed = hashlib.sha256(b"".join(pixels.tobytes() for pixels in window.pixels.values())).digest()
            if hashed in self._kept or (len(self._hashes) == self._size and hashed < self._hashes[0]):
                continue
            heapq.heappush(self._hashes, hashed)
            self._kept[hashed] = None
            if len(self._hashes) > self._size:
                del self._kept[heapq.heappop(self._hashes)]
            yield hashed, window

    def _eligible(self, windows: Iterable[Window]) -> Iterator[Window]:
        """Yield the windows that move and are not listed yet. Of segments that overlap, only the earliest counts."""
        latest_path = None
        latest_span = None
        for window in windows:
            path = window.name
            span = self._catalogue.span(window)
            if window.is_still:
                self.still += 1
                continue
            overlaps_latest = path == latest_path and overlap(span, latest_span)
            if overlaps_latest or not can_be_listed(path):
                continue
            latest_path = path
            latest_span = span
            if not self._listed.overlaps(path, span):
                yield window
