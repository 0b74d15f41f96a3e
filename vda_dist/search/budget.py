"""How large a search is if its command names no method: in proportion to the machine, and decided when it begins."""

from dataclasses import dataclass

from vda_dist.search.stored import USUAL_TRIALS

_CORES_OF_A_GPU = 4  # On cached features a step is mostly Python, so a GPU is worth only a few cores.
_TRIALS_A_CORE = 18
_MAX_TRIALS = 240
_VIDEOS_A_CORE = 1000


@dataclass(frozen=True)
class Budget:
    """What a machine or a cluster can afford, from the number of trials that it runs at a time."""

    trials_at_a_time: int
    on_gpus: bool

    @property
    def trials(self) -> int:
        """The number of trials in all."""
        return min(max(_TRIALS_A_CORE * self._cores, USUAL_TRIALS), _MAX_TRIALS)

    @property
    def videos(self) -> int:
        """The most source and target videos on which methods that take gradient steps are tried."""
        return _VIDEOS_A_CORE * self._cores

    @property
    def _cores(self) -> int:
        return self.trials_at_a_time * (_CORES_OF_A_GPU if self.on_gpus else 1)
