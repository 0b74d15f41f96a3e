"""A `SourceModel` as buffers, so that checkpoints and model files carry it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vda_dist.methods.vda.layout import MOTION, TREND, Layout
from vda_dist.methods.vda.linear_map import LinearMap
from vda_dist.methods.vda.source_model import LinearScorer, SourceModel
from vda_dist.models.weights import Weights

# The buffers' names are keys in stored files, so they stay as they are. This gives each one's field of `SourceModel`.
_FIELD_OF_BUFFER = {
    "videos": "videos",
    "names_weight": "names_weight",
    "overlap": "ridge_names_covariance",
    "still": "idle_threshold",
    "sharpness": "inverse_temperature",
    "mean": "mean",
    "scale": "scale",
    "variance": "variance",
    "shares": "class_priors",
    "class_means": "class_means",
}
_BACKGROUND = "is_background"  # Only a model of rare events has this buffer, which marks at most one class.
_SCORERS = ("ridge", "motion", "names")


def _buffers_of_scorer(scorer: str) -> list[str]:
    """Return the names of the buffers that hold a scorer's weight, bias, class means and mean square."""
    return [f"{scorer}_view_{part}" for part in ("weight", "bias", "means", "square")]


class StoredSource(nn.Module):
    """The buffers of a `SourceModel`. They are zero until one is stored."""

    is_constant_in_a_stage = True
    videos: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, layout: Layout, classes: int) -> None:
        super().__init__()
        self._has_motion = MOTION in layout
        width = layout.width
        array_shapes: dict[str, tuple[int, ...]] = {
            "mean": (width,),
            "scale": (width,),
            "variance": (width,),
            "class_priors": (classes,),
            "class_means": (classes, width),
        }
        shapes = {buffer: array_shapes.get(field, ()) for buffer, field in _FIELD_OF_BUFFER.items()}
        scorer_shapes = [(width, classes), (classes,), (classes, classes), ()]
        for scorer in _SCORERS:
            shapes.update(zip(_buffers_of_scorer(scorer), scorer_shapes, strict=True))
        self._finds_events = TREND in layout
        if self._finds_events:
            shapes[_BACKGROUND] = (classes,)
        for buffer, shape in shapes.items():
            self.register_buffer(buffer, torch.zeros(shape, dtype=torch.float64))

    @property
    def is_known(self) -> bool:
        """Whether a source has been stored. A model that has learned from class names alone has none."""
        return bool(self.videos > 0)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean.float()) * self.scale.float()

    def statistics(self) -> Weights:
        """Return the buffers as a finished model keeps them."""
        return {name: tensor.cpu() for name, tensor in self.state_dict().items()}

    def store(self, source: SourceModel) -> None:
        values = {buffer: getattr(source, field) for buffer, field in _FIELD_OF_BUFFER.items()}
        for name in _SCORERS:
            scorer: LinearScorer | None = getattr(source, name)
            if scorer:
                scorer_values = (scorer.scores.weight, scorer.scores.bias, scorer.class_means, scorer.mean_square)
                values.update(zip(_buffers_of_scorer(name), scorer_values, strict=True))
        if self._finds_events:
            values[_BACKGROUND] = np.arange(len(source.class_priors)) == source.background
        for buffer, value in values.items():
            self.get_buffer(buffer).copy_(torch.from_numpy(np.asarray(value, np.float64)))

    def load(self) -> SourceModel:
        # Indexing by () turns an array with no dimensions into a number, and leaves any other as it is.
        values: dict[str, Any] = {name: buffer.cpu().numpy()[()] for name, buffer in self.named_buffers()}

        def load_scorer(name: str) -> LinearScorer:
            weight, bias, class_means, mean_square = (values[buffer] for buffer in _buffers_of_scorer(name))
            return LinearScorer(LinearMap(weight, bias), class_means, mean_square)

        return SourceModel(
            **{field: values[buffer] for buffer, field in _FIELD_OF_BUFFER.items()},
            ridge=load_scorer("ridge"),
            motion=load_scorer("motion") if self._has_motion else None,
            names=load_scorer("names") if values["names_weight"] else None,
            background=int(values[_BACKGROUND].argmax()) if np.any(values.get(_BACKGROUND)) else None,
        )
