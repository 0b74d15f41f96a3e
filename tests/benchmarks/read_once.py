"""What raw Kinetics clips cost where they are read once, as a Markdown table. Run it on an idle machine.

VDA_TEST_DATA=DIR python -m tests.benchmarks.read_once [train] [pack] [--videos N]

Each side is one whole command, with its start and with all its processes. `train` downloads X-CLIP.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import hf_hub_download

from tests.benchmarks.default_path import PROJECT, XCLIP, timed_command
from tests.benchmarks.kinetics_clips import fill_folder, originals_of


def vda(scratch, *arguments):
    return timed_command(PROJECT, list(map(str, arguments)), scratch / "log")


def train(originals, scratch, videos):
    """The default's first run, with an empty cache, against predicting as many videos that the run has not seen."""
    for name, count in {"source": videos // 2, "target": videos - videos // 2, "unseen": videos}.items():
        fill_folder(scratch / name, originals, count)
    Path(hf_hub_download(XCLIP, "model.safetensors")).read_bytes()  # Neither side waits for a download or the disk.
    places = [f"{key}={scratch / key}" for key in ("source", "target", "cache", "output")]
    training = vda(scratch, "train", *places).cpu / videos
    predicting = vda(scratch, "predict", scratch / "output", scratch / "unseen").cpu / videos
    return "First `vda train`, CPU seconds a video", "`vda predict`", training, predicting, "at most 1.2"


def pack(originals, scratch, videos):
    fill_folder(scratch / "videos", originals, videos)
    copying = videos / vda(scratch, "pack", scratch / "videos", scratch / "copied", "--copy").wall
    encoding = videos / vda(scratch, "pack", scratch / "videos", scratch / "encoded").wall
    return "`vda pack --copy`, videos a second", "`vda pack`", copying, encoding, "at least 5"


def main():
    parts = {"train": train, "pack": pack}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--videos", type=int, default=256)
    options = parser.parse_args()
    print("| Work | Against | Ours | Theirs | Ratio | Target |\n" + "|---" * 6 + "|")
    for name in options.parts:
        with TemporaryDirectory(prefix="vda-") as folder:
            scratch = Path(folder)
            originals = originals_of(Path(os.environ["VDA_TEST_DATA"], "kinetics"), scratch)
            work, against, ours, theirs, target = parts[name](originals, scratch, options.videos)
            print(f"| {work} | {against} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
