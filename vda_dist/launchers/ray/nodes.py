"""A Ray cluster's nodes: what they have room for, and running a function on each."""

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from vda_dist.core.events import counted

_MAX_DEFAULT_CPUS = 16
_ANSWER_SECONDS = 120
_ALL_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
T = TypeVar("T")


def on_node(node_id: str) -> dict[str, Any]:
    """Return the options of a task or an actor that runs on that node, however busy it is."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def has_room_for_a_worker(on_gpus: bool) -> bool:
    return bool(ray.cluster_resources().get("GPU" if on_gpus else "CPU"))


def most_resources() -> dict[str, float] | None:
    """Return the resources that the autoscaler could grow the cluster to, or None. Only autoscaler v2 tells."""
    most = ray._private.state.state.get_max_resources_from_cluster_config()
    return None if most is None else dict(most)


def ask_for_room(workers: int, cpus: int, on_gpus: bool) -> list[Any]:
    """Submit empty tasks of a worker's size, so that an autoscaler adds nodes for them.

    Unlike a request for resources, they end with the job.
    """
    task = ray.remote(num_cpus=cpus, num_gpus=int(on_gpus))(lambda: None)
    return [task.remote() for _ in range(workers)]


def is_draining() -> bool:
    """Return whether this node has been warned of its end: by SIGTERM, an autoscaler or `ray drain-node`."""
    return ray.get_runtime_context().get_node_id() in _draining()


def _draining() -> set[str]:
    return set(ray._private.state.state.get_draining_nodes())


def default_cpus(workers: int, on_gpus: bool) -> int:
    """Return a worker's fair share of the CPUs of the smallest node that can hold one."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node.get("GPU" if on_gpus else "CPU")]
    if not nodes:
        return 1
    shares = [node.get("CPU", 0) // (node["GPU"] if on_gpus else -(-workers // len(nodes))) for node in nodes]
    return int(max(1, min(*shares, _MAX_DEFAULT_CPUS)))


def free_places(cpus: int, on_gpus: bool) -> int:
    """Return how many more workers would fit now."""
    leaving = _draining()
    nodes = [free for node, free in ray._private.state.available_resources_per_node().items() if node not in leaving]
    return int(sum(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) if on_gpus else 1e9) for node in nodes))


def wait_for_live_nodes() -> None:
    """Wait until every node has answered or is known to be dead. For a while, Ray still offers a lost one's room."""
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]} - _draining()  # Those take no new task.
    calls = {ray.remote(**on_node(node), max_retries=0)(lambda: os.getpid()).remote(): node for node in alive}
    for _ in range(_ANSWER_SECONDS):
        ready, _ = ray.wait(list(calls), num_returns=len(calls), timeout=1)
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        if all(call in ready or node not in alive for call, node in calls.items()):
            return


def describe_cluster() -> str:
    """Return the cluster's size and room, as in "2 nodes, with 4 of 32 CPUs and 0 of 8 GPUs free"."""
    count = sum(node["Alive"] for node in ray.nodes())
    total = ray.cluster_resources()
    free = ray.available_resources()
    room = " and ".join(f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU"))
    return f"{counted(count, 'node')}, with {room} free"


def run_on_every_node(
    function: Callable[[], T], seconds: float, having: str | None = None
) -> Iterator[tuple[str, T | Exception]]:
    """Yield each node's short id, with its result or its error. `having` names a resource that the nodes must have.

    A call sees all GPUs, and waits for no job that has them. A node that is about to go takes no call.
    """
    nodes = [node for node in ray.nodes() if node["Alive"] and (not having or node["Resources"].get(having))]
    calls = {}
    for node in sorted({node["NodeID"] for node in nodes} - _draining()):
        options: dict[str, Any] = on_node(node) | {"max_calls": 1, "runtime_env": {"env_vars": _ALL_GPUS}}
        calls[node[:8]] = ray.remote(**options)(lambda: function()).remote()
    for name, call in calls.items():
        try:
            yield name, ray.get(call, timeout=seconds)
        except ray.exceptions.RayError as error:
            yield name, error
