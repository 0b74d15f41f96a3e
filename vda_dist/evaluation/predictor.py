"""A finished run, loaded to classify videos. It starts neither Ray nor DeepSpeed."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import numpy as np
import torch
from joblib import cpu_count
from numpy.typing import NDArray

from vda_dist.assembly import Assembly
from vda_dist.config import default_cache
from vda_dist.cut_backbone import CutBackbone
from vda_dist.data.box_source import BoxSource
from vda_dist.data.boxes import BoxIndex
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import choose_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.data.loader import Split
from vda_dist.data.packing import thread_map
from vda_dist.data.readers import LiveFeatures
from vda_dist.evaluation.accuracy import Score, score
from vda_dist.evaluation.inference import class_probabilities
from vda_dist.events import Listener, ignore
from vda_dist.model_file import SavedModel
from vda_dist.run_folder import RunFolder
from vda_dist.storage import Location
from vda_dist.team import CPU, Team


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float


class Predictor:
    def __init__(self, run: str, listen: Listener = ignore) -> None:
        folder = RunFolder(Location.parse(run))
        self._config, self._listen = folder.config(), listen
        saved = SavedModel.load(folder.model_file)
        self.classes, self._packing = saved.classes, saved.packing
        self._team = Team(device=torch.device("cuda", 0) if torch.cuda.is_available() else CPU, threads=cpu_count())
        backbone = CutBackbone(self._config.backbone, self._config.sampling, self._config.seed, pretrained=False)
        self._assembly = Assembly(self._config, len(self.classes), backbone)
        self._network = self._assembly.load(saved, folder.model_file).to(self._team.device)

    def evaluate(self, data: str) -> Score:
        videos = DataInput.find("DATA", data, self._packing)
        videos.require_labels(self.classes)
        dataset, probabilities = self._classify(videos, Location.parse(default_cache()))
        return score(probabilities, dataset, self.classes)

    def predict(self, data: str) -> list[Prediction]:
        """In order of path. Raw videos are packed like the training videos, but no copy of them is kept."""
        videos, cache = DataInput.find("VIDEOS", data, self._packing), Location.parse(default_cache())
        with TemporaryDirectory(prefix="vda-") as scratch:
            dataset, probabilities = self._classify(videos, cache if videos.ready(cache) else Location.parse(scratch))
            rows = zip(dataset.column("path"), probabilities, strict=True)
        predictions = [Prediction(path, self.classes[row.argmax()], float(row.max())) for path, row in rows]
        return sorted(predictions, key=lambda prediction: prediction.path)

    def _classify(self, videos: DataInput, cache: Location) -> tuple[Dataset, NDArray[np.float32]]:
        config, team, gpu = self._config, self._team, self._team.device.type == "cuda"
        box_source = BoxSource.find(videos, config.masks) if config.method.needs_masks else None
        dataset = videos.open(cache, thread_map, self._listen)
        boxes = box_source.prepare(dataset, cache, thread_map, gpu, self._listen) if box_source else None

        name = choose_decoder("pyav" if config.loader.decoder == "pyav" else "auto", gpu, set())
        assembly, index = self._assembly, dataset.index()
        clips = assembly.clips(index, name, team)
        reader = LiveFeatures(clips, assembly.frozen.to(team.device)) if assembly.frozen else clips
        motion = LiveFeatures(assembly.motion_clips(index, name, team), assembly.motion) if assembly.motion else None
        split = Split.unlabelled(reader, BoxIndex.open(boxes, index), motion)
        return dataset, class_probabilities(self._network, split, team, self._listen)
