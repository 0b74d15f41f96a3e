"""How long each stage runs, and at what learning rate."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from vda_dist.config.schema import Train
from vda_dist.core.errors import UserError
from vda_dist.methods.base import Stage

Plan = list[tuple[Stage[Any], range]]


def plan_of(stages: Sequence[Stage[Any]], train: Train, videos: int) -> Plan:
    """Return each stage with the range of its steps. `videos` is the size of the larger domain.

    A stage that has no losses takes one step, on top of those that the others share.
    """
    learning = [stage for stage in stages if stage.losses]
    learning_steps = stage_steps(learning, total_steps(train, learning, videos)) if learning else []
    lengths = (len(steps) for steps in learning_steps)
    ends = accumulate(next(lengths) if stage.losses else 1 for stage in stages)
    return [(stage, range(*bounds)) for stage, bounds in zip(stages, pairwise([0, *ends]), strict=True)]


def total_steps(train: Train, stages: Sequence[Stage[Any]], videos: int) -> int:
    """Return the steps of all `stages` together, which is `train.steps` if that is set.

    Otherwise a stage's length does not depend on which others run: one whose share is 1 makes `train.epochs` passes
    over `videos`, and at least `train.min_steps` steps.
    """
    whole_stage = max(train.min_steps, train.epochs * videos / train.batch_size)
    return train.steps or max(math.ceil(whole_stage * sum(stage.share for stage in stages)), len(stages))


def stage_steps(stages: Sequence[Stage[Any]], total: int) -> list[range]:
    """Divide `total` steps among the stages. Every stage gets one step, and its share of the rest."""
    if total < len(stages):
        raise UserError(f"train.steps={total} is too few for this method's {len(stages)} stages. Raise it.")
    cumulative_shares = list(accumulate(stage.share for stage in stages))
    rest = total - len(stages)
    ends = [count + round(rest * share / cumulative_shares[-1]) for count, share in enumerate(cumulative_shares, 1)]
    return [range(start, end) for start, end in pairwise([0, *ends])]


def rate_factor(train: Train, step: int, steps: range) -> float:
    """Return the factor of the learning rate at `step`. Each stage runs through the schedule anew, over its `steps`."""
    progress = (step - steps.start) / len(steps)
    decay = {
        "constant": 1.0,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "inverse": (1 + 10 * progress) ** -0.75,
        "step": 0.1 ** sum(progress >= milestone for milestone in train.milestones),
    }[train.schedule]
    warmup = min(1.0, (step - steps.start + 1) / max(train.warmup * len(steps), 1))
    return float(decay * warmup)
