"""Several workers, and Ray's, must learn what one worker learns on the CPU."""

import json
import os
import socket
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import torch

import vda_dist
from tests.gpu_check.agreement import cases, judge, reference_name
from tests.gpu_check.running import Check
from tests.gpu_check.setting import without_tf32
from vda_dist.core.distributed import stay_on_loopback
from vda_dist.core.events import ignore

# The cases with their ZeRO stages. JAN gathers the whole batch, and HCTransformer its prototypes.
CASES = {"sava on X-CLIP above block1": 3, "hctransformer on LoRA": 2, "unite on LoRA": 3, "jan": 1, "vda": 0}
_WITHOUT_TF32 = {"NVIDIA_TF32_OVERRIDE": "0"}
# The GPU pauses before each update, so that another stream which does not wait for the update gets the wrong weights.
_WITH_A_LAGGING_GPU = """
import runpy, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
register_optimizer_step_pre_hook(lambda *_: torch.cuda._sleep(300_000_000))
runpy.run_module("vda_dist", run_name="__main__")
"""


def on_two_ranks(setting, title, case, keys, environments):
    """Start the command twice, as torchrun would. Each of the `environments` is added to one rank's."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    stay_on_loopback()
    config = setting.run(title).with_suffix(".yaml")
    config.parent.mkdir(exist_ok=True)
    config.write_text(json.dumps(setting.exact(title, keys)))
    program = ["-c", _WITH_A_LAGGING_GPU] if setting.on_gpu else ["-m", "vda_dist"]
    command = [sys.executable, *program, "train", "--config", config]
    shared = os.environ | _WITHOUT_TF32 | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    with config.with_suffix(".log").open("w+") as log:
        ranks = [
            subprocess.Popen(command, env=shared | environment | {"RANK": str(rank)}, stdout=log, stderr=log)
            for rank, environment in enumerate(environments)
        ]
        if any(rank.wait() for rank in ranks):
            log.seek(0)
            return {"passed": False, "error": log.read()[-4000:]}
    without_tf32()
    return judge(setting, setting.run(title), case)


def through_ray(setting, title, case, keys):
    os.environ.update(_WITHOUT_TF32)
    vda_dist.train(settings=setting.exact(title, keys | {"cluster.launcher": "ray"}), listen=ignore)
    return judge(setting, setting.run(title), case)


def checks(setting):
    if setting.quick:
        return
    listed = cases(setting)
    # NCCL refuses two ranks on one card, unless it takes them for two hosts. They then talk through sockets.
    two_hosts = [{"LOCAL_RANK": "0", "NCCL_HOSTID": f"host-{rank}", "NCCL_IB_DISABLE": "1"} for rank in range(2)]
    for case, zero in CASES.items():
        title = f"{case} engine.zero={zero}, two ranks on one device"
        work = partial(on_two_ranks, setting, title, case, listed[case][0] | {"engine.zero": zero}, two_hosts)
        yield Check(title, work, after=reference_name(case))

    case, zero = next(iter(CASES.items()))
    keys = listed[case][0] | {"engine.zero": zero}
    title = f"{case}, on several GPUs"
    one_host = [{"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2"} for rank in range(2)]
    too_few = None if setting.on_gpu and torch.cuda.device_count() > 1 else "There are fewer than two GPUs."
    work = partial(on_two_ranks, setting, title, case, keys, one_host)
    yield Check(title, work, after=reference_name(case), skipped_because=too_few)

    title = f"{case}, through Ray"
    missing = None if find_spec("ray") else "Ray is not installed."
    work = partial(through_ray, setting, title, case, keys)
    yield Check(title, work, after=reference_name(case), skipped_because=missing)
