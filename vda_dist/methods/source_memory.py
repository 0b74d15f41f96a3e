"""What a finished model keeps of its source, so that it can be adapted again when the source is gone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vda_dist.models.weights import Weights


@dataclass(frozen=True)
class SourceMemory:
    """Statistics of the source and the features of some of its videos. It holds no frames."""

    statistics: Weights  # What `Recipe.source_statistics` gave for the model's method
    exemplars: NDArray[np.float16]  # [m, D]: the features by which some source videos are compared with others
    labels: NDArray[np.int64]  # [m]: the classes of those videos
