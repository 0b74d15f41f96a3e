"""Proving that every machine of a job sees its files, before any time is spent on packing."""

import socket
from collections.abc import Mapping
from functools import partial

from vda_dist.core.errors import UserError
from vda_dist.core.markers import markers_in
from vda_dist.core.storage import Location
from vda_dist.launchers.base import Launcher

_REMEDY = "Use a disk that all nodes share, or a bucket for which each node has the address and the credentials."


def check_shared(launcher: Launcher, inputs: Mapping[str, Location], outputs: Mapping[str, Location]) -> None:
    """Refuse a job if one of the launcher's machines lacks a file in `inputs`, or has its own folder in `outputs`.

    Both are given by the setting that names them.
    """
    if not launcher.spans_machines:
        return
    with markers_in(outputs.values() if launcher.is_main else ()) as markers:
        marked = launcher.broadcast({key: markers[folder] for key, folder in outputs.items() if folder in markers})
        faults = [fault for fault in launcher.on_every_machine(partial(_fault_here, inputs, marked)) if fault]
    if faults:
        others = f" {len(faults)} nodes have such a fault." if len(faults) > 1 else ""
        raise UserError(f"{faults[0]}{others} {_REMEDY}")


def _fault_here(inputs: Mapping[str, Location], markers: Mapping[str, Location]) -> str | None:
    """Return a sentence for each file that this machine does not find, or None if it finds all."""
    node = f"the node {socket.gethostname()}"
    expected = [(key, file, f"does not have {file}") for key, file in inputs.items()]
    expected += [(key, marker, f"does not share the folder {marker.parent}") for key, marker in markers.items()]
    sentences = []
    for key, file, fault in expected:
        try:
            if not (file.is_file() or file.is_folder()):
                sentences.append(f"{key}: {node} {fault}.")
        except (OSError, UserError) as error:
            return f"{key}: {node} cannot reach {file.parent} ({error})."
    return " ".join(sentences) or None
