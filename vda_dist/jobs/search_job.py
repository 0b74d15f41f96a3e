"""Preparing a search's job, and settling which methods and how many trials a search has if its command does not say."""

from dataclasses import replace
from typing import Any

from vda_dist.config.batch_scale import with_batch_scale
from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError
from vda_dist.core.events import Event, Listener, Note
from vda_dist.jobs.absolute_paths import with_absolute_paths
from vda_dist.jobs.preflight import Preflight
from vda_dist.launchers.base import Launcher
from vda_dist.search.budget import Budget
from vda_dist.search.definition import Search
from vda_dist.training.job import Job


def for_trials(search: Search) -> Search:
    """Return the search with configs that mean the same on every worker."""
    return replace(search, defaults={method: _for_a_trial(config) for method, config in search.defaults.items()})


def preflight_of(search: Search, launcher: Launcher) -> Preflight:
    """Check the settings and the data of all of the search's methods."""
    candidates = [search.config(method, settings) for method, settings in search.fixed_candidates()]
    return Preflight(candidates, launcher, search.validation, search.trials)


def trials_at_a_time(search: Search, launcher: Launcher) -> int:
    room = launcher.room_for_trials(search.baseline.cluster)
    return min(room, search.settings.parallel or room)


def prepare_job(search: Search, preflight: Preflight, launcher: Launcher, listen: Listener) -> tuple[Search, Job]:
    """Return the search as it will be stored, and its job. `preflight` is that of the methods that are not optional.

    An optional method joins if the machine can afford it and its job can be prepared. Otherwise a note says why not.
    """
    listen = without_repeated_notes(listen)
    job = preflight.job(listen)
    search = search.changed(
        {"pack.copy": job.config.pack.copy, "task": job.config.task, "background": job.config.background}
    )
    if not search.optional:
        return search, job

    budget = Budget(trials_at_a_time(search, launcher), preflight.on_gpus)
    videos = sum(job.datasets[role].videos for role in (*job.roles("source"), *job.roles("target")))
    if videos > budget.videos:
        methods = ",".join(search.spaces)
        listen(Note(f"{videos} videos are too many to try every method here. search.methods=[{methods}] does so."))
        return search.with_optional(()), job

    joined: list[str] = []
    for method in search.optional:
        try:
            job = preflight_of(search.with_optional([*joined, method]), launcher).job(listen)
        except UserError as error:
            listen(Note(f"The search leaves out {method}: {error}"))
        else:
            joined.append(method)
    if joined and search.settings.trials == "auto":
        search = replace(search, settings=replace(search.settings, trials=budget.trials))
    return search.with_optional(joined), job


def jobs_of_methods(search: Search, job: Job) -> list[Job]:
    """Return a job with the defaults of each method in the search, the baseline's first."""
    return [replace(job, config=config) for config in search.defaults.values()]


def fingerprints_of_inputs(search: Search, job: Job) -> dict[str, Any]:
    """Return what identifies the search's videos and weights. Only the validation videos may change."""
    jobs = jobs_of_methods(search, job)
    inputs: dict[str, Any] = {}
    for role in ("source", "target", "validation"):
        inputs[role] = [method_job.fingerprint(role) for method_job in jobs]
    if job.roles("target_labels") or job.init_fingerprint:
        inputs["target_labels"] = [method_job.inputs.target_labels for method_job in jobs]
        inputs["init"] = [job.init_fingerprint]
    inputs["backbone"] = [job.inputs.backbone]
    return inputs


def _for_a_trial(config: Config) -> Config:
    """Resolve `auto` to one worker and the method's usual batch, as a search uses more GPUs by running more trials."""
    config = with_absolute_paths(config)
    if config.cluster.batch_scale == "auto":
        config = with_batch_scale(config, 1)
    if config.cluster.workers == "auto":
        config = replace(config, cluster=replace(config.cluster, workers=1))
    return config


def without_repeated_notes(listen: Listener) -> Listener:
    """Return a listener that passes each note on once, for a command that reviews the same data several times."""
    seen: set[str] = set()

    def filtered(event: Event) -> None:
        if isinstance(event, Note):
            if event.text in seen:
                return
            seen.add(event.text)
        listen(event)

    return filtered
