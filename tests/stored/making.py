"""What the scripts that made the archives share. It must run in a checkout of every release."""

import json
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from vda_dist import load


class Expected:
    """The content of an archive's `expected.json`: each run's command, and what it predicts once it is finished."""

    def __init__(self, videos):
        self._videos = videos
        self._runs = {}

    def record(self, name, arguments, finished_run):
        self._runs[name] = {
            "settings": dict(argument.split("=") for argument in arguments),
            "predictions": {video.path: video.probabilities for video in load(finished_run).predict(self._videos)},
        }

    def write(self, root):
        (root / "expected.json").write_text(json.dumps(self._runs, indent=1))


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def make_archive(make):
    """Fill the folder that the first argument names with `make(root, scratch)`, and archive it as the second."""
    root, archive_name = sys.argv[1:]
    with TemporaryDirectory() as scratch:
        make(Path(root), Path(scratch))
    with tarfile.open(archive_name, "w:xz", preset=9) as archive:
        archive.add(root, ".", filter=anonymous)
