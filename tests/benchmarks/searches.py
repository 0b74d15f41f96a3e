"""What `vda tune` gains over `vda train` on the scenarios, without labels and with twelve. It prints Markdown tables.

VDA_TEST_DATA=DIR python -m tests.benchmarks.searches fitting|measuring [--every N] [--store FOLDER] [key=value]...

The search is the plain one of a machine with two cores, or that of the keys, such as `method=vda`. The sampler, the
trials and the choices are the product's, on features in memory. No trial is stopped early. Each trial's predictions are
kept in the store, so the command resumes, and other rules cost no training. Empty the store when a method changes.
"""

import argparse
import sys
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from pathlib import Path

import numpy as np

from tests.benchmarks.in_memory import MemoryRun
from tests.benchmarks.no_harm import listing, take, task_of
from tests.benchmarks.scenarios import suite
from tests.default_on_features import Run
from tests.support import configure_search
from vda_dist.config.plain import identity
from vda_dist.config.schema import default_cache
from vda_dist.core.hashing import digest
from vda_dist.core.storage import Location
from vda_dist.evaluation.referee import Referee
from vda_dist.methods.recipe import Recipe
from vda_dist.methods.vda.layout import MOTION
from vda_dist.search.budget import Budget
from vda_dist.search.few_labels import FewLabels, choose_with_few_labels, posterior_of
from vda_dist.search.predictions import TrialPredictions
from vda_dist.search.preparation import judging_config
from vda_dist.search.ranking import choose
from vda_dist.search.sampling import TrialSampler
from vda_dist.search.trial_answers import Answers, TrialAnswers

LABELS = 12
RANDOM_DRAWS = 5
MIN_VIDEOS = 20  # A scenario with fewer scored videos has too few others to measure a choice by labels on.


class SharedSource(Run):
    """A run of the default that takes the source's fit from an earlier one with the same source, as a trial does."""

    fits = {}  # noqa: RUF012

    def __init__(self, config, source, target_features):
        super().__init__(config, task_of(source[0], tuple(source[1])), target_features)
        self._key = digest(source), config

    def trained(self):
        source, config = self._key
        _, fit, *later = self._recipe.stages()  # The first stage only scores the held-out videos.
        key = digest({name: value for name, value in identity(config).items() if name not in fit.ignores})
        if source not in self.fits:
            self.fits.clear()
        fits = self.fits.setdefault(source, {})
        if key not in fits:
            fit.prepare(self.network, self._data)
            fits[key] = {name: value.clone() for name, value in self.network.state_dict().items()}
        self.network.load_state_dict(fits[key])
        for stage in later:
            stage.prepare(self.network, self._data)
        return self


class SearchedScenario:
    """A scenario's finished search. Its labels are read only to answer what is asked, and to score a choice."""

    def __init__(self, scenario, search, store):
        self.scenario = scenario
        self._search = search
        self._folder = store / digest(scenario.source, scenario.target)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._task = task_of(scenario.source[0], tuple(scenario.source[1]))
        self._features = reduce(add, (take(*part) for part in scenario.target)).features
        scored_labels = np.searchsorted(self._task.classes, take(*scenario.scored).labels)
        self.scores_its_target = scenario.scored == scenario.target[0]
        self.scored = np.arange(len(scored_labels))  # Rows of the predictions, in which the target's videos come first
        self.labels = np.full(len(self._features), len(self._task.classes))
        own_labels = np.searchsorted(self._task.classes, take(*scenario.target[0]).labels)
        self.labels[: len(own_labels)] = own_labels
        if not self.scores_its_target:
            self.scored += len(self.labels)
            self.labels = np.append(self.labels, scored_labels)

        sampler = TrialSampler(search, seed=0)
        self.trials = []
        probabilities = []
        while trial := sampler.next_trial(self.trials):
            probabilities.append(self.probabilities(search.config(trial.method, trial.settings)))
            referee_score = self.referee.score(probabilities[-1][: len(self._features)].argmax(1))
            self.trials.append(replace(trial, state="finished", scores={"referee": referee_score, "combined": 0.0}))
        self.right = np.stack(probabilities).argmax(2) == self.labels
        self._of_target = np.stack(probabilities)[:, : len(self._features)]

    @cached_property
    def referee(self):
        file = Location.parse(self._folder / "referee.safetensors")
        if not file.is_file():
            Run(judging_config(self._search.baseline), self._task, self._features).referee().save(file)
        return Referee.load(file)

    def probabilities(self, config):
        """Return a trial's probabilities for the target's videos, and then for the scored ones if those are others."""
        file = self._folder / f"{digest(identity(config))}.npy"
        if file.is_file():
            return np.load(file)
        scenario = self.scenario
        videos = scenario.target if self.scores_its_target else [*scenario.target, scenario.scored]
        if Recipe.of(config).draws_views:
            probabilities = MemoryRun(config, [scenario.source], scenario.target).trained().probabilities(videos)
        else:
            run = SharedSource(config, scenario.source, self._features).trained()
            probabilities = run.probabilities(reduce(add, (take(*part) for part in videos)).features)
        np.save(file.with_suffix(".part.npy"), probabilities)
        file.with_suffix(".part.npy").rename(file)
        return probabilities

    def top1(self, trial, without=()):
        """Return the accuracy in points of one trial or of several, on the scored videos that are not in `without`."""
        return 100 * self.right[trial][..., np.setdiff1d(self.scored, without)].mean(-1)

    def asked(self):
        """Return the videos that `vda label --choose` lists."""
        posterior = posterior_of(self.trials, self._of_target, self._starting_features, self.referee.inliers)
        names = np.array([f"{name}/{path}" for name, paths in self.scenario.target for path in paths])
        rows = []
        for _ in range(LABELS):
            rows.append(posterior.most_telling(~np.isin(names, names[rows])))
            posterior.observe(rows[-1], None)
        return np.array(rows)

    def drawn(self, seed):
        """Return random videos of the target. None is idle or foreign, so no label is wasted."""
        return np.random.default_rng(seed).choice(len(self.scenario.target[0][1]), LABELS, replace=False)

    def counted(self, rows):
        """Return the choice that counting the right answers on `rows` makes. With no rows, that is the referee's."""
        predictions = self._predictions(rows)
        trials = self.trials
        if len(rows):
            accuracies = [predictions[trial.number].validation_right.mean() for trial in trials]
            trials = [
                replace(trial, scores=trial.scores | {"validation_accuracy": accuracy})
                for trial, accuracy in zip(trials, accuracies, strict=True)
            ]
        fixed = len(self._search.fixed_candidates())
        return choose(trials, fixed, predictions, self.referee, self._search.settings.rule)

    def weighed(self, rows, were_chosen):
        """Return the choice that a search makes with the labels of `rows` as its `validation`."""
        of_trials = {number: TrialAnswers(answers[rows], rows) for number, answers in enumerate(self._of_target)}
        answers = Answers(of_trials, self._starting_features[rows], self._starting_features)
        few = FewLabels(answers, self.labels[rows], were_chosen)
        return choose_with_few_labels(self.counted(rows), self._predictions(rows), self.referee, few)

    @cached_property
    def _starting_features(self):
        return np.float32(self._features[:, : self._task.layout.width][:, self._task.layout.columns("rgb", MOTION)])

    def _predictions(self, rows):
        with_a_class = rows[self.labels[rows] < len(self._task.classes)]
        return {
            number: TrialPredictions(probabilities, self.right[number, with_a_class])
            for number, probabilities in enumerate(self._of_target)
        }


def without_labels(searched):
    tuned = searched.counted(np.zeros(0, int)).chosen
    baseline, train, *_ = top1 = searched.top1(slice(None))
    return {
        "Baseline": baseline,
        "`vda train`": train,
        "`vda tune`": top1[tuned.number],
        "The best trial": top1.max(),
        "`tune` less `train`": top1[tuned.number] - train,
        "Percent of scenarios in which that is under -10": 100.0 * (top1[tuned.number] < train - 10),
    }


def with_labels(searched):
    """Chosen and random labels are compared on the videos that neither has asked about."""
    asked = searched.asked()
    choice = searched.weighed(asked, were_chosen=True)
    top1 = searched.top1(slice(None), asked)
    shipped = top1[choice.chosen.number]
    random_gaps = []
    leads = []
    for seed in range(RANDOM_DRAWS):
        drawn = searched.drawn(seed)
        rivals = [searched.weighed(drawn, were_chosen=False).chosen.number, searched.counted(drawn).chosen.number]
        random_gaps.append(searched.top1(slice(None), drawn).max() - searched.top1(rivals[0], drawn))
        if len(np.setdiff1d(searched.scored, [*asked, *drawn])):
            of_chosen, *of_rivals = searched.top1([choice.chosen.number, *rivals], [*asked, *drawn])
            leads.append(of_chosen - np.array(of_rivals))
    over_weighed, over_counted = np.mean(leads, 0)
    says_helped = choice.verdict.kind == "helped"
    return {
        "`vda train`": top1[1],
        "`vda tune`": top1[searched.counted(np.zeros(0, int)).chosen.number],
        "With 12 chosen labels": shipped,
        "The best trial": top1.max(),
        "The best trial less that of 12 chosen labels": top1.max() - shipped,
        "The best trial less that of 12 random labels": np.mean(random_gaps),
        "Chosen less random labels": over_weighed,
        "Chosen less random labels whose right answers are counted": over_counted,
        'Percent of scenarios that get "helped"': 100.0 * says_helped,
        "Percent that get it, and lose 3 points to the baseline": 100.0 * (says_helped and shipped < top1[0] - 3),
    }


def print_means(title, rows):
    print(f"\n| {title}, {len(rows)} scenarios | Mean | Standard error |\n|---|---|---|")
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"| {name} | {np.mean(values):.1f} | {np.std(values) / len(values) ** 0.5:.1f} |")


def search_of(settings):
    search = configure_search(["source=any", "target=any", *settings])
    if search.optional and search.settings.trials == "auto":
        return replace(search, settings=replace(search.settings, trials=Budget(2, on_gpus=False).trials))
    return search


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("half", choices=["fitting", "measuring"])
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="Take one scenario in so many, from the middle of each.")
    parser.add_argument("--store", type=Path, default=Path(default_cache()) / "benchmarks/searches")
    arguments = parser.parse_intermixed_args()
    search = search_of(arguments.settings)
    label_free = []
    labelled = []
    for scenario in suite(arguments.half, listing)[arguments.every // 2 :: arguments.every]:
        searched = SearchedScenario(scenario, search, arguments.store)
        label_free.append(without_labels(searched))
        if len(searched.scored) >= MIN_VIDEOS:
            labelled.append(with_labels(searched))
        print(scenario.name, *np.round(list(label_free[-1].values())[:4], 1), file=sys.stderr, flush=True)
    print_means("Without labels", label_free)
    print_means("With labels, on the other videos", labelled)


if __name__ == "__main__":
    main()
