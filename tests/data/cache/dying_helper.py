"""It runs in a decoding helper, which would take long to import a test module."""

import os
import signal

from vda_dist.video.originals import pack_original


def killed_once(marker, root, entry, packing, tick):
    """Without a `marker` file to remember that by, it is killed every time."""
    if marker and marker.exists():
        return pack_original(root, entry, packing, tick)
    if marker:
        marker.touch()
    return os.kill(os.getpid(), signal.SIGKILL)
