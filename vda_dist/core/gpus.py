"""Which of this machine's GPUs torch can use, and why it cannot. Nothing here takes memory on a GPU."""

import os
import re
import warnings
from pathlib import Path

import torch

from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, counted, warning

DEVICE_FILES = Path("/dev")
_FIRST_DRIVER = {"12": 525, "13": 580}  # By the major version of CUDA
_ON_THE_CPU = "To use the CPU instead, set cluster.device=cpu, or hide the card with CUDA_VISIBLE_DEVICES=-1."


def gpu_fault(only: int | None = None) -> str | None:
    """Why torch cannot use a card that this process has been given, and the remedy. None if it can, or has none.

    With `only`, the age of the other cards does not matter.
    """
    if not _has_a_card():
        return None
    with warnings.catch_warnings(record=True) as said:  # Torch gives its reason only as a warning.
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            numbers = (number for number in range(torch.cuda.device_count()) if only in (None, number))
            return next(filter(None, map(_too_old, numbers)), None)
    if torch.version.cuda is None:
        return f"There is an NVIDIA card, but torch {torch.__version__} is built without CUDA. Install a build with it."
    major = torch.version.cuda.partition(".")[0]
    driver = f"driver {_FIRST_DRIVER[major]} or later" if major in _FIRST_DRIVER else "a driver that has it"
    reason = f" Torch says: {str(said[0].message).partition('. ')[0].rstrip('.')}." if said else ""
    return (
        f"There is an NVIDIA card, but torch cannot use it.{reason} It is built for CUDA {major}, which needs "
        f"{driver}. See what `nvidia-smi` shows, and update the driver."
    )


def count_gpus(device: str) -> int:
    """This machine's GPUs for `cluster.device`. A card that torch cannot use is refused, and not passed over."""
    if device == "cpu":
        return 0
    refuse(gpu_fault())
    return torch.cuda.device_count()


def describe_idle_gpus(used: int, gpus: int) -> str:
    """Return a sentence, with a space in front, on how many of the `gpus` a job leaves idle, if there are any."""
    if not gpus:
        return ""
    return f" It leaves {gpus - used} of {counted(gpus, 'GPU')} idle." if used < gpus else " It leaves no GPU idle."


def refuse(fault: str | None, place: str = "This machine") -> None:
    """Stop a job if `place` has a `gpu_fault`."""
    if fault:
        raise UserError(f"{place} cannot train on its GPU. {fault} {_ON_THE_CPU}")


def choose_device(wanted: str, listen: Listener) -> torch.device:
    """The device for prediction. `wanted` is auto, cpu, cuda or cuda:N, and auto is the first GPU if that works."""
    if wanted == "cpu":
        return CPU
    if not (named := re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", wanted)):
        raise UserError(f"'{wanted}' is not a device. Give auto, cpu, cuda, or cuda:N for the GPU of that number.")
    number = int(named[1] or 0)
    fault = gpu_fault(number)
    count = 0 if fault else torch.cuda.device_count()
    if number < count:
        return torch.device("cuda", number)
    if wanted != "auto":
        reason = fault or f"Torch sees {count or 'no'} GPU{'s' * (count > 1)} here, and numbers them from 0."
        raise UserError(f"The device {wanted} cannot be used. {reason} Choose another device, such as cpu.")
    if fault:
        listen(warning(f"The model runs on the CPU. {fault}"))
    return CPU


def _has_a_card() -> bool:
    """A container, a scheduler or CUDA_VISIBLE_DEVICES may keep the machine's cards from this process."""
    if not re.match(r"\s*([0-9]|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return False
    files = DEVICE_FILES.glob("nvidia[0-9]*")
    return any(os.access(file, os.R_OK | os.W_OK) for file in files) or torch.cuda.device_count() > 0


def _too_old(number: int) -> str | None:
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    card = torch.cuda.get_device_properties(number)
    if 10 * card.major + card.minor >= min(built, default=0):
        return None
    return (
        f"GPU {number}, {card.name}, has compute capability {card.major}.{card.minor}, and this build of torch needs "
        f"{min(built) / 10} or more. Use a newer card."
    )
