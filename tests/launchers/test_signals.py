"""Which SIGTERM lets a job save, and which one ends it."""

import signal
import sys

from tests.servers import Running
from tests.support import ROOT

JOB = """
import os, signal, threading, time
from vda_dist.launchers.signals import on_sigterm

with on_sigterm(lambda: print("saving", flush=True)):
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.3)
    print("still here", flush=True)
    time.sleep(600)
"""


def test_an_echo_of_sigterm_lets_the_job_save_and_a_later_one_ends_it(tmp_path):
    with Running([sys.executable, "-c", JOB], tmp_path / "log", cwd=ROOT) as job:
        job.until(lambda: "still here" in job.output)
        job.process.terminate()
        assert job.ends_with(-signal.SIGTERM) == "saving\nstill here\n"
