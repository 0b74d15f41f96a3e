"""Handing out a search's trials, recording what they reach, and stopping early those that are below the median.

Every decision follows from the trials' records alone, so a search that was killed goes on from its folder.
"""

import statistics
from collections import deque
from dataclasses import replace

from vda_dist.core.checksums import is_intact
from vda_dist.core.errors import Stopped
from vda_dist.core.events import Ended, Listener, TrialEvent
from vda_dist.search.definition import Search
from vda_dist.search.folder import SearchFolder, Trial
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.ranking import objective
from vda_dist.search.sampling import TrialSampler
from vda_dist.search.trial_step import RungResult, TrialStep
from vda_dist.training.job import Job

_MIN_TRIALS_AT_RUNG = 3  # No trial is stopped at a rung until this many of its method have reached it.


class Planner:
    """The state of a search. A launcher asks it for trials, and tells it what each one reached."""

    def __init__(self, search: Search, job: Job, folder: SearchFolder, listen: Listener) -> None:
        self._search = search
        self._job = job
        self._folder = folder
        self._listen = listen
        self._sampler = TrialSampler(search, job.config.seed)
        self.trials = folder.trials()
        self.parallel = search.settings.parallel
        # A failure may have been the machine's, so a search that goes on gives those trials another chance.
        self._waiting = deque(trial for trial in self.trials if trial.state in ("running", "failed"))

    def job_of(self, trial: Trial) -> Job:
        """Return the job that trains `trial` in its folder."""
        config = self._search.config(trial.method, trial.settings)
        output = str(self._folder.run_of(trial.number).location)
        return replace(self._job, config=replace(config, output=output))

    def finished_jobs(self) -> dict[int, Job]:
        """Return the job of each finished trial, by its number."""
        return {trial.number: self.job_of(trial) for trial in self.trials if trial.state == "finished"}

    def rescore_damaged(self) -> None:
        """Queue each finished trial whose predictions are lost. It will write them anew from its last checkpoint."""
        for trial in self.trials:
            file = self._folder.run_of(trial.number).predictions_file
            if trial.state == "finished" and not is_intact(file, TrialPredictions.load, self._listen):
                trial.state = "running"
                self._waiting.append(trial)

    @property
    def has_trials_to_run(self) -> bool:
        return bool(self._waiting) or self._sampler.next_trial(self.trials) is not None

    def ask(self) -> TrialStep | None:
        """Return the next trial to run, or None if there is none."""
        trial = self._waiting.popleft() if self._waiting else self._add_trial()
        if trial is None:
            return None
        trial.state = "running"
        trial.error = None
        job = self.job_of(trial)
        self._folder.record(trial)
        self._folder.run_of(trial.number).begin(job.config, job.inputs)
        pauses = self._search.settings.prune and not self._sampler.is_fixed(trial)
        return TrialStep(trial.number, job, self._folder, pauses)

    def tell(self, number: int, outcome: RungResult | Exception) -> bool:
        """Record how a trial's step ended, and return whether the trial goes on."""
        if isinstance(outcome, Stopped):
            raise outcome
        trial = self.trials[number]
        if isinstance(outcome, Exception):
            trial.state = "failed"
            trial.error = (str(outcome).strip() or repr(outcome)).splitlines()[-1]
            message = f"failed. {trial.error}"
        else:
            self._reach_rung(trial, outcome)
            message = f"{trial.state} in {trial.seconds:.1f} s, with the score {trial.rungs[outcome.rung]:.3f}."
        self._folder.record(trial)
        if trial.state == "pruned":
            self._folder.run_of(number).checkpoints.delete()
        if trial.state != "running":
            self._listen(TrialEvent(number, Ended(f"{trial.method} {message}")))
        return trial.state == "running"

    def _reach_rung(self, trial: Trial, result: RungResult) -> None:
        """Note the trial's scores at a rung, and mark it as finished or pruned if it ends there."""
        value = objective(result.scores, self._search.settings.rule)
        earlier_values = [
            other.rungs[result.rung]
            for other in self.trials
            if other.method == trial.method and result.rung in other.rungs
        ]
        trial.rungs[result.rung] = value
        trial.scores = result.scores
        trial.seconds += result.seconds
        if result.last:
            trial.state = "finished"
        elif len(earlier_values) >= _MIN_TRIALS_AT_RUNG and value < statistics.median(earlier_values):
            trial.state = "pruned"

    def _add_trial(self) -> Trial | None:
        trial = self._sampler.next_trial(self.trials)
        if trial:
            self.trials.append(trial)
        return trial
