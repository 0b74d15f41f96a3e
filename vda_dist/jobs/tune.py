"""A search from its settings to its result. Test labels are first read after the choice is made."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from vda_dist.config.batch_scale import with_batch_scale
from vda_dist.config.nesting import flatten
from vda_dist.config.plain import answer_settings, to_plain
from vda_dist.config.schema import Config
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Listener, Note, counted, ignore
from vda_dist.core.gpus import describe_idle_gpus
from vda_dist.core.storage import Location
from vda_dist.evaluation.referee import Referee
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight, review_idle_keys
from vda_dist.jobs.tracking import settings_of, tracking
from vda_dist.jobs.train import holding_the_output, is_done, report_on
from vda_dist.launchers.base import Launcher
from vda_dist.methods.recipe import Recipe
from vda_dist.runs.model_file import SHARED_PARTS, SavedModel, part_file
from vda_dist.runs.result import RunResult
from vda_dist.search import leaderboard
from vda_dist.search.definition import Search
from vda_dist.search.folder import SearchFolder, Trial
from vda_dist.search.planner import Planner
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.preparation import prepare_search
from vda_dist.search.ranking import Choice, choose
from vda_dist.training import checkpoints
from vda_dist.training.job import Job
from vda_dist.training.loaded_job import LoadedJob
from vda_dist.training.scoring import score_on_test
from vda_dist.training.trainer import Trainer
from vda_dist.training.worker import run_job


def tune(search: Search, launcher: Launcher, listen: Listener) -> RunResult:
    """Start, resume, extend or look up the search at its output, and return its result."""
    search = replace(search, defaults={name: _for_trials(method) for name, method in search.defaults.items()})
    config = search.baseline
    for key in ("source", "target"):
        if not getattr(config, key):
            raise UserError(
                f"{key} is not set, and a search needs it. Add {key}=PATH to the command, or use `vda train`."
            )
    if launcher.processes > 1:
        raise UserError("vda tune does not run under torchrun. Start it once, and give trials cluster.workers=N.")
    folder = SearchFolder(Location.parse(config.output))
    folder.check("settings", search.identity())
    preflight = Preflight(
        [search.config(*candidate) for candidate in search.fixed_candidates()],
        launcher,
        search.validation,
        search.settings.trials,
    )

    with holding_the_output(config, launcher, listen) as listen, ExitStack() as stack:
        for method, space in search.spaces.items():
            review_idle_keys(search.defaults[method], space, listen)
        job = preflight.job(listen)
        defaults = {name: replace(method, pack=job.config.pack) for name, method in search.defaults.items()}
        search = replace(search, defaults=defaults)
        folder.check("settings", search.identity())  # Another job may have held it until now.
        jobs = [replace(job, config=each) for each in search.defaults.values()]
        inputs = {role: [each.fingerprint(role) for each in jobs] for role in ("source", "target", "validation")}
        if job.roles("target_labels") or job.init_fingerprint:
            inputs |= {"target_labels": [each.inputs.target_labels for each in jobs], "init": [job.init_fingerprint]}
        folder.check("inputs", inputs := inputs | {"backbone": [job.inputs.backbone]})
        earlier = folder.chosen.result().search if folder.chosen.finished else None
        searched = bool(earlier and earlier.trials >= search.settings.trials)
        planner = Planner(search, job, folder, listen)
        searched = searched and not any(trial.state == "failed" for trial in planner.trials)
        answers = answer_settings(config)
        if not earlier:
            folder.begin(search.identity(), inputs)
        stack.enter_context(tracking(config, listen, _shared_settings(search)))
        if searched and is_done(replace(job, config=replace(folder.chosen.config(), output=config.output, **answers))):
            listen(Note(f"{folder.location} is already finished."))
            return folder.chosen.result()

        if earlier and len(planner.trials) < len(earlier.leaderboard):
            raise UserError(
                f"output: trials of {folder.location} have been deleted. `vda evaluate` still scores its model."
            )
        if earlier and searched:  # Only the test set is new, and that has no say in the choice.
            outcome, verdict = earlier, folder.chosen.result().verdict
        else:
            planner.rescore_damaged()
            launcher.run(partial(prepare_search, jobs, folder), launcher.widest(config.cluster), listen)
            listen(Note(_describe_trials(search, launcher)))
            launcher.search(planner, config.cluster, listen)
            choice = _choose(search, planner, folder)
            outcome, verdict = leaderboard.summary(choice, planner.trials, search.settings), choice.verdict

        job = _adopt(planner.trials[outcome.chosen], planner, folder, listen)
        tested = {each.number: planner.job_of(each) for each in planner.trials if each.state == "finished" and job.test}
        outcome = leaderboard.with_test_scores(
            outcome, launcher.run(partial(_finish, job, tested), config.cluster, listen)
        )
        folder.leaderboard_file.write(leaderboard.leaderboard_csv(outcome.leaderboard).encode())
        folder.stages.delete()
        folder.chosen.write_result(replace(folder.chosen.result(), verdict=verdict, search=outcome))
        report_on(folder.chosen, config, listen)
        return folder.chosen.result()


def _for_trials(config: Config) -> Config:
    """A search uses more GPUs by running more trials, so `auto` gives a trial one worker and its method's own batch."""
    config = with_absolute_paths(config)
    if config.cluster.batch_scale == "auto":
        config = with_batch_scale(config, 1)
    if config.cluster.workers == "auto":
        config = replace(config, cluster=replace(config.cluster, workers=1))
    return config


def _describe_trials(search: Search, launcher: Launcher) -> str:
    cluster = search.baseline.cluster
    on_gpus = launcher.uses_gpus(cluster)
    trials = min(launcher.room_for_trials(cluster), search.settings.parallel or search.settings.trials)
    batches = sorted({config.train.batch_size for config in search.defaults.values() if Recipe.of(config).draws_views})
    batch = f" and a global batch of {' or '.join(map(str, batches))}" if batches else ""
    idle = describe_idle_gpus(trials * cluster.most if on_gpus else 0, launcher.count_gpus())
    return (
        f"Searching on {'GPUs' if on_gpus else 'CPUs'} with {counted(trials, 'trial')} at a time, each with "
        f"{counted(cluster.most, 'worker')}{batch}.{idle}"
    )


def _shared_settings(search: Search) -> dict[str, object]:
    """The search's own keys, and those that have one value in all its trials."""
    baseline, *others = map(settings_of, search.defaults.values())
    varied = {key for space in search.spaces.values() for key in space}
    shared = {k: v for k, v in baseline.items() if k not in varied and all(other.get(k) == v for other in others)}
    own = flatten({"search": to_plain(search.settings)}) | {"search.methods": list(search.spaces)}
    return shared | own | {"validation": search.validation}


def _choose(search: Search, planner: Planner, folder: SearchFolder) -> Choice:
    finished = [trial.number for trial in planner.trials if trial.state == "finished"]
    if not finished:
        raise VdaError(f"Every trial failed. The first did so with: {planner.trials[0].error}")
    predictions = {number: TrialPredictions.load(folder.run_of(number).predictions_file) for number in finished}
    fixed, referee = len(search.fixed_candidates()), Referee.load(folder.referee_file)
    return choose(planner.trials, fixed, predictions, referee, search.settings.rule)


def _adopt(chosen: Trial, planner: Planner, folder: SearchFolder, listen: Listener) -> Job:
    """Make the search's folder the chosen trial's run, at its last checkpoint."""
    run, trial, job = folder.chosen, folder.run_of(chosen.number), planner.job_of(chosen)
    job = replace(job, config=replace(job.config, output=str(folder.location)))
    if run.finished and run.learns_as(job.config):
        SavedModel.load(run.model_file, job.cache)  # A damaged one is refused.
        run.begin(job.config, job.inputs)
        return job
    if not trial.checkpoints.names():
        raise UserError(f"{trial.checkpoints} has been deleted, and this search needs it. Choose another output.")
    for earlier in (
        run.result_file,
        run.model_file,
        *(part_file(run.model_file, part) for part in SHARED_PARTS),
        run.report_data_file,
        run.report_file,
        run.checkpoints,
        run.curves,
    ):
        earlier.delete()
    run.begin(job.config, job.inputs)
    trial.metrics_file.copy_to(run.metrics_file)
    trial.curves.copy_to(run.curves)
    if last := checkpoints.load_latest(trial.checkpoints, listen):
        checkpoints.save(run.checkpoints, last)
    return job


def _finish(chosen: Job, tested: dict[int, Job], context: DistributedContext, listen: Listener) -> dict[int, float]:
    """Write the chosen trial's model, and only then measure the test accuracy of each trial in `tested`."""
    run_job(chosen, context, listen)
    top1 = {}
    for number, job in tested.items():
        if step := checkpoints.last_step(job.run.checkpoints):
            last, loaded = checkpoints.load_latest(job.run.checkpoints, listen), LoadedJob(job, context, ignore)
            weights = last.weights if last and last.step == step else Trainer(loaded).run()
            top1[number] = score_on_test(loaded, loaded.builder.network(weights)).top1
    return top1
