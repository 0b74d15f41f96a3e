"""How `version-1.tar.xz` was made. It runs only in a checkout of commit 370790b, which released those formats.

Copy this folder into that checkout, and run:

    python -m tests.stored.make_version_1 /stored version-1.tar.xz
"""

import shutil
from contextlib import suppress

from vda_dist.demo.videos import DAY, NIGHT, generate
from vda_dist.events import OfTrial, StepReport
from vda_dist.storage import Location

from tests.stored.making import Expected, make_archive
from tests.support import pack_folder, train_inline, train_until, tune_inline

METHODS = {
    "vda": ["report=true"],
    "source_only": ["method.pooling=relations"],
    "dann": ["backbone.frozen=block2"],
    "jan": ["parts.motion=0.5", "parts.standardise=domain", "parts.self_training=1"],
    "ta3n": ["method.relation_hidden=8"],
    "adda": ["method.discriminator_hidden=8", "method.order_hidden=8"],
    "sava": [
        *(f"method.{part}_hidden=8" for part in ("order", "attention", "discriminator")),
        "method.confidence=0.26",
    ],
    "hctransformer": ["method.mask_threshold=0.1", "method.prototypes=3"],
}
# The step at which each run dies: in self-training, in a stage with optimiser state, and in SAVA's attention.
UNFINISHED = {"vda": 19, "dann": 10, "sava": 11, "hctransformer": 10}


def die_in_the_fourth_trial(event):
    if isinstance(event, OfTrial) and event.number == 3 and isinstance(event.event, StepReport):
        raise KeyboardInterrupt


def make(root, scratch):
    for seed, (name, world, each) in enumerate([("source", DAY, 5), ("target", NIGHT, 3)]):
        generate(Location.parse(scratch / name), world, each, seed)
        pack_folder(scratch / name, root / name)
        shutil.rmtree(root / name / "unfinished")
        shutil.copy(scratch / name / "boxes.csv", root / name)
    shared = [f"source={root / 'source'}", f"target={root / 'target'}", "experiment=demo", "sampling.clips=3"]
    shared += ["model.hidden=8", "train.steps=24", "train.batch_size=5", "train.optimizer=sgd", "train.lr=0.02"]
    shared += ["train.checkpoint_every=2", "backbone.frozen=true", "report=false"]
    expected = Expected(root / "target")

    for method, own in METHODS.items():
        settings = [*shared, *[f"method={method}"] * (method != "vda"), *own]
        train_inline(settings, root / "models" / method)
        shutil.rmtree(root / "models" / method / "checkpoints")
        expected.record(f"models/{method}", settings, root / "models" / method)
        if method in UNFINISHED:
            train_until(UNFINISHED[method], settings, root / "unfinished" / method)
            expected.record(f"unfinished/{method}", settings, root / "models" / method)

    settings = [*shared, "search.trials=5"]
    tune_inline(settings, root / "searches/finished")
    with suppress(KeyboardInterrupt):
        tune_inline(settings, root / "searches/unfinished", die_in_the_fourth_trial)
    for name in ("finished", "unfinished"):
        expected.record(f"searches/{name}", settings, root / "searches/finished")
    expected.write(root)


if __name__ == "__main__":
    make_archive(make)
