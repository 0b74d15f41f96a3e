"""Collect the wheels that `make gpu-check` needs on a GPU machine that has no network.

Run this on any machine that has one. It needs only pip, and takes the versions from constraints.txt.
"""

import argparse
import email
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name

from tests.gpu_check.with_bundle import BUNDLE

ROOT = Path(__file__).parents[2]
# What the check imports. Ray and DALI are optional, and too large to carry.
NEEDED = (
    *("av", "deepspeed", "huggingface-hub", "hydra-core", "jinja2", "joblib", "matplotlib", "numpy"),
    *("opencv-python-headless", "peft", "pillow", "prometheus-client", "psutil", "pyarrow", "pydantic", "pyyaml"),
    *("rich", "safetensors", "scikit-learn", "scipy", "tenacity", "tensorboardx", "threadpoolctl", "timm"),
    *("tokenizers", "torch", "torchcodec", "torchvision", "transformers", "typer", "webdataset"),
)
# What an image for deep learning is taken to have, unless --installed lists its packages.
USUALLY_INSTALLED = (
    *("huggingface-hub", "jinja2", "joblib", "matplotlib", "numpy", "opencv-python-headless", "packaging", "peft"),
    *("pillow", "protobuf", "psutil", "pyarrow", "pyyaml", "rich", "safetensors", "scikit-learn", "scipy"),
    *("threadpoolctl", "timm", "tokenizers", "torch", "torchvision", "tqdm", "transformers", "typer"),
    "typing-extensions",
)
_GLIBC_MINOR_VERSIONS = range(17, 29)


class BundleError(Exception):
    """The bundle cannot be made. The message gives the cause and the remedy."""


def installed_names(listing):
    """The names in the output of `pip freeze` or `pip list`."""
    names = (re.match(r"\s*([A-Za-z0-9][\w.-]*)", line) for line in listing.splitlines())
    return {canonicalize_name(name[1]) for name in names if name}


def requirements_of(wheel, python, machine):
    """What a wheel needs on the GPU machine, without its extras."""
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        lines = email.message_from_bytes(archive.read(metadata)).get_all("Requires-Dist", [])
    environment = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    environment |= {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": machine}
    requirements = map(Requirement, lines)
    return [needed for needed in requirements if not needed.marker or needed.marker.evaluate(environment)]


def fetch_wheel(requirement, python, machine, folder):
    """Put one package's wheel into the empty `folder`. A package that publishes none is built from its source."""
    name = f"{requirement.name}{requirement.specifier}"
    options = ["--no-deps", "--constraint", ROOT / "constraints.txt", name]
    platforms = [f"--platform=manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINOR_VERSIONS]
    platforms.append(f"--platform=manylinux2014_{machine}")
    download = _pip("download", "--only-binary=:all:", "--python-version", python, *platforms, "-d", folder, *options)
    if download.returncode == 0:
        return next(folder.iterdir())
    build = _pip("wheel", "--wheel-dir", folder, *options)
    wheels = list(folder.glob("*-none-any.whl"))  # Compiled code would suit this machine, and not the other one.
    if not wheels:
        reason = (build.stderr if build.returncode else download.stderr).strip().splitlines()[-1]
        raise BundleError(f"{name} has no wheel for Python {python} on {machine}, and none can be built. {reason}")
    return wheels[0]


def collect(python, machine, installed, folder):
    """Put every needed package that is not `installed` into `folder`, with all that it requires in turn."""
    waiting = [Requirement(name) for name in NEEDED]
    seen = set(installed)
    while waiting:
        requirement = waiting.pop(0)
        name = canonicalize_name(requirement.name)
        if name in seen:
            continue
        seen.add(name)
        with TemporaryDirectory() as scratch:
            wheel = Path(shutil.move(fetch_wheel(requirement, python, machine, Path(scratch)), folder))
        print(f"{wheel.stat().st_size / 1e6:6.1f} MB  {wheel.name}", flush=True)
        waiting += requirements_of(wheel, python, machine)


def _pip(*arguments):
    return subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], capture_output=True, text=True)


def _python_version(text):
    if not re.fullmatch(r"3\.(1[1-9]|[2-9][0-9])", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a version such as 3.12. The project needs 3.11 or later.")
    return text


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make gpu-bundle GPU_BUNDLE=...", description=__doc__)
    parser.add_argument("--python", type=_python_version, default="3.12", help="The GPU machine's version of Python.")
    parser.add_argument("--machine", choices=("x86_64", "aarch64"), default="x86_64", help="Its kind of processor.")
    parser.add_argument("--installed", type=Path, help="A file with the output of `pip freeze` on the GPU machine.")
    parser.add_argument("--output", type=Path, default=BUNDLE, help="A new folder, in place of gpu-bundle/.")
    options = parser.parse_args(arguments)
    earlier = list(options.output.glob("*"))
    is_a_bundle = options.output.resolve() == BUNDLE.resolve() and all(file.suffix == ".whl" for file in earlier)
    if options.output.is_file() or (earlier and not is_a_bundle):
        parser.error(f"{options.output} holds files that are not an earlier bundle's. Give a new folder as --output.")
    try:
        installed = USUALLY_INSTALLED
        if options.installed:
            installed = installed_names(options.installed.read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        parser.error(f"Cannot read {options.installed} as UTF-8 text: {error}")
    if "torch" not in installed:
        parser.error(f"{options.installed} does not list torch. Give the output of `pip freeze` on the GPU machine.")

    with TemporaryDirectory() as scratch:
        try:
            collect(options.python, options.machine, installed, Path(scratch))
        except BundleError as error:
            parser.error(str(error))
        for file in earlier:  # Two versions of one package would stop the install.
            file.unlink()
        shutil.copytree(scratch, options.output, dirs_exist_ok=True)
    size = sum(file.stat().st_size for file in options.output.iterdir())
    print(f"{size / 1e6:6.1f} MB  in {options.output}")
    print(f"Copy the project with these wheels in its folder {BUNDLE.name}/, and run `make gpu-check` there.")


if __name__ == "__main__":
    main()
