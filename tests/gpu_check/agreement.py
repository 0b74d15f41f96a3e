"""Each method, at each ZeRO stage, must learn and predict on the device what it does on the CPU."""

from contextlib import suppress
from functools import partial

import numpy as np
from safetensors.torch import load_file

import vda_dist
from tests.gpu_check.running import Check
from tests.gpu_check.setting import without_tf32
from vda_dist.config.presets import choices
from vda_dist.core.events import Saved, ignore
from vda_dist.core.storage import Location
from vda_dist.runs.builder import ModelBuilder
from vda_dist.runs.folder import RunFolder

# The limits for the weights' distance from the CPU's, as a share of how far those have moved, and for a probability.
# A run that learned nothing would be at 1. JAN in bf16 is at 0.4 on a CPU, as its kernels magnify any rounding.
LIMITS = {"fp32": (0.02, 0.01), "bf16": (0.7, 0.1)}
ZEROS = [{"engine.zero": zero} for zero in range(4)]
BF16 = {"engine.precision": "bf16", "engine.zero": 3}
OUTER_ZEROS = [ZEROS[0], ZEROS[3], BF16]
SWITCHES = [
    {"engine.precision": "bf16"},
    {"engine.offload": True, "engine.zero": 2},
    {"engine.recompute": True, "train.accumulation": 2, "engine.zero": 1},
]
OF_METHODS = {
    "hctransformer": {"method.mask_threshold": 0.05, "method.prototypes": 3},
    "mmsada": {"flow.size": 32},
    "sava": {"train.steps": 12},  # It has six stages.
    "unite": {"backbone.frozen": "block2", "backbone.lora": None},
}
_RANDOM = {"backbone.weights": "random", "backbone.frozen": False, "backbone.lr_scale": 1.0}
_SMALL_XCLIP = _RANDOM | {"backbone": "xclip", "backbone.architecture": "test_vit", "sampling.size": 48}
# Backbones that learn. The demo's own, `tiny`, learns too.
BACKBONES = {
    "LoRA": _SMALL_XCLIP | {"backbone.lora": 4},
    "X-CLIP above block1": _SMALL_XCLIP | {"backbone.frozen": "block1"},
    "I3D": _RANDOM | {"backbone": "i3d", "sampling.size": 64, "sampling.frames": 4, "train.lr": 0.002},
}


class Interrupted(Exception):
    """Stands in for a crash."""


def keys_of(method, backbone=None):
    # Self-training in closed form would amplify the rounding of a backbone that has learned. Frozen cases cover it.
    steady = {} if method in ("vda", "unite") else {"parts.self_training": 0}
    return {"method": method} | steady | OF_METHODS.get(method, {}) | BACKBONES.get(backbone, {})


def cases(setting):
    """By name: a run's keys, the engines with which the device must give the same result, and the case it needs."""
    if setting.quick:
        return {"dann": (keys_of("dann"), ZEROS[2:3], None)}
    found = {}
    for backbone in reversed(BACKBONES):  # The slowest start first.
        for method in ("sava", "hctransformer", *["unite"] * (backbone == "LoRA")):
            found[f"{method} on {backbone}"] = (keys_of(method, backbone), OUTER_ZEROS, None)
    found |= {method: (keys_of(method), [*ZEROS, BF16], None) for method in choices("method")}
    found["dann"] = (keys_of("dann"), [*ZEROS, BF16, *SWITCHES], None)
    folder = setting.folder
    frozen = {"backbone.frozen": True, "report": True}
    several = {kind: [str(folder / kind), str(folder / f"second_{kind}")] for kind in ("source", "target")}
    several |= {"target_labels": str(folder / "labelled")}
    parts = {"method": "sava", "parts.motion": 1, "parts.standardise": "domain", "parts.self_training": 1}
    parts |= {"train.steps": 8}  # It has seven stages.
    for name, keys in {"default": {"method": "vda"}, "sava with parts": parts}.items():
        first = f"{name}, frozen, several domains"
        found[first] = (keys | frozen | several, [{}], None)
        start = {"init": str(setting.run(first, "cpu")), "source": None}
        found[f"{name}, init without a source"] = (keys | frozen | start, [{}], reference_name(first))
    return found


def reference_name(case):
    return f"{case}, on the CPU for reference"


def probabilities(setting, run, device):
    model = vda_dist.load(run, listen=ignore, device=device, decoder="pyav")
    return np.array([list(video.probabilities.values()) for video in model.predict(setting.folder / "source")])


def reference(setting, case, keys):
    run = setting.train(case, keys, side="cpu")
    predicted = probabilities(setting, run, "cpu")
    np.save(run.with_suffix(".npy"), predicted)
    return {"passed": bool(np.isfinite(predicted).all())}


def weights_apart(run, reference_run):
    """The distance between two runs' parameters, as a share of how far the reference's are from a new network's.

    A parameter that is solved, and not learned, can move so far that it hides the rest. So the backbone, if it has
    learned, is also measured alone, and the larger share counts.
    """
    folder = RunFolder(Location.parse(reference_run))
    start = dict(ModelBuilder(folder.config(), folder.result().classes).network().named_parameters())
    found, wanted = (
        load_file(max(place.glob("checkpoints/step-*")) / "weights.safetensors") for place in (run, reference_run)
    )

    def distance(first, second, names):
        return sum(float((first[name] - second[name]).detach().square().sum()) for name in names) ** 0.5

    shares = []
    for names in (list(start), [name for name in start if "backbone.layers." in name]):
        if moved := distance(wanted, start, names):
            shares.append(distance(found, wanted, names) / moved)
    return max(shares)


def judge(setting, run, case, precision="fp32"):
    """Compare a finished run with the reference of its case."""
    reference_run = setting.run(case, "cpu")
    predicted = probabilities(setting, run, setting.device.type)
    weights = weights_apart(run, reference_run)
    answers = float(np.abs(predicted - np.load(reference_run.with_suffix(".npy"))).max())
    limits = LIMITS[precision]
    passed = weights <= limits[0] and answers <= limits[1]
    return {"passed": passed, "weights_apart": weights, "probabilities_apart": answers, "limits": limits}


def compare(setting, title, case, keys):
    without_tf32()
    return judge(setting, setting.train(title, keys), case, keys.get("engine.precision", "fp32"))


def resume(setting, title, case, keys):
    """The run dies within its last stage under ZeRO-3, and goes on under ZeRO-1."""

    def die_before_the_end(event):
        if isinstance(event, Saved) and event.step == keys["train.steps"] - 1:
            raise Interrupted

    without_tf32()
    keys = keys | {"train.checkpoint_every": 1}
    with suppress(Interrupted):
        setting.train(title, keys | {"engine.zero": 3}, listen=die_before_the_end)
        return {"passed": False, "error": "The run was not interrupted."}
    return judge(setting, setting.train(title, keys | {"engine.zero": 1}), case)


def checks(setting):
    listed = cases(setting)
    for case, (keys, _, needed) in listed.items():
        yield Check(reference_name(case), partial(reference, setting, case, keys), after=needed)
    for case, (keys, engines, _) in reversed(listed.items()):
        for engine in engines:
            title = " ".join([case, *(f"{key}={value}" for key, value in engine.items())])
            yield Check(title, partial(compare, setting, title, case, keys | engine), after=reference_name(case))
    if not setting.quick:
        case = "sava on LoRA"
        title = f"{case}, resumed"
        yield Check(title, partial(resume, setting, title, case, listed[case][0]), after=reference_name(case))
