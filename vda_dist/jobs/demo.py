"""The demo's job: generate, pack, and train with and without adaptation."""

from vda_dist.config.settings import from_arguments
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, Note
from vda_dist.core.storage import Location
from vda_dist.data.synthetic import DOWN_AT_DUSK, DUSK, World, generate
from vda_dist.jobs.commands import run_to_train
from vda_dist.jobs.train import train
from vda_dist.launchers.factory import launcher_for
from vda_dist.runs.result import RunResult

SETTINGS = ["experiment=[demo,method_alone]", "train.steps=150", "cluster.workers=1"]
# Without smoothing, the adversary overwhelms a backbone that is still learning to see.
METHODS = {"source_only": [], "dann": ["method.smoothing=0.3"]}


def make_videos(folder: Location, source: World = DOWN_AT_DUSK, target: World = DUSK, per_class: int = 25) -> list[str]:
    """Generate a source, a target and a test set in `folder`, and return the settings that name them."""
    generate(folder / "source", source, per_class, seed=1)
    generate(folder / "target", target, per_class, seed=2, labelled=False)
    generate(folder / "test", target, per_class, seed=3)
    return [f"{name}={folder / name}" for name in ("source", "target", "test")]


def run_demo(output: str, listen: Listener) -> dict[str, RunResult]:
    """Generate the videos in `output`, train each of `METHODS` on them, and return the results by method."""
    folder = Location.parse(output)
    folder.check_writable("--output")
    if set(folder.names()) - {"videos", "cache", *METHODS}:
        raise UserError(f"--output: {folder} holds files that are not the demo's. Choose a new folder.")
    listen(Note(f"Generating videos in {folder / 'videos'}"))
    shared = [*make_videos(folder / "videos"), *SETTINGS, f"cache={folder / 'cache'}"]
    configs = {
        method: run_to_train(
            from_arguments([*shared, f"method={method}", *settings, f"output={folder / method}"])
        ).config
        for method, settings in METHODS.items()
    }
    results = {}
    with launcher_for(list(configs.values())) as launcher:
        for method, config in configs.items():
            listen(Note(f"Method: {method}"))
            results[method] = train(config, launcher, listen)
    return results
