"""The training step and the frozen pass, against the same layers in bare torch, on a batch that is on the device."""

import copy
import statistics
import time
from contextlib import closing
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from tests.gpu_check.running import Check
from vda_dist.api import gather
from vda_dist.config.parsing import parse_config
from vda_dist.core.events import ignore
from vda_dist.jobs.preflight import Preflight
from vda_dist.launchers.inline import InlineLauncher
from vda_dist.models.precision import computing_in
from vda_dist.training.engine import Engine
from vda_dist.training.engine_settings import EngineSettings, build_optimizer
from vda_dist.training.loaded_job import LoadedJob

TARGET, LEAST_COSINE = 0.95, 0.995


def loaded_job(setting, keys):
    keys = (
        setting.keys()
        | {"output": str(setting.folder / f"timed {keys['method']}"), "backbone.weights": "random"}
        | keys
    )
    config = parse_config(gather((), keys))
    with InlineLauncher() as launcher:
        job = Preflight([config], launcher).job(ignore)
        job.run.begin(config, job.inputs)
        return launcher.run(partial(LoadedJob, job), config.cluster, ignore)


def in_turns(setting, videos, ours, bare):
    """Videos a second, as the median of rounds in which the sides take turns. A first round warms both up."""
    rounds, calls = (7, 10) if setting.on_gpu else (1, 1)
    speeds = [], []
    for _ in range(rounds + 1):
        for work, own in zip((ours, bare), speeds, strict=True):
            began = time.perf_counter()
            for _ in range(calls):
                work()
            if setting.on_gpu:
                torch.cuda.synchronize()
            own.append(videos * calls / (time.perf_counter() - began))
    ours, bare = (statistics.median(own[1:]) for own in speeds)
    passed = ours >= TARGET * bare or not setting.on_gpu
    return {"passed": passed, "videos_a_second": ours, "bare_torch": bare, "ratio": ours / bare, "target": TARGET}


def autocast(setting):
    """Bare torch is given bf16 where the card has it, as its documentation advises."""
    return torch.autocast(setting.device.type, torch.bfloat16, setting.on_gpu and torch.cuda.is_bf16_supported(False))


def step(setting):
    is_large = setting.on_gpu and torch.cuda.get_device_properties(setting.device).total_memory > 20e9
    size = 64 if is_large else 16 if setting.on_gpu else 1
    keys = {"backbone": "tiny" if setting.quick else "resnet18", "backbone.frozen": False, "method": "source_only"}
    loaded = loaded_job(setting, keys | {"sampling.clips": 8, "train.batch_size": size, "train.lr": 1e-5})
    (stage,), settings = loaded.builder.recipe.stages(), EngineSettings.of(loaded.job.config)
    with closing(loaded.loader(stage).batches(range(1), range(1))) as batches:
        batch = next(batches).batch
    network = loaded.builder.network().to(setting.device).train()
    optimizer = build_optimizer(network, settings)

    def bare():
        with autocast(setting):
            loss = sum(stage.losses(network, batch).losses.values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.train.max_grad_norm)
        optimizer.step()

    with closing(Engine(loaded.builder.network(), stage, settings, loaded.context)) as engine:
        return in_turns(setting, size, lambda: engine.train_step(batch), bare)


@torch.no_grad()
def frozen_pass(setting):
    """Ours is the extractor that fills the feature cache, and bare torch gets the precision that it has chosen.

    Its features must also be those of fp32 on the CPU.
    """
    keys = {"backbone": "tiny" if setting.quick else "xclip", "backbone.frozen": True, "method": "linear"}
    loaded = loaded_job(setting, keys)
    stream, index = loaded.builder.streams[0], loaded.job.source.index()
    reader, precision = loaded.opener.clips(stream, index), loaded.builder.precision
    clips = reader.read(np.arange(min(reader.pass_size, 32)) % len(index), None).inputs
    layers = copy.deepcopy(stream.extractor.layers).cpu()
    wanted = layers(clips[0].cpu()).mean((-2, -1))
    extract, layers = stream.extractor.to(setting.device), layers.to(setting.device)
    cosine = float(F.cosine_similarity(extract(clips)[0].flatten(1).float().cpu(), wanted).min())

    def bare():
        with computing_in(precision, setting.device):
            return layers(clips.flatten(0, 1)).mean((-2, -1))

    found = in_turns(setting, len(clips), lambda: extract(clips), bare)
    passed = found["passed"] and cosine >= LEAST_COSINE
    return found | {"passed": passed, "cosine_to_the_cpu": cosine, "precision": precision}


def checks(setting):
    yield Check("the speed of a step", partial(step, setting), is_timed=True)
    yield Check("the speed of the frozen pass", partial(frozen_pass, setting), is_timed=True)
