"""Run the check with the wheels of `make gpu-bundle`, if there are any. They go into a temporary folder."""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

BUNDLE = Path(__file__).parents[2] / "gpu-bundle"


def environment_with(wheels, site):
    """Install the wheels into the folder `site`, and return the environment of a process that uses them."""
    options = ["--quiet", "--no-index", "--no-deps", "--no-cache-dir", "--target", site]
    if subprocess.run([sys.executable, "-m", "pip", "install", *options, *wheels]).returncode:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        sys.exit(f'The wheels in {BUNDLE} do not install. Make them with GPU_BUNDLE="--python {version}".')

    # torchcodec needs FFmpeg's libraries. PyAV's wheel has them, under names with a hash.
    libraries = site / "av.libs"
    for library in list(libraries.glob("lib[as][vw]*")):
        if name := re.match(r"(\w+)-\w+(\.so\.\d+)", library.name):
            (libraries / f"{name[1]}{name[2]}").symlink_to(library)
    environment = dict(os.environ)
    for variable, folder in {"PYTHONPATH": site, "LD_LIBRARY_PATH": libraries}.items():
        environment[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
    return environment


def main():
    wheels = sorted(BUNDLE.glob("*.whl"))
    with TemporaryDirectory(prefix="vda-wheels-") as site:
        environment = environment_with(wheels, Path(site)) if wheels else None
        return subprocess.run([sys.executable, "-m", "tests.gpu_check", *sys.argv[1:]], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
