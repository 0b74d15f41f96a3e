"""A Ray cluster on separate hosts, with SeaweedFS as S3, started as docs/cluster.md says."""

import json
import shutil
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.hosts import Network, require_hosts
from tests.servers import s3_environment
from tests.support import ROOT, VDA
from vda_dist.launchers.ray.start import private_environment

WORKER_HOSTS = ("worker-1", "worker-2")
_DASHBOARD = "http://127.0.0.1:8265"
_TOKEN_FILE = "home/.ray/auth_token"
# Ray gives up on a silent node after 20 seconds, and not after a minute. A warned one has time to save.
_TIMES = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "300",
}


@contextmanager
def separate_hosts(folder):
    """Yield a cluster whose head runs, and whose worker hosts have not joined it yet."""
    require_hosts("weed")
    with Network(folder, ["head", *WORKER_HOSTS, "store", "monitor"]) as network:
        yield Cluster(network)


class Bucket:
    """The bucket `bucket` of a SeaweedFS on `host`, which the test reads and writes with Amazon's own client."""

    def __init__(self, host):
        self._host = host
        self.environment = s3_environment(8333, host.name)
        keys = {
            "aws_access_key_id": self.environment["AWS_ACCESS_KEY_ID"],
            "aws_secret_access_key": self.environment["AWS_SECRET_ACCESS_KEY"],
        }
        config = Config(region_name="us-east-1", proxies={}, retries={"total_max_attempts": 1})
        self._client = boto3.client("s3", endpoint_url=f"http://{host.address}:8333", config=config, **keys)
        options = [f"-ip={host.address}", "-dir=/tmp/home", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]
        options += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=10MiB"]
        self.server = host.start(host.disk / "weed.log", "weed", "server", *options, env=self.environment)

    def create(self):
        """Return whether the server is ready, and has the bucket."""
        with suppress(BotoCoreError, ClientError):
            if not self._ask("list_buckets")["Buckets"]:
                self._ask("create_bucket", Bucket="bucket")
            return self._ask("put_object", Bucket="bucket", Key="ready", Body=b"ready")
        return False

    def keys(self, folder):
        """Return the paths of the files below `folder`, relative to it."""
        listing = self._ask("list_objects_v2", Bucket="bucket", Prefix=f"{folder}/")
        assert not listing["IsTruncated"]
        keys = [entry["Key"] for entry in listing.get("Contents", [])]
        return [key.removeprefix(f"{folder}/") for key in keys if not key.endswith("/")]

    def upload(self, local, folder):
        for file in filter(Path.is_file, local.rglob("*")):
            self._ask("put_object", Bucket="bucket", Key=f"{folder}/{file.relative_to(local)}", Body=file.read_bytes())

    def download(self, folder, local):
        for key in self.keys(folder):
            (local / key).parent.mkdir(parents=True, exist_ok=True)
            (local / key).write_bytes(self._ask("get_object", Bucket="bucket", Key=f"{folder}/{key}")["Body"].read())
        return local

    def _ask(self, operation, **parameters):
        return self._host.call(lambda: getattr(self._client, operation)(**parameters))


class Cluster:
    """A head that only drives jobs, two worker hosts with one CPU each, and token authentication."""

    def __init__(self, network):
        self.network = network
        self.head = network["head"]
        self.workers = [network[name] for name in WORKER_HOSTS]
        self.bucket = Bucket(network["store"])
        self.nodes = {}  # The `ray start` of each host that has joined
        for host in (self.head, *self.workers):
            private = private_environment(host.disk / "home") | {"HOME": host.environment["HOME"]}
            del private["RAY_AUTH_TOKEN"]
            host.environment |= private | self.bucket.environment | _TIMES
        self.head.check_output("ray", "get-auth-token", "--generate")
        self.token = (self.head.disk / _TOKEN_FILE).read_text().strip()
        for host in self.workers:
            shutil.copytree((self.head.disk / _TOKEN_FILE).parent, (host.disk / _TOKEN_FILE).parent)
        self._start_node(self.head, ["ray", "start", "--head", "--port=6379", "--num-cpus=0", "--num-gpus=0"])
        self.bucket.server.until(self.bucket.create)

    def join(self, *hosts, gpus=0):
        """Have these worker hosts join, unless they have. A host may claim `gpus` that it does not have."""
        start = [sys.executable, "-m", "tests.ray_node", "start", "--address=head:6379"]
        for host in hosts:
            if host not in self.nodes:
                if not host.is_on:
                    host.power_on()
                self._start_node(host, [*start, "--num-cpus=1", f"--num-gpus={gpus}"])
        self._settle()

    def lose(self, host):
        """Cut a worker host's power. Ray has to find that out for itself."""
        host.power_off()
        self.nodes.pop(host, None)

    def leave(self, *hosts):
        """Have these worker hosts leave the cluster in good order, if they are in it."""
        for host in set(hosts) & self.nodes.keys():
            for raylet in host.processes("raylet/raylet "):
                raylet.terminate()
            self.nodes.pop(host)
            self.nodes[self.head].until(lambda host=host: not host.processes("raylet/raylet "))
            host.power_off()
        self._settle()

    def submit(self, log, *arguments):
        """Run `vda` through `ray job submit` on the head, from this checkout."""
        job = ["ray", "job", "submit", f"--address={_DASHBOARD}", "--working-dir", ".", "--"]
        return self.head.start(log, *job, "python", "-m", "vda_dist", *arguments, cwd=ROOT)

    def drive(self, log, *arguments, program=VDA, env=None):
        """Run a driver on the head that is none of the cluster's own processes."""
        return self.head.start(log, *program, *arguments, cwd=ROOT, env={"RAY_ADDRESS": "head:6379"} | (env or {}))

    def state(self, kind):
        """Return what Ray's dashboard knows of the cluster's `nodes`, `placement_groups` or the like."""
        request = urllib.request.Request(f"{_DASHBOARD}/api/v0/{kind}?limit=1000")
        request.add_header("Authorization", f"Bearer {self.token}")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.head.call(opener.open, request) as response:
            return json.load(response)["data"]["result"]["result"]

    def _start_node(self, host, command, attempts=4):
        """Ray gives a node's agent a fixed 15 seconds to start. If a busy machine exceeds that, start the host anew."""
        options = ["--block", f"--node-ip-address={host.address}", f"--object-store-memory={100 << 20}"]
        node = host.start(host.disk / "ray.log", *command, *options, cwd=ROOT)
        node.until(lambda: "Ray runtime started" in node.output or "timed out during startup" in node.output)
        if "Ray runtime started" in node.output:
            self.nodes[host] = node
            return
        assert attempts > 1, node.output
        host.power_off()
        host.power_on()
        self._start_node(host, command, attempts - 1)

    def _settle(self):
        """Wait until the nodes that Ray takes for alive are those that run."""

        def is_settled():
            alive = [node["node_ip"] for node in self.state("nodes") if node["state"] == "ALIVE"]
            return sorted(alive) == sorted(host.address for host in self.nodes)

        self.nodes[self.head].until(is_settled)
