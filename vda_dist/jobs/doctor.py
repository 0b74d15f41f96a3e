"""`vda doctor`: trying everything that a job will need, here and on each node of the cluster."""

import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import torch
from packaging.requirements import Requirement

from vda_dist.config.schema import Codec
from vda_dist.core.distributed import CPU
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.gpus import gpu_fault
from vda_dist.core.markers import markers_in
from vda_dist.core.storage import Location
from vda_dist.data.decoding.check import compare_on_a_generated_video
from vda_dist.data.decoding.factory import choose_decoder
from vda_dist.launchers.ray import start as ray_start

_NODE_SECONDS = 180


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    subject: str
    ok: bool
    detail: str


def examine(places: Sequence[str]) -> Iterator[Finding]:
    """Yield the outcome of each check. `places` are the folders or URIs that jobs will write to."""
    yield from _examine_machine()
    locations = [Location.parse(place) for place in places]
    for location in locations:
        yield _attempt(f"Storage {location}", partial(_check_storage, location))
    if not ray_start.names_a_cluster():
        yield Finding("Cluster", True, "none is named by RAY_ADDRESS, so jobs will start a private Ray here")
        return
    try:
        with ray_start.connect():
            yield from _examine_nodes(locations)
    except UserError as error:
        yield Finding("Cluster", False, str(error))


def _attempt(subject: str, check: Callable[[], str]) -> Finding:
    """Run a check, which returns its detail or raises an error, and return the outcome."""
    try:
        return Finding(subject, True, check())
    except Exception as error:  # Reporting whatever goes wrong is this command's job.
        return Finding(subject, False, (str(error).strip() or repr(error)).splitlines()[0])


def _examine_machine() -> list[Finding]:
    fault = gpu_fault()
    gpus = [torch.device("cuda", number) for number in range(0 if fault else torch.cuda.device_count())]
    findings = [_attempt("Versions", _check_versions)]
    findings += [_attempt(f"GPU {gpu.index}", partial(_check_gpu, gpu)) for gpu in gpus]
    if not gpus:
        findings.append(Finding("GPU", not fault, fault or "torch sees none, so this machine trains on its CPUs"))
    for device in gpus or [CPU]:
        findings.append(_attempt(f"DALI on {device}", partial(_check_decoding, device, "h264" if gpus else "vp9")))
    return findings


def _check_versions() -> str:
    """Check the installed version of each required package, and return those of the main ones."""
    requirements = [Requirement(text) for text in metadata.requires("vda_dist") or []]
    found = {}
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        version = metadata.version(requirement.name)
        found[requirement.name] = version
        if not requirement.specifier.contains(version, prereleases=True):
            raise VdaError(f"{requirement.name} is {version}, and {requirement.specifier} is needed. Reinstall.")
    shown = ("torch", "ray", "deepspeed", "nvidia-dali-cuda130", "av")
    return ", ".join(f"{name} {found[name]}" for name in shown if name in found)


def _check_gpu(device: torch.device) -> str:
    if (torch.ones(8, 8, device=device) @ torch.ones(8, 8, device=device)).sum().item() != 512:
        raise VdaError("a product of two matrices came out wrong")
    properties = torch.cuda.get_device_properties(device)
    return f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB"


def _check_decoding(device: torch.device, codec: Codec) -> str:
    choose_decoder("dali", device.type == "cuda", {codec})
    return f"{codec} frames differ from PyAV's by {compare_on_a_generated_video(device, codec):.1f} of 255"


def _check_storage(location: Location) -> str:
    location.check_writable("storage")
    return "can be written"


def _examine_nodes(locations: list[Location]) -> Iterator[Finding]:
    """Check every node of the cluster. A folder is shared if a node finds a file that this process has put there."""
    from vda_dist.launchers.ray.nodes import describe_cluster, run_on_every_node

    yield Finding("Cluster", True, describe_cluster())
    with markers_in(locations) as markers:
        for name, outcome in run_on_every_node(partial(_on_node, list(markers.values())), _NODE_SECONDS):
            if isinstance(outcome, Exception):
                host = "unknown"
                findings = [Finding("Python", False, str(outcome).strip().splitlines()[-1])]
            else:
                host, findings = outcome
            for finding in findings:
                yield Finding(f"Node {name} ({host}): {finding.subject}", finding.ok, finding.detail)


def _on_node(markers: list[Location]) -> tuple[str, list[Finding]]:
    """Run the checks on one node, and return its host name with their outcomes."""

    def shared(marker: Location) -> str:
        if not marker.is_file():
            raise VdaError("this node does not share that folder. Use a shared disk or a URI.")
        return f"is shared, and {_check_storage(marker.parent)}"

    storage = [_attempt(f"Storage {marker.parent}", partial(shared, marker)) for marker in markers]
    return socket.gethostname(), [*_examine_machine(), *storage]
