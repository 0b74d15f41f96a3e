"""What each rank does with a job: train, save the model, and only then look at the test videos."""

from dataclasses import asdict
from typing import Any

import torch

from vda_dist.assembly import Assembly
from vda_dist.errors import UserError
from vda_dist.evaluation.accuracy import score
from vda_dist.evaluation.inference import class_probabilities
from vda_dist.events import Listener
from vda_dist.model_file import SavedModel
from vda_dist.run_folder import RunFolder
from vda_dist.storage import Location
from vda_dist.team import Team
from vda_dist.training.job import Job
from vda_dist.training.loop import Loop
from vda_dist.training.splits import Readers, Splits


def work(job: Job, team: Team, listen: Listener) -> None:
    config, classes = job.config, job.source.classes
    run = RunFolder(Location.parse(config.output))
    if not run.config_file.is_file():
        raise UserError(f"output: worker {team.rank} cannot see {run.location}. Use a shared disk or a URI.")
    torch.set_num_threads(team.threads)
    assembly = Assembly(config, len(classes))
    if assembly.fingerprint() != job.backbone_fingerprint:
        raise UserError(f"backbone.weights={config.backbone.weights} differs between nodes. Use a shared file.")
    readers = Readers(job, assembly, team, listen)
    if not job.trained:
        _train(job, assembly, readers.splits(), run, team, listen)
    if job.test:
        network = assembly.load(SavedModel.load(run.model_file), run.model_file).to(team.device)
        probabilities = class_probabilities(network, readers.whole(job.test, "test", views=1), team, listen)
        test = asdict(score(probabilities, job.test, classes)) | {"fingerprint": job.fingerprint("test")}
        if team.leads:
            run.result_file.write_json(run.result_file.read_json() | {"test": test})
        team.barrier()


def _train(job: Job, assembly: Assembly, splits: Splits, run: RunFolder, team: Team, listen: Listener) -> None:
    config, classes = job.config, job.source.classes
    loop = Loop(config, assembly, splits, run, team, listen)
    deployed = assembly.deployed(assembly.network(loop.run()))
    if team.leads:
        SavedModel(deployed.state_dict(), classes, (job.target or job.source).packing).save(run.model_file)
        videos = {domain: len(split.rows) for domain, split in splits.training.items()}
        run.result_file.write_json(
            {
                "method": config.method.name,
                "backbone": config.backbone.name,
                "seed": config.seed,
                "steps": loop.total_steps,
                "classes": classes,
                "videos": videos | {"validation": len(splits.validation.rows)},
                "validation": _last_validation(run),
                "test": None,
            }
        )
    team.barrier()


def _last_validation(run: RunFolder) -> dict[str, Any]:
    """The latest value of each measure that any stage took on the held-out source videos."""
    logged = (item for line in run.metrics() for item in line.items())
    return {name.removeprefix("validation/"): value for name, value in logged if name.startswith("validation/")}
