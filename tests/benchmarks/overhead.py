"""What a training step costs in Python, which is all that is left of it on a fast GPU.

Every stage of every method runs on tiny tensors, through the engine and through a bare torch loop on the same modules.
The backbone learns. It has X-CLIP's twelve blocks, 24 channels wide, so it has as many modules and tensors.
"""

import argparse
import statistics
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from timm.models.vision_transformer import VisionTransformer

from vda_dist.api import gather
from vda_dist.config.parsing import parse_config
from vda_dist.config.presets import choices
from vda_dist.core.events import ignore
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DAY, NIGHT, generate
from vda_dist.jobs.preflight import Preflight
from vda_dist.launchers.inline import InlineLauncher
from vda_dist.training.engine import Engine
from vda_dist.training.engine_settings import EngineSettings, build_optimizer, trains_in_bf16
from vda_dist.training.learner import set_learners
from vda_dist.training.loaded_job import LoadedJob

ZEROS = (0, 1, 2, 3)
TINY = {"experiment": "demo", "backbone": "xclip", "backbone.architecture": "narrow_vit", "backbone.weights": "random"}
TINY |= {"backbone.frozen": False, "sampling.size": 32, "sampling.clips": 3, "sampling.frames": 1}
TINY |= {"train.batch_size": 2, "train.lr": 1e-6, "model.hidden": 16, "flow.size": 32, "cluster.cpus_per_worker": 1}
# Every tensor of the real blocks but their biases and norms is above the default, and so is sharded.
TINY |= {"engine.shard_above": 100, "cluster.launcher": "inline", "loader.decoder": "pyav"}
OF_METHODS = {"hctransformer": {"method.mask_threshold": 0.05}}


@timm.models.register_model
def narrow_vit(pretrained=False, num_classes=0, **_):
    model = VisionTransformer(32, 16, embed_dim=24, depth=12, num_heads=2, num_classes=num_classes, pre_norm=True)
    model.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
    return model


def loaded_job(keys):
    """A job as one rank holds it."""
    config = parse_config(gather((), keys))
    with InlineLauncher() as launcher:
        job = Preflight([config], launcher).job(ignore)
        job.run.begin(job.config, job.inputs)
        return launcher.run(partial(LoadedJob, job), config.cluster, ignore)


def first_batch(loaded, stage):
    with closing(loaded.loader(stage).batches(range(1), range(1))) as batches:
        return next(batches).batch


def bare_step(loaded, stage, batch):
    """One step of an ordinary loop, with the same modules, losses, precision, clipping and optimiser."""
    settings = EngineSettings.of(loaded.job.config)
    device = loaded.context.device
    network = loaded.builder.network().to(device)
    set_learners(network, stage)
    optimizer = build_optimizer(network, settings)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    in_bf16 = trains_in_bf16(settings.engine, device)

    def step():
        with torch.autocast(device.type, torch.bfloat16, in_bf16):
            loss = sum(stage.losses(network, batch).losses.values())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, settings.train.max_grad_norm or torch.inf)
        optimizer.step()

    return step


def seconds_in_turns(steps, device, rounds, calls, clock=time.perf_counter):
    """The median seconds of each of the `steps`, over rounds in which they take turns. A first round warms them up."""
    seconds = [[] for _ in steps]
    for _ in range(rounds + 1):
        for step, measured in zip(steps, seconds, strict=True):
            began = clock()
            for _ in range(calls):
                step()
            if device.type == "cuda":
                torch.cuda.synchronize()
            measured.append((clock() - began) / calls)
    return [statistics.median(measured[1:]) for measured in seconds]


def milliseconds(method, folder, device, zeros=ZEROS):
    """Yield each stage's name, the milliseconds of its bare step, and those that each ZeRO stage adds to them."""
    places = {name: str(folder / name) for name in ("source", "target", "cache")}
    places["output"] = str(folder / f"overhead of {method}")
    loaded = loaded_job(TINY | places | {"method": method, "cluster.device": device.type} | OF_METHODS.get(method, {}))
    settings = EngineSettings.of(loaded.job.config)
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    for name, stage in {stage.name: stage for stage in loaded.builder.recipe.stages() if stage.losses}.items():
        batch = first_batch(loaded, stage)
        bare = bare_step(loaded, stage, batch)
        bare_times = []
        added = {}
        for zero in zeros:
            sharded = replace(settings, engine=replace(settings.engine, zero=zero))
            with closing(Engine(loaded.builder.network(), stage, sharded, loaded.context)) as engine:
                times = seconds_in_turns([bare, partial(engine.train_step, batch)], device, 5, 2, clock)
            bare_times.append(times[0])
            added[zero] = 1000 * (times[1] - times[0])
        yield name, 1000 * statistics.median(bare_times), added


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=choices("method"))
    parser.add_argument("--zero", type=int, nargs="+", default=ZEROS)
    options = parser.parse_args()
    print(f"{'Milliseconds a step':32}{'Bare':>8}" + "".join(f"{f'ZeRO-{zero}':>9}" for zero in options.zero))
    with TemporaryDirectory(prefix="vda-") as scratch:
        folder = Path(scratch)
        for seed, (name, world) in enumerate({"source": DAY, "target": NIGHT}.items()):
            generate(Location.parse(folder / name), world, 2, seed)
        for method in options.methods:
            for stage, bare, added in milliseconds(method, folder, torch.device("cpu"), options.zero):
                columns = "".join(f"{value:+9.1f}" for value in added.values())
                print(f"{f'{method}, {stage}':32}{bare:8.1f}{columns}", flush=True)


if __name__ == "__main__":
    main()
