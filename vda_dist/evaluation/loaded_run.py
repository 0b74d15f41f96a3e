"""A finished run's model, ready to classify. It starts neither Ray nor DeepSpeed."""

from functools import cached_property

import numpy as np
import torch
from joblib import cpu_count
from numpy.typing import NDArray

from vda_dist.assembly import Assembly
from vda_dist.cut_backbone import CutBackbone
from vda_dist.data.box_source import BoxSource
from vda_dist.data.boxes import BoxIndex
from vda_dist.data.class_map import ClassMap
from vda_dist.data.dataset import Dataset
from vda_dist.data.decode import choose_decoder
from vda_dist.data.inputs import DataInput
from vda_dist.data.loader import Split
from vda_dist.data.packing import thread_map
from vda_dist.data.readers import LiveFeatures
from vda_dist.evaluation.inference import class_probabilities
from vda_dist.events import Listener
from vda_dist.model_file import SavedModel
from vda_dist.run_folder import RunFolder
from vda_dist.storage import Location
from vda_dist.team import CPU, Team


class LoadedRun:
    def __init__(self, location: Location) -> None:
        self.location, folder = location, RunFolder(location)
        self.config = config = folder.config()
        saved = SavedModel.load(folder.model_file)
        self.classes, self.packing, self.seconds = saved.classes, saved.packing, saved.seconds
        self.class_map = ClassMap.of(config.classes)
        backbone = CutBackbone(config.backbone, config.sampling, config.seed, pretrained=False)
        self.assembly = Assembly(config, len(self.classes), backbone)
        self.network = self.assembly.load(saved, folder.model_file)

    def classify(self, videos: DataInput, cache: Location, listen: Listener) -> tuple[Dataset, NDArray[np.float32]]:
        config, assembly, team, gpu = self.config, self.assembly, self._team, self._team.device.type == "cuda"
        box_source = BoxSource.find(videos, config.masks) if config.method.needs_masks else None
        dataset = videos.open(cache, thread_map, listen)
        boxes = box_source.prepare(dataset, cache, thread_map, gpu, listen) if box_source else None

        name, index = choose_decoder("pyav" if config.loader.decoder == "pyav" else "auto", gpu, set()), dataset.index()
        clips = assembly.clips(index, name, team)
        reader = LiveFeatures(clips, assembly.frozen.to(team.device)) if assembly.frozen else clips
        motion = LiveFeatures(assembly.motion_clips(index, name, team), assembly.motion) if assembly.motion else None
        split = Split.unlabelled(reader, BoxIndex.open(boxes, index), motion)
        return dataset, class_probabilities(self.network.to(team.device), split, team, listen)

    @cached_property
    def _team(self) -> Team:
        return Team(device=torch.device("cuda", 0) if torch.cuda.is_available() else CPU, threads=cpu_count())
