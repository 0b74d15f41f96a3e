"""From a batch of videos to a model's answers. A run's `test` score and every command that predicts use this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from vda_dist.data.batch import Videos
from vda_dist.data.domains import Domain
from vda_dist.evaluation.appearance import Appearance
from vda_dist.evaluation.rejection import Assessment, best_actions, certainty_against_background
from vda_dist.methods.base import Network
from vda_dist.methods.encoder import encoders_of
from vda_dist.methods.start import starts_of
from vda_dist.runs.cameras import Camera, appearance_of, nearest_cameras


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A trained network, with what is needed to interpret its output."""

    network: Network
    classes: list[str]
    cameras: Sequence[Camera]
    domains: Sequence[Domain]  # The network's target domain for each of the cameras

    @property
    def camera_names(self) -> list[str]:
        return [camera.name for camera in self.cameras if camera.name]

    @property
    def has_rejection_rule(self) -> bool:
        return self.cameras[0].rejection is not None

    def threshold_of(self, name: str | None) -> float | None:
        """Return the calibrated threshold of the named camera, if it has one. A lone camera needs no name."""
        if len(self.cameras) == 1:
            return self.cameras[0].threshold
        return next((camera.threshold for camera in self.cameras if camera.name == name), None)


@dataclass(frozen=True)
class Answers:
    """What a model, or several fused ones, make of a batch of videos."""

    probabilities: NDArray[np.float32]  # [videos, classes]
    actions: NDArray[np.int64]  # The index of each video's best class other than `background`
    scores: NDArray[np.float64]  # How likely each video is to show that class, from 0 to 1
    is_judged: NDArray[np.bool_]  # False for a video that is too unlike anything that the model knows
    cameras: list[str | None]  # The camera whose statistics each video was classified with
    features: NDArray[np.float32]  # Those by which videos are compared with the source's, [videos, D]
    appearance: Appearance
    is_active: NDArray[np.bool_]  # False for a video that is still, or that the model takes for idle


@dataclass(frozen=True)
class _ModelAnswers:
    """What one model makes of a batch, before it is fused with others. `Answers` describes the fields."""

    probabilities: NDArray[np.float32]
    assessment: Assessment
    cameras: list[str | None]
    features: NDArray[np.float32]
    appearance: Appearance


def answer_videos(
    inputs: Iterable[tuple[TrainedModel, Videos]],
    is_still: ArrayLike,
    background: str | None,
    cameras: Sequence[str | None] | None = None,
) -> Answers:
    """Classify one batch of videos, and score how likely each of them is to show an action.

    `inputs` has each model with the batch as that model takes it, on its network's device. Several models are fused
    by averaging their probabilities, in the first one's order of classes, and their scores. The other
    fields come from the model that has the most cameras.

    A video that `is_still` gets a score of 0. `cameras` names each video's camera.
    Where a model has no camera of that name, it takes the one that the video looks most like.
    """
    by_model = {model: _answers_of_one(model, videos, background, cameras) for model, videos in inputs}
    classes = next(iter(by_model)).classes
    aligned = [
        answers.probabilities[:, [model.classes.index(name) for name in classes]] for model, answers in by_model.items()
    ]
    probabilities = np.mean(aligned, 0)

    assessed = [answers.assessment for model, answers in by_model.items() if model.has_rejection_rule]
    assessed = assessed or [Assessment.without_rule(probabilities)]
    if background is not None and background in classes:
        certainty = certainty_against_background(probabilities, classes.index(background))
    else:
        certainty = np.mean([assessment.certainty for assessment in assessed], 0)
    plausibility = np.mean([assessment.plausibility for assessment in assessed], 0)

    is_still = np.asarray(is_still, bool)
    leading = by_model[with_most_cameras(by_model)]
    return Answers(
        probabilities=probabilities,
        actions=best_actions(probabilities, classes, background),
        scores=np.where(is_still, 0.0, certainty * plausibility),
        is_judged=is_still | np.any([assessment.is_judged for assessment in assessed], 0),
        cameras=leading.cameras,
        features=leading.features,
        appearance=leading.appearance,
        is_active=leading.assessment.is_active & ~is_still,
    )


def with_most_cameras(models: Iterable[TrainedModel]) -> TrainedModel:
    """Return the one among fused models that says which camera a video is from, and whether it has drifted."""
    return max(models, key=lambda model: len(model.camera_names))


@torch.no_grad()
def logits_and_features(network: Network, videos: Videos, classifier: nn.Module | None = None) -> tuple[Tensor, Tensor]:
    """Return the network's logits, and the input of its part `classifier`, averaged over any clips to [B, D].

    By default that is the start, if the network has one. Its features show idle and foreign videos, which a method's
    hidden layers do not.
    """
    classifier = classifier or [network.classifier, *starts_of(network)][-1]
    classifier_inputs: list[Tensor] = []
    with classifier.register_forward_pre_hook(lambda _, inputs: classifier_inputs.append(inputs[0])):
        logits = network.predict(videos)
    features_by_clip = classifier_inputs[-1].flatten(0, -2).unflatten(0, (len(videos.rows), -1))
    return logits, features_by_clip.mean(1).float()


@torch.no_grad()
def _answers_of_one(
    model: TrainedModel, videos: Videos, background: str | None, named_cameras: Sequence[str | None] | None
) -> _ModelAnswers:
    """Run one model. The batch passes once as the first camera's, and again for each other camera that it has."""
    maps: list[Tensor] = []
    with encoders_of(model.network)[-1].register_forward_hook(lambda _, __, output: maps.append(output)):
        logits, feature_tensor = logits_and_features(model.network, videos)
    appearance = appearance_of(maps[0]).cpu().numpy()
    camera_indices = _camera_indices(model, appearance, named_cameras)
    used_cameras = set(camera_indices.tolist())
    for index in used_cameras - {0}:
        mask = torch.from_numpy(camera_indices == index).to(logits.device)
        new_logits, new_features = logits_and_features(model.network, replace(videos, domain=model.domains[index]))
        logits[mask] = new_logits[mask]
        feature_tensor[mask] = new_features[mask]
    probabilities = logits.softmax(-1).cpu().numpy()
    features = feature_tensor.cpu().numpy()

    assessment = Assessment.without_rule(probabilities)
    for index in used_cameras:
        if rule := model.cameras[index].rejection:
            rows = camera_indices == index
            assessment.put(rows, rule.assess(features[rows], probabilities[rows], background in model.classes))
    cameras = [model.cameras[index].name for index in camera_indices.tolist()]
    return _ModelAnswers(probabilities, assessment, cameras, features, appearance)


def _camera_indices(
    model: TrainedModel, appearance: Appearance, named_cameras: Sequence[str | None] | None
) -> NDArray[np.int64]:
    """Return each video's index among the model's cameras: that of the named one, or else of the nearest."""
    if len(model.cameras) == 1:
        return np.zeros(len(appearance), np.int64)
    indices = nearest_cameras(model.cameras, appearance)
    known = model.camera_names
    for row, name in enumerate(named_cameras or ()):
        if name is not None and name in known:
            indices[row] = known.index(name)
    return indices
