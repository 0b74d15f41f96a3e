"""Choosing the settings of a search's next trial, with Optuna.

The choice follows from the seed and the earlier trials' records alone, so a search that was killed goes on as before.
"""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from vda_dist.config.nesting import flatten
from vda_dist.config.plain import to_plain
from vda_dist.core.errors import UserError
from vda_dist.core.seeds import derive
from vda_dist.methods.recipe import Recipe
from vda_dist.search.definition import Search
from vda_dist.search.folder import Trial
from vda_dist.search.ranking import objective
from vda_dist.search.space import Range, Value

_RANDOM_TRIALS = 8  # A method's first trials are drawn at random, and the later ones by TPE.
_MAX_DRAWS = 20  # If this many draws all repeat an earlier trial, the method's space counts as used up.


class TrialSampler:
    """Proposes a search's trials. The fixed candidates come first, and then the methods take turns."""

    def __init__(self, search: Search, seed: int) -> None:
        self._search = search
        self._seed = seed
        self._fixed = search.fixed_candidates()
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def is_fixed(self, trial: Trial) -> bool:
        """Return whether `trial` is a baseline or a method's defaults, which every search runs to the end."""
        return trial.number < len(self._fixed)

    def next_trial(self, earlier: Sequence[Trial]) -> Trial | None:
        """Return the trial that follows the `earlier` ones, or None if the search is complete."""
        number = len(earlier)
        if number >= self._search.trials:
            return None
        if number < len(self._fixed):
            return self._trial(number, *self._fixed[number])
        turns = self._search.turns
        turn = (number - len(self._fixed)) % len(turns)
        for method in dict.fromkeys(turns[turn:] + turns[:turn]):
            settings = self._draw(method, number, [trial for trial in earlier if trial.method == method])
            if settings is not None:
                return self._trial(number, method, settings)
        return None

    def _trial(self, number: int, method: str, settings: dict[str, Value]) -> Trial:
        adapts = Recipe.of(self._search.config(method, settings)).adapts
        return Trial(number, method, settings, adapts)

    def _draw(self, method: str, number: int, earlier: Sequence[Trial]) -> dict[str, Value] | None:
        """Return settings that none of the method's `earlier` trials has had, or None if its space is used up."""
        search = self._search
        space = {key: self._distribution(method, key, values) for key, values in search.spaces[method].items()}
        seed = int(derive(self._seed, "search", number)[0] % 2**32)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in earlier:
            if self.is_fixed(trial) or trial.state not in ("finished", "pruned"):
                continue
            is_finished = trial.state == "finished"
            state = TrialState.COMPLETE if is_finished else TrialState.PRUNED
            value = objective(trial.scores, search.settings.rule) if is_finished else None
            study.add_trial(create_trial(state=state, value=value, params=trial.settings, distributions=space))

        defaults = flatten(to_plain(search.defaults[method]))
        tried = [defaults | trial.settings for trial in earlier]
        for _ in range(_MAX_DRAWS):
            settings = study.ask(space).params
            if defaults | settings not in tried:
                return settings
            seed = seed // 2 + 1  # TPE would propose the same again, so the other draws are random.
            study.sampler = optuna.samplers.RandomSampler(seed)
        return None

    def _distribution(self, method: str, key: str, values: tuple[Value, ...] | Range) -> BaseDistribution:
        if not isinstance(values, Range):
            return CategoricalDistribution(values)
        not_a_whole_number = values.low + (values.high - values.low) / 2**0.5
        try:
            self._search.config(method, {key: not_a_whole_number})
        except UserError:  # The key takes whole numbers.
            return IntDistribution(int(values.low), int(values.high), values.log)
        return FloatDistribution(values.low, values.high, values.log)
