"""The CPU time and the memory of a command, and of every process that it starts."""

from contextlib import suppress
from pathlib import Path

import psutil


class ProcessTree:
    """Call `sample` often: what a process uses between the last sample and its end is not counted."""

    def __init__(self, pid):
        self._root = psutil.Process(pid)
        self._cpu_seconds = {self._root: 0.0}
        self.peak_rss = 0  # Bytes of the first process, as are the next
        self.peak_pss = 0
        self.largest_other_rss = 0

    @property
    def cpu_seconds(self):
        return sum(self._cpu_seconds.values())

    def sample(self):
        with suppress(psutil.NoSuchProcess):
            for child in self._root.children(recursive=True):
                self._cpu_seconds.setdefault(child, 0.0)
            self.peak_rss = max(self.peak_rss, _peak_rss(self._root))
            self.peak_pss = max(self.peak_pss, self._root.memory_full_info().pss)
        for process in self._running():
            with suppress(psutil.NoSuchProcess):
                times = process.cpu_times()
                self._cpu_seconds[process] = times.user + times.system
                if process != self._root:
                    self.largest_other_rss = max(self.largest_other_rss, _peak_rss(process))

    def end(self, patience):
        """Kill the processes that have not ended after `patience` seconds, and return their names."""
        _, alive = psutil.wait_procs(self._running(), timeout=patience)
        killed = []
        for process in alive:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    killed.append(process.name())
                process.kill()
        return killed

    def _running(self):
        return [process for process in self._cpu_seconds if process.is_running()]


def _peak_rss(process):
    """The kernel's own record, which misses no peak. A process that has ended has none."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0
