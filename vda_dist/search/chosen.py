"""Turning a search's folder into the run folder of its chosen trial, and then scoring the trials on the test set."""

from dataclasses import replace

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener, ignore
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.model_file import SHARED_PARTS, SavedModel, part_file
from vda_dist.search.folder import SearchFolder
from vda_dist.search.trial_answers import final_weights
from vda_dist.training import checkpoints
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.scoring import score_on_test
from vda_dist.training.trainer import Trainer
from vda_dist.training.worker import run_job


def adopt_trial(trial_job: Job, folder: SearchFolder, listen: Listener) -> Job:
    """Make the search's folder the run of `trial_job`, at its last checkpoint, and return the job that finishes it."""
    trial = trial_job.run
    run = folder.chosen
    job = replace(trial_job, config=replace(trial_job.config, output=str(folder.location)))
    if run.finished and run.learns_as(job.config):
        SavedModel.load(run.model_file, job.cache)  # This refuses a damaged model.
        run.begin(job.config, job.inputs)
        return job
    if not trial.checkpoints.names():
        raise UserError(f"{trial.checkpoints} has been deleted, and this search needs it. Choose another output.")

    _delete_earlier_choice(run)
    run.begin(job.config, job.inputs)
    trial.metrics_file.copy_to(run.metrics_file)
    trial.curves.copy_to(run.curves)
    if checkpoint := checkpoints.load_latest(trial.checkpoints, listen):
        checkpoints.save(run.checkpoints, checkpoint)
    return job


def _delete_earlier_choice(run: RunFolder) -> None:
    """Delete what an earlier chosen trial has left. The result goes first, so the run no longer counts as finished."""
    model_parts = [part_file(run.model_file, part) for part in SHARED_PARTS]
    reports = [run.report_data_file, run.report_file]
    for location in (run.result_file, run.model_file, *model_parts, *reports, run.checkpoints, run.curves):
        location.delete()


def finish_and_test(
    chosen: Job, trials_to_test: dict[int, Job], context: DistributedContext, listen: Listener
) -> dict[int, float]:
    """Write the chosen trial's model, and only then return each trial's test accuracy, by its number."""
    run_job(chosen, context, listen)
    top1 = {}
    for number, job in trials_to_test.items():
        if not checkpoints.last_step(job.run.checkpoints):
            continue
        loaded = LoadedJob(job, context, ignore)
        # If the last checkpoint is damaged, the trial is trained to its end again.
        weights = final_weights(job, listen) or Trainer(loaded).run()
        top1[number] = score_on_test(loaded, loaded.builder.network(weights)).top1
    return top1
