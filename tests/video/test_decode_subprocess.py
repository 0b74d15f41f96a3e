"""A helper process that gives its results one by one."""

import importlib
import os
import pkgutil
import signal
import sys

import pytest

from vda_dist import video
from vda_dist.video.decode_subprocess import isolated_iter
from vda_dist.video.entries import UnreadableVideo


def own_number(crashes, tick):
    yield os.getpid()
    if crashes:
        os.kill(os.getpid(), signal.SIGKILL)
    while True:
        yield 0


def test_a_helper_ends_with_its_reader_and_a_crash_repeats_nothing():
    helper = next(items := isolated_iter(own_number, False))
    items.close()
    with pytest.raises(ProcessLookupError):
        os.kill(helper, 0)
    next(items := isolated_iter(own_number, True))
    with pytest.raises(UnreadableVideo, match="crashed"):
        next(items)


def modules_after_importing_the_package(tick):
    for module in pkgutil.walk_packages(video.__path__, f"{video.__name__}."):
        importlib.import_module(module.name)
    yield set(sys.modules)


def test_a_decoder_process_does_not_import_torch():
    # A descriptor to inherit forces a new process, into which no other test has imported anything.
    with open(os.devnull) as file:
        (modules,) = isolated_iter(modules_after_importing_the_package, files=[file.fileno()])
    assert {"av", "vda_dist.video.windows.window_reader", "vda_dist.video.streams.connection"} <= modules
    assert "torch" not in modules
