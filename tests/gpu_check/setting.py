"""The generated videos and the settings that all checks share."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch

import vda_dist
from vda_dist.core.events import ignore
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DAY, NIGHT, generate

WORLDS = {"source": DAY, "target": NIGHT, "second_source": DAY, "second_target": DAY, "labelled": NIGHT}


@dataclass(frozen=True)
class Setting:
    folder: Path
    device: torch.device
    quick: bool

    @staticmethod
    def generated(folder, device, quick):
        for seed, name in enumerate(list(WORLDS)[: 2 if quick else None]):
            generate(Location.parse(folder / name), WORLDS[name], 2 if quick or seed else 5, seed)
        return Setting(folder, device, quick)

    @property
    def on_gpu(self):
        return self.device.type == "cuda"

    def keys(self, side="device"):
        """Each `side` has a cache of its own, so that neither takes the other's features."""
        return {
            "source": str(self.folder / "source"),
            "cache": str(self.folder / side / "cache"),
            "cluster.launcher": "inline",
            "cluster.device": self.device.type if side == "device" else "cpu",
            "loader.decoder": "pyav",
            "pack.copy": False,
            "report": False,
        }

    def exact(self, name, keys, side="device"):
        """The settings of a run of a few steps, in which nothing is random or rounded more than fp32 needs."""
        exact = {"experiment": "demo", "target": str(self.folder / "target"), "engine.precision": "fp32"}
        exact |= {"train.steps": 6, "train.batch_size": 6, "train.optimizer": "sgd", "train.lr": 0.02}
        exact |= {"sampling.clips": 3, "model.hidden": 16, "model.dropout": 0, "engine.shard_above": 0}
        exact |= {"backbone.precision": "fp32", "cluster.cpus_per_worker": 1, "output": str(self.run(name, side))}
        return self.keys(side) | exact | keys

    def run(self, name, side="device"):
        """The folder of the run with this name."""
        return self.folder / side / re.sub(r"\W+", "_", name)

    def train(self, name, keys, side="device", listen=ignore):
        """Train with the `exact` settings, and return the run's folder."""
        vda_dist.train(settings=self.exact(name, keys, side), listen=listen)
        return self.run(name, side)


def without_tf32():
    """cuDNN would otherwise round the inputs of convolutions and of the GRU to ten bits, even in fp32."""
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.backends.cudnn.rnn.fp32_precision = "ieee"
