"""What a job decides on a cluster that has no workers yet. Ray's answers are given, as no autoscaler runs here."""

import subprocess
import sys

import pytest

DECIDING = """
import os, ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
from vda_dist.config.schema import Cluster
from vda_dist.launchers.ray.launcher import RayLauncher

os.environ["RAY_ADDRESS"], RayLauncher._connect, ray.cluster_resources = "127.0.0.1:1", lambda _: None, dict
ray.nodes, ray._private.state.state.get_draining_nodes = list, dict
gpu, cpu = {"CPU": 12, "GPU": 1}, {"CPU": 12}
for node, device in [(gpu, "auto"), (None, "cuda"), (cpu, "auto"), (gpu, "cpu"), (None, "auto")]:
    config = node and ClusterConfig(node_group_configs=[NodeGroupConfig(resources=node, max_count=8)])
    ray._private.state.state.get_cluster_config = lambda: config
    print(RayLauncher().uses_gpus(Cluster(autoscale=True, device=device)))
"""


@pytest.mark.slow
def test_an_empty_cluster_trains_on_what_it_can_add():
    done = subprocess.run([sys.executable, "-c", DECIDING], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "False", "False"], done.stderr
    assert "Set cluster.device=cuda or cluster.device=cpu." in done.stderr
