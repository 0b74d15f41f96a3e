"""Choosing among a search's finished trials, also by validation videos that were given after the trials had run."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from vda_dist.core.errors import VdaError
from vda_dist.core.events import Listener
from vda_dist.core.storage import Location
from vda_dist.data.labelled import NONE_OF_THESE
from vda_dist.evaluation.referee import Referee
from vda_dist.inference.labelling.sheet import lists_chosen_videos
from vda_dist.launchers.base import Launcher
from vda_dist.search.definition import Search
from vda_dist.search.few_labels import COUNTS_FROM_IF_CHOSEN, FewLabels, choose_with_few_labels
from vda_dist.search.folder import SearchFolder
from vda_dist.search.planner import Planner
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.ranking import Choice, choose
from vda_dist.search.trial_answers import Answers, answer_validation
from vda_dist.training.job import Job


class Chooser:
    """Chooses a search's trial. It runs each finished trial on the validation videos at most once."""

    def __init__(self, search: Search, job: Job, planner: Planner, launcher: Launcher, listen: Listener) -> None:
        self._search = search
        self._job = job
        self._planner = planner
        self._launcher = launcher
        self._listen = listen
        self._folder = SearchFolder(Location.parse(search.baseline.output))
        self._latest: Answers | None = None

    def right_answers(self) -> dict[int, NDArray[np.bool_]]:
        """Return which validation videos each finished trial gets right, by its number."""
        if not self._search.validation or not self._planner.finished_jobs():
            return {}
        labels = self._labels()
        return {number: answers.right(labels) for number, answers in self._answers().trials.items()}

    def choose(self) -> Choice:
        """Choose by the trials' stored predictions and, where the labels are few, by what those say of other videos."""
        search = self._search
        folder = self._folder
        trials = self._planner.trials
        finished = self._planner.finished_jobs()
        if not finished:
            raise VdaError(f"Every trial failed. The first did so with: {trials[0].error}")
        predictions = {number: TrialPredictions.load(folder.run_of(number).predictions_file) for number in finished}
        referee = Referee.load(folder.referee_file)
        fixed = len(search.fixed_candidates())
        choice = choose(trials, fixed, predictions, referee, search.settings.rule, self._job.config.finds_events)
        if not search.validation:
            return choice

        were_chosen = lists_chosen_videos(Location.parse(search.validation))
        if self._job.datasets["validation"].videos >= (COUNTS_FROM_IF_CHOSEN if were_chosen else search.counts_from):
            return choice
        few = FewLabels(self._answers(), self._labels(), were_chosen)
        return choose_with_few_labels(choice, predictions, referee, few)

    def _labels(self) -> NDArray[np.int64]:
        return self._job.datasets["validation"].labels([*self._job.classes, NONE_OF_THESE])

    def _answers(self) -> Answers:
        jobs = self._planner.finished_jobs()
        if self._latest is None or self._latest.trials.keys() != jobs.keys():
            cluster = self._search.baseline.cluster
            self._latest = self._launcher.run(partial(answer_validation, jobs), cluster, self._listen)
        return self._latest
