"""What each rank does with a job: train, save the model, and only then look at the test videos."""

from collections import Counter
from dataclasses import replace

from vda_dist.core.distributed import DistributedContext
from vda_dist.core.events import Listener, Note, counted
from vda_dist.core.gpus import describe_idle_gpus
from vda_dist.methods.recipe import Recipe
from vda_dist.runs.model_file import SavedModel
from vda_dist.runs.seen_file import write_seen
from vda_dist.training import outputs
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.scoring import score_on_test
from vda_dist.training.trainer import Trainer


def announce_and_run(job: Job, gpus: int, context: DistributedContext, listen: Listener) -> None:
    """Say what the job runs on, and run it. `gpus` is how many the machine or the cluster has."""
    config = job.config
    on_gpus = context.device.type == "cuda"
    if on_gpus:
        devices = Counter(context.gather(context.device_name))
        hardware = "on " + " and ".join(f"{count} x {name}" for name, count in devices.items())
    else:
        hardware = f"on {counted(sum(context.gather(context.threads)), 'CPU core')}"
    batch = f"a global batch of {config.train.batch_size}" if Recipe.of(config).draws_views else "no gradient steps"
    idle = describe_idle_gpus(context.world_size if on_gpus else 0, gpus)
    workers = counted(context.world_size, "worker")
    engine = f"ZeRO-{config.engine.zero} and the decoder {job.decoder}"
    listen(Note(f"Training {hardware} with {workers}, {batch}, {engine}.{idle}"))
    run_job(job, context, listen)


def run_job(job: Job, context: DistributedContext, listen: Listener) -> None:
    """Do whatever the job's run folder still lacks."""
    loaded = LoadedJob(job, context, listen)
    run = job.run
    if not context.broadcast(run.finished):
        trainer = Trainer(loaded)
        weights = trainer.run()
        outputs.save_model(loaded, weights)
        if context.is_main and job.config.backbone.frozen:
            write_seen(run.location, job.datasets.values(), job.config.pack)
        if job.config.report:
            outputs.save_report_data(loaded, weights)
        reviews = outputs.review_targets(loaded, weights)
        if context.is_main:
            run.write_result(outputs.result_of(loaded, trainer.total_steps, reviews))
        context.barrier()
    if job.test:
        saved = SavedModel.load(run.model_file, job.cache)
        test = score_on_test(loaded, loaded.builder.load(saved, run.model_file), saved.extras.cameras)
        if context.is_main:
            run.write_result(replace(run.result(), test=test, test_fingerprint=job.test_fingerprint))
        context.barrier()
