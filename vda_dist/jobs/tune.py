"""A search from its settings to its result. Test labels are first read after the choice is made."""

from dataclasses import replace
from functools import partial
from typing import Any

from vda_dist.config.batch_scale import with_batch_scale
from vda_dist.config.nesting import flatten
from vda_dist.config.plain import answer_settings, to_plain
from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError, VdaError
from vda_dist.core.events import Listener, Note, counted
from vda_dist.core.gpus import describe_idle_gpus
from vda_dist.core.storage import Location
from vda_dist.evaluation.referee import Referee
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight, review_idle_keys
from vda_dist.jobs.tracking import settings_of, tracking
from vda_dist.jobs.train import holding_the_output, is_done, report_on
from vda_dist.launchers.base import Launcher
from vda_dist.methods.recipe import Recipe
from vda_dist.runs.result import RunResult, SearchResult
from vda_dist.search import leaderboard
from vda_dist.search.chosen import adopt_trial, finish_and_test
from vda_dist.search.definition import Search
from vda_dist.search.folder import SearchFolder, Trial
from vda_dist.search.planner import Planner
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.preparation import prepare_search
from vda_dist.search.ranking import Choice, choose
from vda_dist.training.job import Job


def tune(search: Search, launcher: Launcher, listen: Listener) -> RunResult:
    """Start, resume, extend or look up the search at its output, and return its result."""
    search = replace(search, defaults={method: _for_trials(config) for method, config in search.defaults.items()})
    config = search.baseline
    _check_can_search(config, launcher)
    folder = SearchFolder(Location.parse(config.output))
    folder.check("settings", search.identity())
    candidates = [search.config(method, settings) for method, settings in search.fixed_candidates()]
    preflight = Preflight(candidates, launcher, search.validation, search.settings.trials)

    with holding_the_output(config, launcher, listen) as listen:
        for method, space in search.spaces.items():
            review_idle_keys(search.defaults[method], space, listen)
        job = preflight.job(listen)
        packed_alike = {method: replace(default, pack=job.config.pack) for method, default in search.defaults.items()}
        search = replace(search, defaults=packed_alike)
        folder.check("settings", search.identity())  # Another job may have held the folder until now.
        inputs = _fingerprints_of_inputs(search, job)
        folder.check("inputs", inputs)

        earlier = folder.chosen.result().search if folder.chosen.finished else None
        planner = Planner(search, job, folder, listen)
        if not earlier:
            folder.begin(search.identity(), inputs)
        with tracking(config, listen, _shared_settings(search)):
            return _complete(search, job, folder, planner, earlier, launcher, listen)


def _complete(
    search: Search,
    job: Job,
    folder: SearchFolder,
    planner: Planner,
    earlier: SearchResult | None,
    launcher: Launcher,
    listen: Listener,
) -> RunResult:
    """Do whatever the search still lacks. `earlier` is the result that it had reached before, if it had finished."""
    config = search.baseline
    has_failed_trials = any(trial.state == "failed" for trial in planner.trials)
    has_all_trials = earlier is not None and earlier.trials >= search.settings.trials and not has_failed_trials
    if has_all_trials:
        chosen_config = replace(folder.chosen.config(), output=config.output, **answer_settings(config))
        if is_done(replace(job, config=chosen_config)):
            listen(Note(f"{folder.location} is already finished."))
            return folder.chosen.result()
    if earlier and len(planner.trials) < len(earlier.leaderboard):
        raise UserError(
            f"output: trials of {folder.location} have been deleted. `vda evaluate` still scores its model."
        )

    if earlier and has_all_trials:  # Only the test set is new, and that does not affect the choice.
        outcome = earlier
        verdict = folder.chosen.result().verdict
    else:
        planner.rescore_damaged()
        prepare = partial(prepare_search, _jobs_of_methods(search, job), folder)
        launcher.run(prepare, launcher.widest(config.cluster), listen)
        listen(Note(_describe_trials(search, launcher)))
        launcher.search(planner, config.cluster, listen)
        choice = _choose(search, planner.trials, folder)
        outcome = leaderboard.summary(choice, planner.trials, search.settings)
        verdict = choice.verdict

    chosen_job = adopt_trial(planner.job_of(planner.trials[outcome.chosen]), folder, listen)
    finished = [trial for trial in planner.trials if trial.state == "finished"]
    trials_to_test = {trial.number: planner.job_of(trial) for trial in finished} if job.test else {}
    test_top1 = launcher.run(partial(finish_and_test, chosen_job, trials_to_test), config.cluster, listen)
    outcome = leaderboard.with_test_scores(outcome, test_top1)

    folder.leaderboard_file.write(leaderboard.leaderboard_csv(outcome.leaderboard).encode())
    folder.stages.delete()
    folder.chosen.write_result(replace(folder.chosen.result(), verdict=verdict, search=outcome))
    report_on(folder.chosen, config, listen)
    return folder.chosen.result()


def _for_trials(config: Config) -> Config:
    """Resolve `auto` to one worker and the method's usual batch, as a search uses more GPUs by running more trials."""
    config = with_absolute_paths(config)
    if config.cluster.batch_scale == "auto":
        config = with_batch_scale(config, 1)
    if config.cluster.workers == "auto":
        config = replace(config, cluster=replace(config.cluster, workers=1))
    return config


def _check_can_search(config: Config, launcher: Launcher) -> None:
    for key in ("source", "target"):
        if not getattr(config, key):
            raise UserError(
                f"{key} is not set, and a search needs it. Add {key}=PATH to the command, or use `vda train`."
            )
    if launcher.processes > 1:
        raise UserError("vda tune does not run under torchrun. Start it once, and give trials cluster.workers=N.")


def _jobs_of_methods(search: Search, job: Job) -> list[Job]:
    """Return a job with the defaults of each method in the search, the baseline's first."""
    return [replace(job, config=config) for config in search.defaults.values()]


def _fingerprints_of_inputs(search: Search, job: Job) -> dict[str, Any]:
    """Return what identifies the search's videos and weights, which may not change when it is resumed."""
    jobs = _jobs_of_methods(search, job)
    inputs: dict[str, Any] = {}
    for role in ("source", "target", "validation"):
        inputs[role] = [method_job.fingerprint(role) for method_job in jobs]
    if job.roles("target_labels") or job.init_fingerprint:
        inputs["target_labels"] = [method_job.inputs.target_labels for method_job in jobs]
        inputs["init"] = [job.init_fingerprint]
    inputs["backbone"] = [job.inputs.backbone]
    return inputs


def _describe_trials(search: Search, launcher: Launcher) -> str:
    """Return the sentence that tells the user what the trials run on."""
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
    """Return the `search.*` keys, and the keys that have one value in all of the trials."""
    baseline, *others = map(settings_of, search.defaults.values())
    searched_keys = {key for space in search.spaces.values() for key in space}
    shared = {
        key: value
        for key, value in baseline.items()
        if key not in searched_keys and all(other.get(key) == value for other in others)
    }
    search_settings = flatten({"search": to_plain(search.settings)}) | {"search.methods": list(search.spaces)}
    return shared | search_settings | {"validation": search.validation}


def _choose(search: Search, trials: list[Trial], folder: SearchFolder) -> Choice:
    """Choose among the finished trials, by their stored predictions."""
    finished = [trial.number for trial in trials if trial.state == "finished"]
    if not finished:
        raise VdaError(f"Every trial failed. The first did so with: {trials[0].error}")
    predictions = {number: TrialPredictions.load(folder.run_of(number).predictions_file) for number in finished}
    referee = Referee.load(folder.referee_file)
    return choose(trials, len(search.fixed_candidates()), predictions, referee, search.settings.rule)
