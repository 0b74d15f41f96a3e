"""Real servers on loopback, which tests start and end."""

import ipaddress
import os
import signal
import socket
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import ROOT, last_wins

BIN = Path(sys.executable).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def s3_environment(port, host="127.0.0.1"):
    """With these, no client looks for Amazon or for a metadata service."""
    return {
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    }


def fetch(url, method="GET"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, method=method), timeout=10) as response:
        return response.read().decode()


def heed_ctrl_c():
    """For a child process. A shell's background job ignores Ctrl-C, and would pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


class Running:
    """A command whose output goes to a file."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with open(log, "w") as file:
            self.process = psutil.Popen(last_wins(command), stdout=file, stderr=file, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_tree(self.process)
        self.process.wait()

    @property
    def output(self):
        return self.log.read_text()

    def until(self, find, seconds=300):
        deadline = time.monotonic() + seconds
        while True:
            ended = self.process.poll() is not None
            with suppress(OSError):
                if found := find():
                    return found
            assert not ended and time.monotonic() < deadline, self.output
            time.sleep(0.1)

    def ends_with(self, code):
        assert self.process.wait(400) == code, self.output
        return self.output


@contextmanager
def s3_server(folder):
    """At the address that the environment names, with the bucket `bucket`."""
    address = os.environ["AWS_ENDPOINT_URL"]
    with Running(
        [BIN / "moto_server", "-H", "127.0.0.1", "-p", address.rpartition(":")[2]], folder / "s3.log"
    ) as server:
        server.until(lambda: fetch(f"{address}/bucket", "PUT") is not None)
        yield


@contextmanager
def gcs_server(folder):
    """Yields its bucket's address. Over plain HTTP the client is anonymous, and so looks for no credentials."""
    port = free_port()
    with Running([sys.executable, "-m", "tests.gcs_server", port], folder / "gcs.log", cwd=ROOT) as server:
        server.until(lambda: fetch(f"http://127.0.0.1:{port}/storage/v1/b/bucket"))
        yield f"gs://bucket?scheme=http&endpoint_override=127.0.0.1:{port}"
