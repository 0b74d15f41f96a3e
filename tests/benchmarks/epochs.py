"""From a folder of raw videos to the end of three epochs, against a stock loop. Run it on an idle machine.

python -m tests.benchmarks.epochs [--clips FOLDER] [--videos N] [--device cpu|cuda] [--set key=value]...

The stock loop is a torch DataLoader with a worker on every core, in which torchcodec reads the originals. Both sides
train the same small network on eight spread frames of each video, and both clocks start after the imports.
"""

import argparse
import importlib
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
import yaml
from joblib import cpu_count
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

import vda_dist
from tests.benchmarks.kinetics_clips import CLASSES, fill_folder, originals_of
from vda_dist.config.schema import ModelConfig, Sampling
from vda_dist.core.events import Saved
from vda_dist.models.backbones import tiny

EPOCHS = 3
BATCH = 32
FRAMES = 8
VIDEOS_A_CORE = 256
SIZES = {"cpu": 64, "cuda": 224}  # On a CPU, even this network would cost more than the data at 224 pixels.
IMPORTED_FIRST = ("torchcodec.decoders", "deepspeed", "vda_dist.jobs.train", "vda_dist.launchers.inline")


class StockVideos(Dataset):
    """One random frame from each eighth of a video, with one random crop and flip, as bytes."""

    def __init__(self, files, size):
        self.files = files
        self.size = size

    def __len__(self):
        return len(self.files)

    def __getitem__(self, number):
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(self.files[number], seek_mode="approximate", num_ffmpeg_threads=1)
        wanted = (torch.arange(FRAMES) + torch.rand(FRAMES)) * ((len(decoder) - 1) / FRAMES)
        frames = decoder.get_frames_at(wanted.long().tolist()).data
        height, width = frames.shape[-2:]
        scale, down, right, flip = torch.rand(4).tolist()
        side = round(min(height, width) * (1 - (1 - Sampling.min_crop) * scale))
        top, left = round(down * (height - side)), round(right * (width - side))
        crop = frames[..., top : top + side, left : left + side]
        resized = F.interpolate(crop, self.size, mode="bilinear", antialias=True)
        return resized.flip(-1) if flip < 0.5 else resized, number % CLASSES


class StockNetwork(nn.Module):
    """The layers that `backbone=tiny method=source_only` trains."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(*(layer for _, layer in tiny.build("tiny", Sampling(), None).layers))
        self.head = nn.Sequential(
            nn.LayerNorm(64, elementwise_affine=False),
            nn.Linear(64, ModelConfig.hidden),
            nn.ReLU(),
            nn.Dropout(ModelConfig.dropout),
            nn.Linear(ModelConfig.hidden, CLASSES),
        )

    def forward(self, pixels):
        maps = self.backbone((pixels / 63.75 - 2).flatten(0, 1).unsqueeze(1))
        return self.head(maps.mean((-2, -1)).unflatten(0, (-1, FRAMES)).mean(1))


def train_on(batches, device):
    network = StockNetwork().to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.003, momentum=0.9)
    for pixels, labels in batches:
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            logits = network(pixels.to(device, non_blocking=True))
            loss = F.cross_entropy(logits, labels.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()  # This waits for a GPU.


def stock_seconds(files, device):
    """One sampler runs through all the epochs, so that no worker waits at the end of one."""
    began = time.perf_counter()
    videos = StockVideos(files, SIZES[device])
    sampler = RandomSampler(videos, num_samples=EPOCHS * len(files))
    train_on(DataLoader(videos, BATCH, sampler=sampler, num_workers=cpu_count(), pin_memory=device == "cuda"), device)
    return time.perf_counter() - began


def our_seconds(folder, videos, scratch, device, changes):
    """Return the seconds until the last step's checkpoint is saved, and until the model is calibrated and saved."""
    steps = EPOCHS * videos // BATCH
    settings = {
        "backbone": "tiny",
        "method": "source_only",
        "sampling.clips": FRAMES,
        "sampling.frames": 1,
        "sampling.size": SIZES[device],
        "train.steps": steps,
        "train.batch_size": BATCH,
        "train.validation_share": 0,
        "cluster.launcher": "inline",
        "cluster.device": device,
        "cache": scratch / "cache",
        "report": False,
    }
    saved_at = {}

    def listen(event):
        if isinstance(event, Saved):
            saved_at[event.step] = time.perf_counter()

    began = time.perf_counter()
    vda_dist.train(folder, None, scratch / "run", settings | changes, listen)
    return saved_at[steps] - began, time.perf_counter() - began


def compare(clips, scratch, device, videos, changes=None):
    """Time both sides on that many `videos`, which are copies of the files in `clips`, or generated if it is None.

    `device` is "cpu" or "cuda", and `changes` are further settings for our side.
    """
    scratch, device = Path(scratch), torch.device(device).type
    videos = max(videos // BATCH, 1) * BATCH
    scratch.mkdir(parents=True, exist_ok=True)
    files = fill_folder(scratch / "videos", originals_of(clips, scratch), videos)
    os.environ["DS_ACCELERATOR"] = device  # DeepSpeed reads it on import.
    for module in IMPORTED_FIRST:
        importlib.import_module(module)
    pixels = torch.zeros(BATCH, FRAMES, 3, SIZES[device], SIZES[device], dtype=torch.uint8)
    train_on([(pixels, torch.zeros(BATCH, dtype=torch.long))], device)  # Neither side pays for loading torch's kernels.
    stock = stock_seconds(files, device)
    ours, whole = our_seconds(scratch / "videos", videos, scratch, device, changes or {})
    return {"seconds": ours, "stock_seconds": stock, "ratio": stock / ours, "seconds_to_the_saved_model": whole}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clips", type=Path, help="a folder of Kinetics clips; without it, some are generated")
    parser.add_argument("--videos", type=int, default=VIDEOS_A_CORE * cpu_count())
    parser.add_argument("--device", choices=list(SIZES), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--set", action="append", default=[], help="a setting for our side, such as pack.copy=false")
    options = parser.parse_args()
    changes = {key: yaml.safe_load(value) for key, value in (setting.split("=", 1) for setting in options.set)}
    with TemporaryDirectory(prefix="vda-") as scratch:
        result = compare(options.clips, scratch, options.device, options.videos, changes)
    print(
        f"{options.videos} videos to the end of {EPOCHS} epochs: {result['seconds']:.1f} s, and the stock loop "
        f"{result['stock_seconds']:.1f} s. Ratio {result['ratio']:.2f}, target 2. "
        f"Our calibrated model is saved after {result['seconds_to_the_saved_model']:.1f} s."
    )


if __name__ == "__main__":
    main()
