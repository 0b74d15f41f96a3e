"""How `version-2.tar.xz` was made. It runs only in a checkout of commit ff856d5, which released those formats.

Copy this folder into that checkout, and run:

    python -m tests.stored.make_version_2 /stored version-2.tar.xz

The commands leave the number of workers to the release's default. Those of the default method leave the launcher to it
too, and that of `learning` its batch size and learning rate.
"""

import os
import shutil
from contextlib import suppress

import numpy as np

import vda_dist
from tests.stored.making import Expected, make_archive
from tests.support import Interrupted, as_settings, pack_folder
from vda_dist.core.events import OfTrial, StepReport, ignore
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DAY, NIGHT, draw, encode, generate

SMALL = ["backbone=tiny", "sampling.size=16", "sampling.clips=3", "model.hidden=8", "report=false", "target_window=1"]
BY_GRADIENT = ["cluster.launcher=inline", "train.steps=6", "train.checkpoint_every=2", "train.optimizer=sgd"]
# Each unfinished run's settings, and the step at which it dies
UNFINISHED = {
    "default": (["backbone.frozen=true"], 2),
    "frozen": ([*BY_GRADIENT, "method=dann", "backbone.frozen=true", "train.batch_size=5", "train.lr=0.02"], 4),
    "learning": ([*BY_GRADIENT, "method=dann", "backbone.frozen=false"], 4),
}


def recording():
    """Seven seconds, of which the third and the fourth are still."""
    scenes = [draw(label % 4, NIGHT, np.random.default_rng([2, label])).frames for label in range(5)]
    pause = np.repeat(scenes[1][-1:], 48, axis=0)
    return encode(np.concatenate([*scenes[:2], pause, *scenes[2:]]))


def dying_at(step):
    def listen(event):
        if isinstance(event, StepReport) and event.step >= step:
            raise Interrupted

    return listen


def die_in_the_third_trial(event):
    if isinstance(event, OfTrial) and event.number == 2:
        raise KeyboardInterrupt


def make(root, scratch):
    os.environ["VDA_CACHE"] = str(root / "cache")
    generate(Location.parse(root / "source"), DAY, 4, seed=0)
    generate(Location.parse(root / "target"), NIGHT, 2, seed=1)
    for boxes in root.glob("*/boxes.csv"):
        boxes.unlink()
    (root / "target/recording.mp4").write_bytes(recording())
    pack_folder(root / "source", root / "packed")
    shared = [f"source={root / 'source'}", f"target={root / 'target'}", *SMALL]
    expected = Expected(root / "target")

    for name, (particular, step) in UNFINISHED.items():
        arguments = [*shared, *particular, "train.log_every=1"]
        settings = as_settings(arguments)
        vda_dist.train(output=scratch / name, settings=settings, listen=ignore)
        with suppress(Interrupted):
            vda_dist.train(output=root / "unfinished" / name, settings=settings, listen=dying_at(step))
        assert not (root / "unfinished" / name / "result.json").exists()
        expected.record(f"unfinished/{name}", arguments, scratch / name)

    for name, source in {"from_folders": "source", "from_packed": "packed"}.items():
        arguments = [*shared[1:], f"source={root / source}", "backbone.frozen=true"]
        vda_dist.train(output=root / "models" / name, settings=as_settings(arguments), listen=ignore)
        shutil.rmtree(root / "models" / name / "checkpoints")
        expected.record(f"models/{name}", arguments, root / "models" / name)

    arguments = [*shared, "backbone.frozen=true", "search.trials=4"]
    vda_dist.tune(output=scratch / "search", settings=as_settings(arguments), listen=ignore)
    with suppress(KeyboardInterrupt):
        vda_dist.tune(output=root / "search", settings=as_settings(arguments), listen=die_in_the_third_trial)
    expected.record("search", arguments, scratch / "search")
    shutil.copy(scratch / "search/leaderboard.csv", root / "expected-leaderboard.csv")
    expected.write(root)


if __name__ == "__main__":
    make_archive(make)
