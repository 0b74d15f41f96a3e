"""The one loop. Every rank runs it, for every method."""

import time
from collections import defaultdict
from contextlib import closing
from itertools import chain
from typing import Any

import torch

from vda_dist.assembly import Assembly
from vda_dist.config import Config
from vda_dist.data.batch import LabelledVideos
from vda_dist.data.loader import training_batches
from vda_dist.data.plan import derive
from vda_dist.errors import VdaError
from vda_dist.events import Listener, Note
from vda_dist.methods.base import Passes, Stage
from vda_dist.models.weights import Weights
from vda_dist.run_folder import RunFolder
from vda_dist.team import Team
from vda_dist.training import checkpoints, schedule
from vda_dist.training.checkpoints import Checkpoint
from vda_dist.training.engine import Engine
from vda_dist.training.journal import Journal
from vda_dist.training.splits import Splits


class Loop:
    def __init__(
        self, config: Config, assembly: Assembly, splits: Splits, run: RunFolder, team: Team, listen: Listener
    ) -> None:
        self._config, self._assembly, self._splits, self._run, self._team = (
            config,
            assembly,
            splits,
            run,
            team,
        )
        self._passes = Passes(splits.training, team, listen)
        self.total_steps = schedule.total_steps(config.train, config.method.stages(), splits.largest)
        self._state = checkpoints.load_latest(run.checkpoints) or Checkpoint(0, assembly.network().state_dict(), {})
        self._journal = Journal(run, self._state.step, self.total_steps, team, listen)
        if self._state.step:
            listen(Note(f"Resuming from step {self._state.step} of {self.total_steps}."))

    def run(self) -> Weights:
        """Run what is left of the method's stages, and return the network's final weights."""
        stages = self._config.method.stages()
        for stage, steps in zip(stages, schedule.stage_steps(stages, self.total_steps), strict=True):
            if self._state.step < steps.stop:
                self._run_stage(stage, steps)
        return self._state.weights

    def _run_stage(self, stage: Stage[Any], steps: range) -> None:
        config, train, start = self._config, self._config.train, self._state.step
        network = self._assembly.network(self._state.weights)
        if stage.prepare and start == steps.start:
            with torch.no_grad():
                stage.prepare(network.to(self._team.device), self._passes)

        scheduled = stage.schedule_steps(steps)
        splits = [self._splits.training[domain] for domain in stage.domains]
        with (
            closing(Engine(network.cpu(), stage, config, self._team)) as engine,
            closing(training_batches(splits, range(start, steps.stop), scheduled, config, self._team)) as prefetched,
        ):
            first = next(prefetched)
            batches = chain([first], prefetched)
            if start > steps.start:
                engine.restore_optimizer(self._state.optimizer, start - steps.start, first.batch)
            self._journal.start_clock()
            for step in range(start + 1, steps.stop + 1):
                factor = stage.lr_scale * schedule.rate_factor(train, step - 1, scheduled)
                engine.set_rate(factor)
                self._seed_dropout(step)
                for _ in range(train.accumulation):
                    asked = time.perf_counter()
                    loaded = next(batches)
                    waited = time.perf_counter() - asked
                    self._journal.add(step, engine.learn(loaded.batch), loaded, waited)

                saves = step % train.checkpoint_every == 0 or step == steps.stop
                if saves or step % train.log_every == 0:
                    self._journal.report(stage.name, train.lr * factor)
                if saves:
                    optimizer = engine.optimizer_state() if step < steps.stop else {}
                    self._save(stage, Checkpoint(step, engine.weights(), optimizer))

    def _seed_dropout(self, step: int) -> None:
        seed = int(derive(self._config.seed, "dropout", step, self._team.rank)[0])
        if self._team.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _save(self, stage: Stage[Any], checkpoint: Checkpoint) -> None:
        for name, tensor in checkpoint.weights.items():
            if not tensor.isfinite().all():
                raise VdaError(f"The weight {name} is not finite at step {checkpoint.step}. Lower train.lr.")
        if validation := self._validate(stage, checkpoint.weights):
            self._journal.note(checkpoint.step, stage.name, {f"validation/{k}": v for k, v in validation.items()})
        self._journal.write()
        if self._team.leads:
            checkpoints.save(self._run.checkpoints, checkpoint)
        self._state = checkpoint
        self._journal.start_clock()

    @torch.no_grad()
    def _validate(self, stage: Stage[Any], weights: Weights) -> dict[str, float]:
        if not len(self._splits.validation.rows):
            return {}
        network = self._assembly.network(weights).to(self._team.device)
        parts: dict[str, list[torch.Tensor]] = defaultdict(list)
        for videos in self._splits.validation.one_pass(self._team):
            assert isinstance(videos, LabelledVideos)
            for name, value in stage.validate(network, videos).items():
                parts[name].append(value)
        return {name: self._team.sum(torch.stack(values).sum()).item() for name, values in parts.items()}
