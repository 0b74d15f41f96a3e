"""Finding a node whose driver or card is too old before a job packs its videos."""

from vda_dist.core.gpus import gpu_fault, refuse_gpu_fault
from vda_dist.launchers.ray.nodes import run_on_every_node

_SECONDS = 120


def check_gpu_nodes() -> None:
    """Raise an error if a node's GPU cannot be used.

    A node that does not answer is left to the job, which can lose nodes. One that joins later is not checked.
    """
    for name, fault in run_on_every_node(gpu_fault, _SECONDS, having="GPU"):
        if isinstance(fault, str):
            refuse_gpu_fault(fault, f"The node {name}")
