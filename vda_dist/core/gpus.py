"""Finding out which of this machine's GPUs torch can use, or why it cannot. Nothing here takes memory on a GPU."""

import os
import re
import warnings
from pathlib import Path

import torch

from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, counted, warning

DEVICE_FILES = Path("/dev")
_MIN_DRIVER = {"12": 525, "13": 580}  # The oldest NVIDIA driver for each major version of CUDA
_ON_THE_CPU = "To use the CPU instead, set cluster.device=cpu, or hide the card with CUDA_VISIBLE_DEVICES=-1."


def gpu_fault(only: int | None = None) -> str | None:
    """Return why torch cannot use a card that this process has been given, with the remedy.

    Return None if torch can use the cards, or there are none. With `only`, just the card of that number is checked
    for being too old.
    """
    if not _has_a_card():
        return None
    with warnings.catch_warnings(record=True) as caught:  # Torch gives its reason only as a warning.
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            numbers = (number for number in range(torch.cuda.device_count()) if only in (None, number))
            faults = (_capability_fault(number) for number in numbers)
            return next((fault for fault in faults if fault), None)
    if torch.version.cuda is None:
        return f"There is an NVIDIA card, but torch {torch.__version__} is built without CUDA. Install a build with it."
    major = torch.version.cuda.partition(".")[0]
    driver = f"driver {_MIN_DRIVER[major]} or later" if major in _MIN_DRIVER else "a driver that has it"
    reason = ""
    if caught:
        first_sentence = str(caught[0].message).partition(". ")[0].rstrip(".")
        reason = f" Torch says: {first_sentence}."
    return (
        f"There is an NVIDIA card, but torch cannot use it.{reason} It is built for CUDA {major}, which needs "
        f"{driver}. See what `nvidia-smi` shows, and update the driver."
    )


def count_gpus(device: str) -> int:
    """Count this machine's GPUs for `cluster.device`. A card that torch cannot use is an error, and is not skipped."""
    if device == "cpu":
        return 0
    refuse_gpu_fault(gpu_fault())
    return torch.cuda.device_count()


def describe_idle_gpus(used: int, gpus: int) -> str:
    """Return a sentence, with a space in front, on how many of the `gpus` a job leaves idle, if there are any."""
    if not gpus:
        return ""
    return f" It leaves {gpus - used} of {counted(gpus, 'GPU')} idle." if used < gpus else " It leaves no GPU idle."


def refuse_gpu_fault(fault: str | None, place: str = "This machine") -> None:
    """Raise a `UserError` that names `place` if `gpu_fault` found a `fault` there."""
    if fault:
        raise UserError(f"{place} cannot train on its GPU. {fault} {_ON_THE_CPU}")


def choose_device(wanted: str, listen: Listener) -> torch.device:
    """Return the device to predict on. `wanted` is cpu, cuda, cuda:N, or auto for the first GPU if that works."""
    if wanted == "cpu":
        return CPU
    match = re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", wanted)
    if not match:
        raise UserError(f"'{wanted}' is not a device. Give auto, cpu, cuda, or cuda:N for the GPU of that number.")
    number = int(match[1] or 0)
    fault = gpu_fault(number)
    count = 0 if fault else torch.cuda.device_count()
    if number < count:
        return torch.device("cuda", number)
    if wanted != "auto":
        visible = counted(count, "GPU") if count else "no GPU"
        reason = fault or f"Torch sees {visible} here, and numbers them from 0."
        raise UserError(f"The device {wanted} cannot be used. {reason} Choose another device, such as cpu.")
    if fault:
        listen(warning(f"The model runs on the CPU. {fault}"))
    return CPU


def _has_a_card() -> bool:
    """Return whether this process has an NVIDIA card. A container, a scheduler or CUDA_VISIBLE_DEVICES may hide it."""
    if not re.match(r"\s*([0-9]|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return False
    files = DEVICE_FILES.glob("nvidia[0-9]*")
    return any(os.access(file, os.R_OK | os.W_OK) for file in files) or torch.cuda.device_count() > 0


def _capability_fault(number: int) -> str | None:
    """Return a message if the GPU of that number is too old for this build of torch, and otherwise None."""
    matches = (re.match(r"sm_(\d+)", name) for name in torch.cuda.get_arch_list())
    built = [int(match[1]) for match in matches if match]
    card = torch.cuda.get_device_properties(number)
    if 10 * card.major + card.minor >= min(built, default=0):
        return None
    return (
        f"GPU {number}, {card.name}, has compute capability {card.major}.{card.minor}, and this build of torch needs "
        f"{min(built) / 10} or more. Use a newer card."
    )
