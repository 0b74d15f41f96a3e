"""Separate hosts on one Linux machine: each has its own network, name, processes and disk.

They are joined by a bridge with no route out. The namespaces have no names and the machine's own network is never
changed, so nothing outlives the process that made them, even if it is killed.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from tests.servers import BIN, Running
from tests.support import ROOT

_UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_ENTER = ["--net", "--uts", "--ipc", "--mount", "--pid"]
# A host's first process. Its disk becomes /tmp, and the machine's own becomes read-only.
# It ends when its standard input closes, and the kernel then ends all of the host's processes.
_BOOT = """
set -eu
name=$1 disk=$2 etc=$3
shift 3
hostname "$name"
ip link set lo up
for file in "$etc"/*; do mount --bind "$file" "/etc/${file##*/}"; done
while [ $# -gt 0 ]; do mkdir -p "$disk/$2"; mount --bind "$1" "$disk/$2"; shift 2; done
mount --rbind "$disk" /tmp
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mount -o remount,bind,ro /
echo ready
read -r
"""


def require_hosts(*programs):
    """Skip the test unless this process may make hosts, and has the `programs` that will run on them."""
    missing = [name for name in ("ip", "unshare", "nsenter", *programs) if not shutil.which(name)]
    if missing:
        pytest.skip(f"needs {', '.join(missing)}")
    trial = subprocess.run([*_UNSHARE, "ip", "link", "add", "type", "veth"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"needs the right to make namespaces ({trial.stderr.strip()})")


class Network(ExitStack):
    """The hosts `names`, which keep their disks below `folder`. Leaving the block switches them all off.

    With `shared`, every host sees that folder as /tmp/shared. Otherwise no path is the same on two hosts.
    """

    def __init__(self, folder, names, shared=None):
        super().__init__()
        self.folder = folder
        self.addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, start=1)}
        # A host's own /tmp would hide a checkout or a Python that lies there.
        programs = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
        self.mounts = {path: path.relative_to("/tmp") for path in programs if path.is_relative_to("/tmp")}
        if shared:
            self.mounts[shared] = "shared"
        self.etc = folder / "etc"
        self.etc.mkdir()
        entries = [f"{address} {name}\n" for name, address in self.addresses.items()]
        (self.etc / "hosts").write_text("".join(["127.0.0.1 localhost\n", *entries]))
        (self.etc / "resolv.conf").write_text("nameserver 127.0.0.1\n")  # An unknown name never leaves its host.
        self.switch = Host(self, "switch")
        self.hosts = {name: Host(self, name) for name in names}

    def __enter__(self):
        with ExitStack() as stack:
            for host in (self.switch, *self.hosts.values()):
                stack.callback(host.power_off)
            self.switch.boot()
            self.switch.check_output("ip", "link", "add", "bridge0", "up", "type", "bridge")
            for host in self.hosts.values():
                host.power_on()
            self.push(stack.pop_all())
        return self

    def __getitem__(self, name):
        return self.hosts[name]


class Host:
    """`disk` is where the test finds the host's /tmp. Its commands get `environment`."""

    def __init__(self, network, name):
        self._network = network
        self._unshare = None
        self._first_pid = None
        self._port = None  # Its link on the switch
        self._commands = []
        self.name = name
        self.address = network.addresses.get(name)
        self.disk = network.folder / name
        (self.disk / "home").mkdir(parents=True)
        # A run in this process has kept its ranks on loopback, where another host could not reach them.
        left_out = ("_proxy", "_socket_ifname")
        inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith(left_out)}
        self.environment = inherited | {
            "HOME": "/tmp/home",
            "TMPDIR": "/tmp",
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
        }

    @property
    def is_on(self):
        return self._unshare is not None

    def boot(self):
        mounts = [path for pair in self._network.mounts.items() for path in pair]
        command = [*_UNSHARE, "bash", "-c", _BOOT, "boot", self.name, self.disk, self._network.etc, *mounts]
        self._unshare = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._unshare.stdout.readline() == "ready\n", f"{self.name} did not start"
        self._first_pid = self._unshare.children()[0].pid

    def power_on(self):
        self.boot()
        self._port = f"port{self._first_pid}"
        # It keeps its hardware address when it is switched on again, as the others remember that.
        hardware = f"02:00:00:00:00:{int(self.address.rpartition('.')[2]):02x}"
        peer = ["peer", "name", "eth0", "address", hardware, "netns", self._first_pid]
        self._on_switch("ip", "link", "add", self._port, "up", "master", "bridge0", "type", "veth", *peer)
        self.check_output("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        self.check_output("ip", "link", "set", "eth0", "up")

    def power_off(self):
        """As in a power cut, the other hosts hear nothing of it: the link goes first, and then every process."""
        if not self.is_on:
            return
        try:
            if self._port:
                self._on_switch("ip", "link", "delete", self._port)
        finally:
            self._unshare.stdin.close()
            while self._commands:
                self._commands.pop().__exit__()
            self._unshare.wait()
            self._unshare.stdout.close()
            self._unshare = self._port = None

    def start(self, log, *command, cwd="/tmp", env=None):
        """Start a command here. It ends with the host at the latest."""
        running = Running(self._inside(command, cwd), log, env=self.environment | (env or {}))
        self._commands.append(running)
        return running

    def check_output(self, *command, cwd="/tmp"):
        done = subprocess.run(self._inside(command, cwd), env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def call(self, function, *arguments):
        """Call a function of this process in a thread that is on the host's network."""

        def inside():
            with open(f"/proc/{self._first_pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return function(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def processes(self, words):
        """Return the host's processes that have `words` in their command line."""
        namespace = os.readlink(f"/proc/{self._first_pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_here = os.readlink(f"/proc/{process.pid}/ns/pid") == namespace
                if is_here and words in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _inside(self, command, cwd):
        return ["nsenter", f"--target={self._first_pid}", *_ENTER, "env", f"--chdir={cwd}", *map(str, command)]

    def _on_switch(self, *command):
        """Run a command on the switch's network, but with the process numbers that this process knows."""
        enter = ["nsenter", f"--target={self._network.switch._first_pid}", "--net"]
        subprocess.run([*enter, *map(str, command)], check=True)


def pid_on_its_host(process):
    """The number by which a host knows one of its processes."""
    (line,) = (line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "NSpid" in line)
    return int(line.split()[-1])
