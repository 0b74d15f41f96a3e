"""A finished run's model, ready to classify. It starts neither Ray nor DeepSpeed."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vda_dist.config.schema import Config, Sampling
from vda_dist.core.checksums import Damaged
from vda_dist.core.errors import UserError
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.batch import Videos
from vda_dist.data.boxes.box_index import as_seen
from vda_dist.data.boxes.detection import key_frame_sampling
from vda_dist.data.decoding.views import Views
from vda_dist.data.domains import TARGET
from vda_dist.data.loading.plan import plan_views
from vda_dist.data.loading.readers import pass_size
from vda_dist.data.loading.streams import Stream
from vda_dist.data.packing.upright import Pixels
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.inference.activation import class_activation
from vda_dist.inference.cached_inputs import CachedInputs, cache_of
from vda_dist.inference.passes import logits_and_features
from vda_dist.inference.seen_videos import SeenVideos
from vda_dist.inference.window_boxes import detected, needs_a_path
from vda_dist.inference.window_clips import clips_of
from vda_dist.inference.windows import Window
from vda_dist.methods.encoder import encoders_of
from vda_dist.models.cut_backbone import CutBackbone
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.cameras import Looks, looks_of, nearest_cameras
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import FLOW, FROZEN, REMEDY, TEXT_HEAD, SavedModel, part_file
from vda_dist.runs.seen_file import read_seen
from vda_dist.runs.start import starting_backbones
from vda_dist.runs.streams import Backbones, second_backbone, weights_named
from vda_dist.video.crop import crop_slices

BOXES = "boxes"  # The name of the detector's frames in `Window.pixels`, and of a user's boxes in `Window.boxes`


@dataclass(frozen=True)
class RunAnswers:
    """What one run makes of some windows."""

    probabilities: NDArray[np.float32]  # [windows, classes]
    misfits: NDArray[np.float64] | None  # None if the run has no gate
    cameras: list[str | None]  # The camera whose statistics each was classified with
    features: NDArray[np.float32]  # [windows, D]: what the classifier was given
    looks: Looks
    lively: NDArray[np.bool_]  # False for a window that the run takes for idle


class LoadedRun:
    def __init__(self, location: Location, device: torch.device | None = None) -> None:
        """With a `device`, the frozen layers compute in the precision that suits it. Without one, they use fp32."""
        self.location, folder = location, RunFolder(location)
        self.config = config = folder.config()
        saved = SavedModel.load(folder.model_file, Location.parse(config.cache) if config.cache else None)
        self.classes, self.packing, self.seconds = saved.classes, saved.packing, saved.seconds
        self.class_map, self.cameras = ClassMap.of(config.classes), saved.extras.cameras
        self.taught = saved.extras.taught
        self.still_classes = saved.still_classes
        backbones = _backbones_of(folder, config, saved)
        precision = backbones.first.precision_on(device, config.backbone.precision) if device else "fp32"
        self.builder = ModelBuilder(config, self.classes, backbones, precision=precision)
        self.network = self.builder.load(saved, folder.model_file)
        _check_against_inputs(folder, saved, self.builder.backbone)
        self.masks = config.masks if self.builder.recipe.needs_masks else None
        self.samplings: dict[str, Sampling] = {stream.name: stream.pixels for stream in self.builder.streams}
        if self.masks and self.masks.boxes is None:
            self.samplings[BOXES] = key_frame_sampling(self.masks)
        self.seen = SeenVideos(read_seen(location), config.pack, cache := cache_of(config))
        self._cached = CachedInputs(cache, config)
        self._in_use = threading.Lock()  # Threads take turns, so that the device holds one batch at a time.

    @property
    def camera_names(self) -> list[str]:
        return [camera.name for camera in self.cameras if camera.name]

    @torch.no_grad()
    def answers(
        self, windows: Sequence[Window], names: Mapping[str, str], device: torch.device, told: Sequence[str | None]
    ) -> RunAnswers:
        """Every prediction comes from here. `names` says what the windows call each of this run's inputs.

        `told` has each window's camera. One that the run does not have is replaced by the nearest.
        """
        known, maps = self.camera_names, list[Tensor]()
        with self._in_use:
            videos, network = self._videos(windows, names, device), self.network.to(device)
            with encoders_of(network)[-1].register_forward_hook(lambda _, __, output: maps.append(output)):
                logits, features = logits_and_features(network, videos)
            looks, places = looks_of(maps[0]).cpu().numpy(), np.zeros(len(windows), np.int64)
            if len(known) > 1:
                nearest = zip(told, nearest_cameras(self.cameras, looks), strict=True)
                places = np.array([known.index(name) if name in known else place for name, place in nearest])
            for place in set(places.tolist()) - {0}:
                own = torch.from_numpy(places == place).to(device)
                again = logits_and_features(network, replace(videos, domain=self.builder.targets[place]))
                logits[own], features[own] = (each[own] for each in again)
        probabilities, given = logits.softmax(-1).cpu().numpy(), features.cpu().numpy()
        misfits, lively = np.zeros(len(windows)), np.ones(len(windows), bool)
        for place in set(places.tolist()):
            if gate := self.cameras[place].gate:
                rows = places == place
                misfits[rows], lively[rows] = (
                    gate.rejection_score(given[rows], probabilities[rows]),
                    gate.detector.is_active(given[rows]),
                )
        cameras = [self.cameras[place].name for place in places.tolist()]
        return RunAnswers(probabilities, misfits if self.has_gate else None, cameras, given, looks, lively)

    def activation(
        self, window: Window, names: Mapping[str, str], device: torch.device, camera: str | None
    ) -> tuple[Pixels, NDArray[np.float32]]:
        """The middle frame of each clip, and the first stream's map of the predicted class there, [clips, h, w].

        The cache may hold only the means of the maps, so the backbone runs again.
        """
        builder, known, whole_maps = self.builder, self.camera_names, self.builder.whole_maps()
        with self._in_use:
            with torch.no_grad():
                videos = self._videos([window], names, device)
                maps = _features(whole_maps, [window], names[whole_maps.name], device)
            domain = builder.targets[known.index(camera)] if len(known) > 1 and camera else TARGET
            videos = replace(videos, domain=domain, streams={**videos.streams, whole_maps.name: maps})
            _, activation = class_activation(self.network.to(device), videos)
        return _middle_frames(whole_maps, window, names[whole_maps.name]), activation[0].cpu().numpy()

    @property
    def has_gate(self) -> bool:
        return self.cameras[0].gate is not None

    def _videos(self, windows: Sequence[Window], names: Mapping[str, str], device: torch.device) -> Videos:
        streams = {each.name: self._stream(each, windows, names[each.name], device) for each in self.builder.streams}
        counts, rows = np.array([window.frames for window in windows]), np.arange(len(windows))
        views = plan_views(counts, [window.aspect for window in windows], self.config.sampling, None)
        boxes = self._boxes(windows, names[BOXES], views, device) if self.masks else None
        valid = torch.ones(len(rows), device=device)
        return Videos(TARGET, streams, valid, len(rows), rows, derive("predict", 0 * rows), views, boxes)

    def _stream(self, stream: Stream, windows: Sequence[Window], name: str, device: torch.device) -> Tensor:
        """Features come from the cache where it has them."""
        cached = self._cached.features(stream, windows, device)
        if not (lacking := [window for window, own in zip(windows, cached, strict=True) if own is None]):
            return torch.stack([own for own in cached if own is not None])
        computed = _features(stream, lacking, name, device)
        if len(lacking) == len(windows):
            return computed
        rest = iter(computed)
        return torch.stack([next(rest) if own is None else own for own in cached])

    def _boxes(self, windows: Sequence[Window], name: str, views: Views, device: torch.device) -> Tensor:
        masks = self.config.masks
        if masks.boxes is None:
            cached = zip(windows, self._cached.boxes(windows), strict=True)
            boxes = np.concatenate(
                [detected([each.pixels[name]], masks, device) if own is None else own for each, own in cached]
            )
        elif lacking := [window for window in windows if name not in window.boxes]:
            raise needs_a_path(masks, lacking[0].name)
        else:
            boxes = np.stack([window.boxes[name] for window in windows])
        return torch.from_numpy(as_seen(boxes, np.array([window.frames for window in windows]), views)).to(device)


def _features(stream: Stream, windows: Sequence[Window], name: str, device: torch.device) -> Tensor:
    """What the network takes of one stream. The extractor gets as many videos at a time as suit the device."""
    size, parts = pass_size(stream.sampling, device), []
    for at in range(0, len(windows), size):
        clips = clips_of(stream, windows[at : at + size], name, device)
        parts.append(clips if stream.extractor is None else stream.extractor.to(device)(clips).float())
    return torch.cat(parts)


def _middle_frames(stream: Stream, window: Window, name: str) -> Pixels:
    """Flow is estimated on whole frames, so those are cut to the part that the network sees."""
    frames = window.pixels[name][:, window.pixels[name].shape[1] // 2]
    if not stream.flow:
        return frames
    box = plan_views([window.frames], [window.aspect], stream.sampling, None).boxes[0]
    rows, columns = crop_slices(box, stream.flow.size, stream.flow.size)
    return frames[:, rows, columns]


def _backbones_of(folder: RunFolder, config: Config, saved: SavedModel) -> Backbones:
    """A whole model brings its backbone's weights. Any other reads them again from where training took them."""
    if saved.whole:
        backbone = CutBackbone(config.first_backbone, config.sampling, config.seed, pretrained=False)
        if not saved.has(TEXT_HEAD):
            backbone.text = None  # The weights that it was trained from had none.
        if saved.has(FLOW) or (
            len(config.streams) > 1 and config.flow_backbone.architecture != config.backbone.architecture
        ):
            return Backbones(
                backbone, CutBackbone(config.flow_backbone, config.sampling, config.seed, pretrained=False)
            )
        return Backbones(backbone)
    is_trial, frozen = (folder.location / "trial.json").is_file(), part_file(folder.model_file, FROZEN).name
    cause = "is a trial" if is_trial else f"lacks its frozen weights (copy the whole run, with its {frozen})"
    need = f"{folder.location} {cause}, and needs {weights_named(config, 'and')} as they were in training."
    try:
        backbones = (
            starting_backbones(config)
            if config.init
            else Backbones(CutBackbone(config.first_backbone, config.sampling, config.seed), second_backbone(config))
        )
    except UserError as error:
        raise UserError(f"{need} {error}") from error
    if backbones.fingerprint != (saved.backbone or folder.inputs().backbone):
        raise UserError(f"{need} They have changed since.")
    return backbones


def _check_against_inputs(folder: RunFolder, saved: SavedModel, loaded: CutBackbone) -> None:
    """A version 1 model has no checksum, but a backbone that is all frozen must still be as `inputs.json` says."""
    can_tell = not saved.backbone and not loaded.upper and folder.inputs_file.is_file()
    if can_tell and loaded.fingerprint != folder.inputs().backbone:
        raise Damaged(f"{folder.model_file} is damaged: its backbone is not the one that inputs.json names. {REMEDY}")


def check_camera(camera: str | None, known: Sequence[str]) -> None:
    """Refuse a name that is not among the model's `known` cameras."""
    if camera is not None and camera not in known:
        choice = f"Choose from: {', '.join(known)}" if known else "It has no named target, so leave the camera out"
        raise UserError(f"The model has no camera '{camera}'. {choice}.")
