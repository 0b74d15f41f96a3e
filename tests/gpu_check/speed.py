"""Speed and memory on the device. With `--device cpu` these run on tiny sizes, and no speed is judged."""

import copy
from contextlib import closing
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
import torch.nn.functional as F

import vda_dist
from tests.benchmarks import epochs, overhead
from tests.benchmarks.overhead import bare_step, first_batch, loaded_job, seconds_in_turns
from tests.gpu_check.running import Check
from vda_dist.core.events import Note
from vda_dist.models.precision import computing_in
from vda_dist.training.engine import Engine
from vda_dist.training.engine_settings import EngineSettings

LEAST_RATIO_TO_BARE_TORCH = 0.95
LEAST_COSINE = 0.995
MOST_ADDED_MILLISECONDS = 15
LEAST_RATIO_TO_THE_STOCK_LOOP = 2
_MOST_VIDEOS = 2048  # Of the three epochs, which then take about two minutes for both sides
_XCLIP_THAT_LEARNS = {"backbone": "xclip", "backbone.frozen": False, "train.lr": 1e-6}


def timed_keys(setting, name, keys):
    places = {"target": str(setting.folder / "target"), "output": str(setting.run(name, "timed"))}
    return setting.keys() | places | {"backbone.weights": "random"} | keys


def in_turns(setting, videos, ours, bare):
    """Compare the videos a second of two steps that each take that many `videos`."""
    rounds, calls = (5, 5) if setting.on_gpu else (1, 1)
    our_seconds, bare_seconds = seconds_in_turns([ours, bare], setting.device, rounds, calls)
    ratio = bare_seconds / our_seconds
    return {
        "passed": ratio >= LEAST_RATIO_TO_BARE_TORCH or not setting.on_gpu,
        "videos_a_second": videos / our_seconds,
        "bare_torch": videos / bare_seconds,
        "ratio": ratio,
    }


def step(setting, name, keys):
    """The method's last stage with losses, on a batch that is on the device already."""
    is_large = setting.on_gpu and torch.cuda.get_device_properties(setting.device).total_memory > 40e9
    size = 64 if is_large else 8 if setting.on_gpu else 1
    loaded = loaded_job(timed_keys(setting, name, {"sampling.clips": 8, "train.batch_size": size} | keys))
    stage = [stage for stage in loaded.builder.recipe.stages() if stage.losses][-1]
    batch = first_batch(loaded, stage)
    with closing(
        Engine(loaded.builder.network(), stage, EngineSettings.of(loaded.job.config), loaded.context)
    ) as engine:
        ours = partial(engine.train_step, batch)
        return in_turns(setting, size * len(batch.videos), ours, bare_step(loaded, stage, batch))


@torch.no_grad()
def frozen_pass(setting):
    """Ours is the extractor that fills the feature cache, and bare torch gets the precision that it has chosen.

    Its features must also be those of fp32 on the CPU.
    """
    keys = {"backbone": "tiny" if setting.quick else "xclip", "backbone.frozen": True, "method": "linear"}
    loaded = loaded_job(timed_keys(setting, "frozen pass", keys))
    stream = loaded.builder.streams[0]
    index = loaded.job.source.index()
    precision = loaded.builder.precision
    reader = loaded.opener.clips(stream, index)
    clips = reader.read(np.arange(min(reader.pass_size, 32)) % len(index), None).inputs
    layers = copy.deepcopy(stream.extractor.layers).cpu()
    wanted = layers(clips[0].cpu()).mean((-2, -1))
    extract = stream.extractor.to(setting.device)
    layers.to(setting.device)
    cosine = float(F.cosine_similarity(extract(clips)[0].flatten(1).float().cpu(), wanted).min())

    def bare():
        with computing_in(precision, setting.device):
            return layers(clips.flatten(0, 1)).mean((-2, -1))

    found = in_turns(setting, len(clips), lambda: extract(clips), bare)
    passed = found["passed"] and cosine >= LEAST_COSINE
    return found | {"passed": passed, "cosine_to_the_cpu": cosine, "precision": precision}


def python_of_a_step(setting, method):
    """The milliseconds that ZeRO-1 adds to a bare loop on tiny tensors, in the stage in which they are most."""
    stages = overhead.milliseconds(method, setting.folder, setting.device, zeros=(1,))
    added, bare = max((added[1], bare) for _, bare, added in stages)
    return {"passed": added < MOST_ADDED_MILLISECONDS or not setting.on_gpu, "added_ms": added, "bare_ms": bare}


def three_epochs(setting):
    videos = min(epochs.VIDEOS_A_CORE * epochs.cpu_count(), _MOST_VIDEOS) if setting.on_gpu else epochs.BATCH
    found = epochs.compare(None, setting.folder / "epochs", setting.device, videos)
    found["our_seconds"] = found.pop("seconds")  # That key is for the whole check's time.
    return found | {"passed": found["ratio"] >= LEAST_RATIO_TO_THE_STOCK_LOOP or not setting.on_gpu, "videos": videos}


def batch_that_does_not_fit(setting):
    """The SAVA paper's batch of 72 must train on this card, or on 24 GB of a larger one."""
    card = torch.cuda.get_device_properties(setting.device).total_memory
    taken = torch.empty(max(card - 24 * 10**9, 0), dtype=torch.uint8, device=setting.device)
    keys = {"experiment": "sava_paper", "train.steps": 6, "train.lr": 1e-4, "train.validation_share": 0}
    events = []
    vda_dist.train(settings=timed_keys(setting, "memory", keys), listen=events.append)
    notes = [event.text for event in events if isinstance(event, Note) and "train.accumulation" in event.text]
    peak = torch.cuda.max_memory_allocated(setting.device) - taken.nbytes
    return {"passed": bool(notes), "peak_gb": peak / 1e9, "notes": notes}


def checks(setting):
    alone = {"method": "sava", "experiment": "method_alone"}
    plain = {"backbone": "tiny" if setting.quick else "resnet18", "backbone.frozen": False, "method": "source_only"}
    steps = {"source_only": plain | {"train.lr": 1e-5}}
    if not setting.quick:
        for zero in (0, 1):
            steps[f"sava on X-CLIP engine.zero={zero}"] = _XCLIP_THAT_LEARNS | alone | {"engine.zero": zero}
    for name, keys in steps.items():
        yield Check(f"the speed of a step of {name}", partial(step, setting, name, keys), is_timed=True)
    yield Check("the speed of the frozen pass", partial(frozen_pass, setting), is_timed=True)
    if setting.quick:
        return
    for method in ("sava", "hctransformer", "unite"):
        yield Check(f"the Python of a step of {method}", partial(python_of_a_step, setting, method), is_timed=True)
    missing = None if find_spec("torchcodec") else "torchcodec is not installed."
    work = partial(three_epochs, setting)
    yield Check("three epochs from a raw folder", work, is_timed=True, skipped_because=missing)
    no_card = None if setting.on_gpu else "It needs a GPU's memory."
    work = partial(batch_that_does_not_fit, setting)
    yield Check("experiment=sava_paper in 24 GB", work, is_timed=True, skipped_because=no_card)
