"""Helpers that tests of several folders share."""

import json
import re
import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

import vda_dist
from vda_dist.config.parsing import parse_config
from vda_dist.config.schema import Packing, Sampling
from vda_dist.config.settings import from_arguments
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import StepReport, ignore
from vda_dist.core.parallel import thread_map
from vda_dist.core.seeds import derive
from vda_dist.core.storage import Location
from vda_dist.data.batch import Batch, LabelledVideos, Videos
from vda_dist.data.domains import SOURCE, TARGET
from vda_dist.data.loading.streams import StreamOpener
from vda_dist.data.packing.pack import pack
from vda_dist.data.sources.listing import list_videos
from vda_dist.models.families import build_backbone
from vda_dist.runs.model_file import SavedModel
from vda_dist.search.definition import parse_search
from vda_dist.video.view_plan import plan_views

ROOT = Path(__file__).parent.parent
SMALL_XCLIP = ["backbone=xclip", "backbone.architecture=test_vit", "backbone.weights=random", "sampling.size=48"]
# TA3N's published network and optimiser, with the usual batch and views
PUBLISHED_TA3N = ["experiment=ta3n_paper", "backbone=resnet18", "backbone.views=2", "train.batch_size=32"]
PUBLISHED_TA3N += ["method.init_std=null", "train.min_steps=400"]
ALONE = "experiment=[demo,method_alone]"  # A method then has only its own stages, and no closed form.
VDA = [sys.executable, "-m", "vda_dist"]


class Interrupted(Exception):
    pass


def last_wins(arguments):
    """A command line in which each key=value stands once, so that a test can change one of the shared settings."""
    kept = {}
    for place, argument in enumerate(map(str, arguments)):
        setting = re.match(r"([a-z][\w.]*)=", argument)
        kept[setting[1] if setting else place] = argument
    return list(kept.values())


def as_settings(arguments):
    return from_arguments(last_wins(arguments))


def configure(arguments):
    return parse_config(as_settings(arguments))


def configure_search(arguments):
    return parse_search(as_settings(arguments))


def train_inline(settings, output, listen=ignore):
    return vda_dist.train(
        settings=as_settings([*settings, "cluster.launcher=inline", f"output={output}"]), listen=listen
    )


def tune_inline(settings, output, listen=ignore):
    return vda_dist.tune(
        settings=as_settings([*settings, "cluster.launcher=inline", f"output={output}"]), listen=listen
    )


def published(hub, name):
    """The folder in which Hugging Face's cache at `hub` keeps the files of the model `name`."""
    model = hub / f"models--{name.replace('/', '--')}"
    (folder := model / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text("0" * 40)
    return folder


def published_tiny(hub, settings):
    """The setting that names weights of the tiny backbone, which only the cache at `hub` has."""
    config = configure(settings)
    layers = build_backbone(config.backbone, config.sampling, pretrained=False).layers
    save_file(torch.nn.Sequential(OrderedDict(layers)).state_dict(), published(hub, "tests/tiny") / "model.safetensors")
    return "backbone.weights=tests/tiny"


def class_names(count):
    return [f"class {number}" for number in range(count)]


def live_readers(builder, dataset):
    return StreamOpener("pyav", DistributedContext()).open(builder.streams, dataset.index())


def train_until(step, settings, output):
    """A run that dies when it reports `step`, before any checkpoint of that step."""

    def listen(event):
        if isinstance(event, StepReport) and event.step == step:
            raise Interrupted

    try:
        train_inline([*settings, "train.log_every=1"], output, listen)
    except Interrupted:
        return
    raise AssertionError(f"the run never reached step {step}")


def train_on_two_ranks(runs, folder, *options):
    """Run each (settings, output, step to die at or None) in turn, on two processes."""
    plan = folder / "two-ranks.json"
    plan.write_text(json.dumps([[settings, str(output), stop] for settings, output, stop in runs]))
    subprocess.run([sys.executable, "-m", "tests.rank", plan, *options], cwd=ROOT, check=True, timeout=900)


def final_weights(run):
    """All of the network, the parts that only training needs included."""
    return load_file(max(Path(run).glob("checkpoints/step-*")) / "weights.safetensors")


def shipped_weights(run):
    return SavedModel.load(Location.parse(run) / "model.safetensors").weights


def assert_same_weights(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def pack_folder(folder, output, codec="h264", run=thread_map, copy=False):
    return pack(list_videos(Location.parse(folder)), Location.parse(output), Packing(codec, copy=copy), run, ignore)


def make_videos(inputs, labels=None, frame_counts=100, boxes=None):
    """A whole batch of one domain: the source if it has `labels`."""
    count, clips = inputs.shape[:2]
    seeds = derive("test", labels is None, np.arange(count))
    views = plan_views(np.broadcast_to(frame_counts, count), np.ones(count), Sampling(clips=clips), None)
    fields = ({"rgb": inputs}, torch.ones(count), count, np.arange(count), seeds, views, boxes)
    return Videos(TARGET, *fields) if labels is None else LabelledVideos(SOURCE, *fields, torch.tensor(labels))


def make_batch(source, labels, target, progress=1.0):
    return Batch([make_videos(source, labels), make_videos(target)], progress, DistributedContext())


def padded(videos, valid):
    return replace(videos, valid=torch.tensor(valid, dtype=torch.float32), count=int(sum(valid)))


def without(key, settings):
    return [each for each in settings if not each.startswith(f"{key}=")]


def probabilities(run, videos, **options):
    return np.array([list(each.probabilities.values()) for each in vda_dist.load(run, **options).predict(videos)])


def choosing(method):
    """A method, with what it needs beyond the shared settings."""
    own = {"sava": ["sampling.clips=3"], "hctransformer": ["model.hidden=16", "method.mask_threshold=0.05"]}
    own |= {"mmsada": ["flow.size=32"], "unite": ["backbone.frozen=block2", "backbone.lora=null"]}
    return [f"method={method}", *own.get(method, [])]
